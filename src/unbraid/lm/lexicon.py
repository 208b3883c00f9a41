"""English words to phonemes, from gruut's lexicon and, for words not in it, its G2P model."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from ..errors import require_extra

_BEFORE_VERBS = set(
    "i you we they he she to will would shall should can could may might must not please don't "
    "didn't won't can't cannot let's".split()
)
_BEFORE_NOUNS = set("a an the this my your his her its our their no any every of in".split())
_BEFORE_PARTICIPLES = set("have has had was were been be is are i've we've you've".split())
_CLITICS = {"": [], "d": ["d"], "ll": ["ə", "l"], "re": ["ɚ"], "ve": ["ə", "v"]}


def is_word(word: str) -> bool:
    return word in _load_lexicon()


def pronounce_word(word: str, previous_word: str = "") -> Sequence[str]:
    """Return IPA phonemes with stress marks for a lower-case `word` or a capital letter.

    `previous_word` selects the part of speech of a homograph: "a record" or "to record".
    """
    if word.isupper():
        return ["ˈeɪ"] if word == "A" else pronounce_word(word.lower())
    if is_word(word):
        roles = ["VB"] if previous_word in _BEFORE_VERBS else []
        roles += ["NN", "JJ"] if previous_word in _BEFORE_NOUNS else []
        roles += ["VBD"] if previous_word in _BEFORE_PARTICIPLES else []
        name = next(filter(is_word, (f"{word} {role}" for role in roles)), word)
        return _load_lexicon()[name].split()
    if word.endswith("'s") and len(word) > 2:
        return append_clitic(pronounce_word(word[:-2]), "s")
    if "'" in word:
        return pronounce_word(word.replace("'", ""), previous_word)
    return _load_g2p_model()(word) or [
        phoneme for letter in word for phoneme in pronounce_word(letter.upper())
    ]


def append_clitic(phonemes: Sequence[str], clitic: str) -> list[str]:
    """Return `phonemes` followed by those of `clitic`, the letters after an apostrophe."""
    if clitic != "s":
        return [*phonemes, *(_CLITICS[clitic] if clitic in _CLITICS else pronounce_word(clitic))]
    if phonemes[-1] in ("s", "z", "ʃ", "ʒ", "t͡ʃ", "d͡ʒ"):
        return [*phonemes, "ɪ", "z"]
    return [*phonemes, "s" if phonemes[-1] in ("p", "t", "k", "f", "θ") else "z"]


def _get_language_directory() -> Path:
    with require_extra("codec"):
        import gruut_lang_en
    return gruut_lang_en.get_lang_dir()


@cache
def _load_lexicon() -> dict[str, str]:
    """Return the phonemes of each word, and of each homograph under keys like "record VB"."""
    query = """
        SELECT word, phonemes, id FROM word_phonemes UNION ALL
        SELECT word || ' ' || substr(role, 7), phonemes, id FROM word_phonemes WHERE role != ''
        ORDER BY id DESC
    """
    uri = (_get_language_directory() / "lexicon.db").as_uri()
    with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as db:
        return {name: phonemes for name, phonemes, _ in db.execute(query)}


@cache
def _load_g2p_model() -> Callable[[str], Sequence[str]]:
    with require_extra("codec"):
        from gruut.g2p import GraphemesToPhonemes  # slow to import, and rarely needed
    return GraphemesToPhonemes(_get_language_directory() / "g2p" / "model.crf")
