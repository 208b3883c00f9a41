"""Pronunciations that the user specifies: inline in a text, or in a lexicon."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from ..errors import UnbraidError
from ..files import PathLike
from ..text_files import read_lines
from .phonemes import format_phonetic_word, is_phonetic_word, parse_phonetic_word

_INLINE_PRONUNCIATION = re.compile(r"\{([^{}|\n]*)\|\s*(/[^{}|\n]*/)\s*\}")
_TERM_START = re.compile(r"(?<!\w)\S")
_TERM_END = re.compile(r"(?!\w|'(?![sS]\b)\w)")  # a possessive may follow, but no contraction
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdefghij")

LexiconSource = Mapping[str, str] | PathLike | None


class UserLexicon:
    """A mapping from written terms to replacement text, or to phonemes between slashes.

    A lower-case term matches in any case, and a term with a capital matches only as written.
    """

    def __init__(self, entries: Mapping[str, str] = {}) -> None:
        self._replacements = dict(_parse_entry(*entry) for entry in entries.items())
        self._term_lengths = sorted(set(map(len, self._replacements)), reverse=True)

    @classmethod
    def load(cls, source: LexiconSource) -> UserLexicon:
        """Return the lexicon of a mapping, or of a file with lines of `term = pronunciation`."""
        if source is None or isinstance(source, Mapping):
            return cls(source or {})
        entries = {}
        for line, text in read_lines(Path(source)):
            if not text.startswith("#"):
                term, _, pronunciation = text.rpartition("=")
                try:
                    _parse_entry(term, pronunciation)
                except UnbraidError as error:
                    raise UnbraidError(f"{line}: {error}") from error
                entries[term] = pronunciation
        return cls(entries)

    def replace_terms(self, text: str) -> str:
        """Return `text` with the longest matching term replaced at each position."""
        if not self._replacements:
            return text
        text, parts, end = _normalize_spelling(text), [], 0
        for match in _TERM_START.finditer(text):
            if (start := match.start()) < end:
                continue
            if inline := _INLINE_PRONUNCIATION.match(text, start):  # it overrides the lexicon
                parts.append(text[end : inline.end()])
                end = inline.end()
            elif entry := self._find_entry(text, start):
                parts += [text[end:start], entry[1]]
                end = start + len(entry[0])
        return "".join([*parts, text[end:]])

    def _find_entry(self, text: str, start: int) -> tuple[str, str] | None:
        """Return the longest term at index `start` of `text` with its replacement, if any."""
        for length in self._term_lengths:
            term = text[start : start + length]
            replacement = self._replacements.get(term) or self._replacements.get(term.lower())
            if replacement and _TERM_END.match(text, start + length):
                if is_phonetic_word(replacement):
                    replacement = f"{{{re.sub('[{|}]', '', term)}|{replacement}}}"
                return term, replacement
        return None


def extract_inline_pronunciations(text: str) -> tuple[str, dict[str, str]]:
    """Return `text` with a placeholder for each `{word|/phonemes/}`, and their phonetic words.

    A placeholder is an invented word with the initial case of the word that it replaces. So the
    normalization rules treat its context as usual, as they must for "Dr." before a name.
    """
    used_prefixes = set(re.findall(r"zq[a-j]*x", text.lower()))
    prefixes = (f"zq{number}x".translate(_DIGITS_TO_LETTERS) for number in count())
    prefix = next(prefix for prefix in prefixes if prefix not in used_prefixes)
    phonetic_words: dict[str, str] = {}

    def build_placeholder(match: re.Match[str]) -> str:
        placeholder = f"{prefix}{len(phonetic_words)}u".translate(_DIGITS_TO_LETTERS)
        phonetic_words[placeholder] = format_phonetic_word(parse_phonetic_word(match[2]))
        separator = " " if text[match.end() : match.end() + 1].isalnum() else ""
        return f" {placeholder.title() if match[1][:1].isupper() else placeholder}{separator}"

    return _INLINE_PRONUNCIATION.sub(build_placeholder, text), phonetic_words


def _normalize_spelling(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("’", "'")


def _parse_entry(term: str, pronunciation: str) -> tuple[str, str]:
    """Return the normalized `term` and `pronunciation`, or raise if either is invalid."""
    term, pronunciation = _normalize_spelling(term).strip(), pronunciation.strip()
    if not term or not pronunciation:
        raise UnbraidError(
            "A lexicon entry needs a term and a pronunciation, as in: Nguyen = /wɪn/"
        )
    if pronunciation.startswith("/") or pronunciation.endswith("/"):
        pronunciation = format_phonetic_word(parse_phonetic_word(pronunciation))
    return term, pronunciation
