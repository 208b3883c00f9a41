"""Text normalization: written English to sentences of the words that a reader would say."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from ..errors import UnbraidError
from .abbreviations import expand_abbreviations
from .lexicon import append_clitic, is_word
from .lines import iter_passages, join_wrapped_lines
from .numerals import verbalize_numbers
from .phonemes import BREAK, format_phonetic_word, parse_phonetic_word, phonemize_words
from .pronunciations import UserLexicon, extract_inline_pronunciations
from .roman_numerals import convert_roman_numerals
from .sentences import Sentence, split_sentences
from .symbols import convert_operators, normalize_characters, verbalize_symbols

MAX_CHARACTERS = 2_000_000  # about 40 hours of speech
MAX_WORD_LENGTH = 60

INITIALISMS = set("ai am eu id it la ok pc tv uk un us usa who".split())
"""Words of the lexicon that are spelled out when they are upper-case in lower-case text."""
_NO_WORDS_MESSAGE = "The text has no words to say; give some English."
_ALWAYS_SPELLED = {"IV", "XL", "XXL"}

# After initials, a period ends the sentence only if the next word is one that often starts one.
_NEW_SENTENCE = r" (?:A|An|And|But|He|I|In|It|She|That|The|Then|There|They|This|We|You)\b(?!\.)"
_TOKEN = re.compile(
    rf"(?P<letters>\b(?:[A-Za-z]\.)+[A-Za-z]\b(?:\.(?!{_NEW_SENTENCE}))?"
    rf"|\b[A-HJ-Z]\.(?= [A-Z])(?!{_NEW_SENTENCE})"
    r"|(?<=[a-z] )A\b(?!'))"
    r"|(?P<word>(?:(?:Ma?c)?[A-Z]?[a-z]+|[A-Z]+(?![a-z]{2})[a-z]?)(?:'[A-Za-z]+)*)"
    r"|(?P<dot>(?<!\.)\.(?=[a-z])|(?<!\S)\.(?=[A-Z]))"
    r"|(?P<stop>(?<!\.)\.(?![.A-Za-z])|(?<=[a-z]{3})\.(?=[A-Z])|[!?\n])"
    r"|(?P<pause>[,;:()\[\]{}—–]|\.\.+| -+ |--)"
    r"""|(?P<unreadable>[^\s.'"-])"""
)


def normalize_text(text: str, lexicon: UserLexicon | None = None) -> list[Sentence]:
    """Return the sentences of `text`, with the terms of `lexicon` replaced.

    Characters that have no reading, such as emoji, are omitted and named in a warning.
    """
    sentences, unreadable_characters = _normalize_passage(text, lexicon)
    if not sentences:
        raise UnbraidError(_NO_WORDS_MESSAGE)
    _warn_of_unreadable_characters(unreadable_characters)
    return sentences


def iter_sentences(
    fragments: Iterable[str], lexicon: UserLexicon | None = None
) -> Iterator[Sentence]:
    """Like `normalize_text` on the joined `fragments`, yielding sentences as soon as they end."""
    sentence_count = 0
    for passage in iter_passages(fragments):
        sentences, unreadable_characters = _normalize_passage(passage, lexicon)
        _warn_of_unreadable_characters(unreadable_characters)
        sentence_count += len(sentences)
        yield from sentences
    if not sentence_count:
        raise UnbraidError(_NO_WORDS_MESSAGE)


def phonemize_text(text: str, lexicon: UserLexicon | None = None) -> np.ndarray:
    """Return the phonemes of the whole `text`, with pauses between its sentences."""
    sentences = normalize_text(text, lexicon)
    return phonemize_words([word for sentence in sentences for word in [*sentence.words, BREAK]])


def _normalize_passage(text: str, lexicon: UserLexicon | None) -> tuple[list[Sentence], list[str]]:
    """Return the sentences of `text`, and its characters that have no reading."""
    if len(text) > MAX_CHARACTERS:
        raise UnbraidError(f"The text has over {MAX_CHARACTERS:,} characters; split it.")
    text = join_wrapped_lines(text)
    text, phonetic_words = extract_inline_pronunciations(
        lexicon.replace_terms(text) if lexicon else text
    )
    text = _convert_inch_marks(normalize_characters(text))
    if re.search(f"[A-Za-z']{{{MAX_WORD_LENGTH + 1}}}", text):
        raise UnbraidError(f"The text has a word of over {MAX_WORD_LENGTH} letters; split it.")
    text = convert_operators(expand_abbreviations(convert_roman_numerals(text)))
    text = verbalize_symbols(verbalize_numbers(text))
    tokens = [(str(match.lastgroup), match[0]) for match in _TOKEN.finditer(text)]
    words = _iter_words(tokens, text.isupper())
    sentences = split_sentences(_resolve_placeholder(word, phonetic_words) for word in words)
    return sentences, [token for kind, token in tokens if kind == "unreadable"]


def _convert_inch_marks(text: str) -> str:
    """Replace each `"` that follows a digit and closes no quotation with a double prime."""
    return re.sub(
        r'(?<!\d)"[^"\n]*"?|(?<=\d)(")', lambda match: "″" if match[1] else match[0], text
    )


def _warn_of_unreadable_characters(characters: list[str]) -> None:
    names = [
        f"{character!r} ({unicodedata.name(character, 'unnamed').lower()})"
        for character in dict.fromkeys(characters)
    ]
    if names:
        name_list = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
        # The fixed location lets the default filter show this once for a text that is read twice.
        warnings.warn(
            f"The text has signs with no reading, which are not said: {name_list}; "
            "write them as words if they matter.",
            stacklevel=1,
        )


def _iter_words(tokens: list[tuple[str, str]], is_upper_case: bool) -> Iterator[str]:
    """Yield the words, `BREAK`s and sentence terminators of the (kind, text) `tokens`."""
    for index, (kind, token) in enumerate(tokens):
        if kind == "word":
            context = tokens[max(0, index - 1) : index + 2]
            in_capitals = sum(word.isupper() and len(word) > 1 for _, word in context) > 1
            yield from _spell_if_initialism(token, in_capitals or is_upper_case)
        elif kind == "letters":
            yield from token.replace(".", "").upper()
        elif kind != "unreadable":
            yield {"dot": "dot", "stop": "?" if token == "?" else ".", "pause": BREAK}[kind]


def _resolve_placeholder(word: str, phonetic_words: dict[str, str]) -> str:
    """Return the phonetic word for a placeholder, with any clitic; other words are unchanged."""
    placeholder, _, suffix = word.partition("'")
    if placeholder not in phonetic_words:
        return word
    phonemes = parse_phonetic_word(phonetic_words[placeholder])
    return format_phonetic_word(append_clitic(phonemes, suffix))


def _spell_if_initialism(token: str, in_capitals: bool) -> list[str]:
    """Return `token` as one lower-case word, or as capitals if it is an initialism.

    `in_capitals` says that the neighboring words are upper-case too.
    """
    word = token.lower()
    stem = re.sub("(?<=.)('?s|'S)$", "", token)
    has_vowel = re.search("[aeiouy]", word)
    if stem.isupper() and stem.isalpha() and len(stem) > 1:
        is_known = is_word(stem.lower()) and (in_capitals or stem.lower() not in INITIALISMS)
        is_spelled = not is_known and (len(stem) <= (3 if in_capitals else 4) or not has_vowel)
    else:
        is_spelled = not has_vowel and not is_word(word) and stem.isalpha()
    if not is_spelled and stem not in _ALWAYS_SPELLED:
        return [word]
    letters = list(stem.upper())
    return [*letters[:-1], f"{letters[-1].lower()}'s"] if stem != token else letters
