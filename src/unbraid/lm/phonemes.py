"""The model's phoneme inventory, and the conversion of words, IPA and ARPAbet to it."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import UnbraidError
from .lexicon import pronounce_word

BREAK = ","
"""The token that marks a pause in a list of words."""

VOWELS = "ɑ æ ʌ ə ɔ aʊ aɪ ɛ ɚ eɪ ɪ i oʊ ɔɪ ʊ u".split()
# Models store embeddings in this order.
PHONEMES = ["_", *VOWELS, *"b t͡ʃ d ð f ɡ h d͡ʒ k l m n ŋ p ɹ s ʃ t θ v w j z ʒ".split()]
VOICELESS_CONSONANTS = "t͡ʃ f h k p s ʃ t θ".split()
PAUSE = 0
MAX_WORD_PHONEMES = 60
STRESS_MARKS = ("", "ˈ", "ˌ")
WORD_START, WORD_END = 1, 2  # bit flags for a phoneme's position in its word
EMBEDDING_COUNTS = (len(PHONEMES), len(STRESS_MARKS), 1 + WORD_START + WORD_END)

_PHONEME_AND_STRESS_INDICES = {
    mark + phoneme: (phoneme_index, stress_index)
    for phoneme_index, phoneme in enumerate(PHONEMES)
    for stress_index, mark in enumerate(STRESS_MARKS)
}
_ARPABET_NAMES = (
    "AA AE AH AX AO AW AY EH ER EY IH IY OW OY UH UW "
    "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
).split()
_ARPABET = dict(zip(_ARPABET_NAMES, PHONEMES[1:], strict=True))
_ARPABET_STRESS_MARKS = {"1": "ˈ", "2": "ˌ"}
_IPA = {phoneme: phoneme for phoneme in PHONEMES[1:]} | {
    variant: phoneme
    for phoneme, variants in {
        "ɑ": "a ɒ",
        "ʌ": "ɐ",
        "ɛ": "e",
        "ɚ": "ɝ ɜ ɜr ɜɹ ər əɹ",
        "ɪ": "ᵻ ɨ",
        "oʊ": "o əʊ",
        "t͡ʃ": "tʃ ʧ",
        "d͡ʒ": "dʒ ʤ",
        "ɡ": "g",
        "l": "ɫ",
        "ɹ": "r",
        "t": "ɾ",
    }.items()
    for variant in variants.split()
}
_IPA_SYMBOL = re.compile("|".join(sorted(_IPA, key=len, reverse=True)) + r"|[^\s.]")


def phonemize_words(words: Sequence[str]) -> np.ndarray:
    """Return (phonemes, 3) indices of phoneme, stress and word position, between two pauses."""
    pause = (PAUSE, 0, 0)
    rows = [pause]
    for previous_word, word in zip([BREAK, *words], [*words, BREAK], strict=True):
        if word != BREAK:
            is_phonetic = is_phonetic_word(word)
            symbols = (
                parse_phonetic_word(word) if is_phonetic else pronounce_word(word, previous_word)
            )
            for index, symbol in enumerate(symbols):
                position = WORD_START * (index == 0) + WORD_END * (index == len(symbols) - 1)
                rows.append((*_PHONEME_AND_STRESS_INDICES[symbol], position))
        elif rows[-1] != pause:
            rows.append(pause)
    return np.array(rows, np.uint8)


def is_phonetic_word(word: str) -> bool:
    return len(word) > 1 and word[0] == word[-1] == "/"


def format_phonetic_word(phonemes: Sequence[str]) -> str:
    """Return `phonemes` as one word without spaces, which `parse_phonetic_word` inverts."""
    return f"/{'.'.join(phonemes)}/"


def parse_phonetic_word(word: str) -> list[str]:
    """Return the phonemes of IPA or ARPAbet between slashes, with stress marks on the vowels.

    If no stress is marked, the first vowel that is not a schwa gets the primary stress.
    """
    if not is_phonetic_word(word):
        raise UnbraidError(f"The pronunciation {word} needs a slash at each end.")
    is_arpabet = word.isascii() and word.isupper()
    phonemes = _parse_arpabet(word) if is_arpabet else _parse_ipa(word)
    if not 0 < len(phonemes) <= MAX_WORD_PHONEMES:
        raise UnbraidError(f"The pronunciation {word} needs 1 to {MAX_WORD_PHONEMES} phonemes.")
    full_vowel_indices = [i for i, p in enumerate(phonemes) if p in VOWELS and p != "ə"]
    if full_vowel_indices and not any(phoneme[0] in STRESS_MARKS for phoneme in phonemes):
        phonemes[full_vowel_indices[0]] = "ˈ" + phonemes[full_vowel_indices[0]]
    return phonemes


def _parse_arpabet(word: str) -> list[str]:
    phonemes = []
    for symbol in word[1:-1].split():
        name = "AX" if symbol == "AH0" else re.sub("[012]$", "", symbol)
        if name not in _ARPABET:
            raise UnbraidError(
                f"{symbol!r} in {word} is not ARPAbet; use {' '.join(_ARPABET)}, with spaces."
            )
        stress_mark = _ARPABET_STRESS_MARKS.get(symbol[-1], "") if _ARPABET[name] in VOWELS else ""
        phonemes.append(stress_mark + _ARPABET[name])
    return phonemes


def _parse_ipa(word: str) -> list[str]:
    phonemes, stress_mark = [], ""
    for symbol in _IPA_SYMBOL.findall(re.sub("[ː:]", "", word[1:-1]).replace("'", "ˈ")):
        if symbol in STRESS_MARKS:
            stress_mark = symbol  # it precedes the syllable, and belongs to the next vowel
        elif symbol not in _IPA:
            raise UnbraidError(
                f"{symbol!r} in {word} is not an English phoneme; use {' '.join(PHONEMES[1:])}."
            )
        elif _IPA[symbol] in VOWELS:
            phonemes.append(stress_mark + _IPA[symbol])
            stress_mark = ""
        else:
            phonemes.append(_IPA[symbol])
    return phonemes
