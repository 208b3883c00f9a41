"""Line structure: distinguish headings and list items from hard-wrapped prose."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from .abbreviations import TITLES
from .lexicon import is_word
from .roman_numerals import parse_roman

MIN_WRAP_WIDTH = 45
"""Lines with fewer characters are not taken as wrapped on the evidence of their length alone."""

_CONNECTIVES = set(
    "and or but nor that which who whom whose because than of to in on at by for from with into "
    "as if is are was were has have had will would".split()
)
_NONFINAL_WORDS = set("a an the and or but nor of than my your its our their".split())
_NONFINAL_WORDS |= {"Mr.", "Mrs.", "Ms.", "Dr.", "Prof."}
_ITEM_MARKER = re.compile(r"(?:[-+*–—•◦‣⁃·▪▫■□●○►▶]|#{1,6}) +|[•◦‣⁃▪]")
_ITEM_NUMBER = re.compile(r"\(?(\d{1,2}|[IVX]{2,5}|[a-z](?=\)))[.)] +")
_QUOTE_MARKER = re.compile(r"(?:> ?)+(?=[^\d\s=.$£€-]|$)")
_HORIZONTAL_RULE = re.compile(r"[-=_*~#─━═|: ]{3,}")
_NOT_AFTER_TITLE = "".join(rf"(?<!\b{title.title()})" for title in TITLES)
_PASSAGE_BOUNDARY = re.compile(
    rf"""[!?]["'”’)]*\s|\n\s*\n|{_NOT_AFTER_TITLE}\.["'”’)]*\r?\n"""
    r"""|(?<=[a-z]{4})\.["'”’)]* +(?=["“]?[A-Z])"""
)
_MAX_BOUNDARY_LENGTH = 16


def join_wrapped_lines(text: str) -> str:
    """Return `text` with one paragraph, heading or list item per line, without list markers."""
    lines = (_strip_decoration(line.strip()) for line in text.splitlines())
    return "\n".join(
        _join_paragraph(list(group)) for filled, group in groupby(lines, bool) if filled
    )


def iter_passages(fragments: Iterable[str]) -> Iterator[str]:
    """Regroup `fragments` of a text into passages of whole sentences, as soon as they arrive.

    A period ends a passage only if it is unlikely to belong to an abbreviation.
    """
    buffer = ""
    for fragment in fragments:
        search_start = max(0, len(buffer) - _MAX_BOUNDARY_LENGTH)
        buffer += fragment
        passage_start = 0
        for boundary in _PASSAGE_BOUNDARY.finditer(buffer, search_start):
            yield buffer[passage_start : boundary.end()]
            passage_start = boundary.end()
        buffer = buffer[passage_start:]
    yield buffer


def _strip_decoration(line: str) -> str:
    if marker := _QUOTE_MARKER.match(line):
        line = line[marker.end() :]
    return "" if _HORIZONTAL_RULE.fullmatch(line) else line


def _join_paragraph(lines: list[str]) -> str:
    is_capitalized = all(not line[0].islower() and line[:2] != "I " for line in lines)
    is_prose = any(line[-1] in ".!?" for line in lines)
    wrap_width = max(MIN_WRAP_WIDTH, 0.7 * max(map(len, lines)))
    parts = [_strip_item_marker(lines[0])]
    for line, next_line in pairwise(lines):
        words, next_words = line.split(), next_line.split()
        is_full = len(line) >= wrap_width and not is_capitalized
        if line.startswith("#") or _ITEM_MARKER.match(next_line) or _ITEM_NUMBER.match(next_line):
            is_wrapped = False
        elif words[-1] in _NONFINAL_WORDS or words[-1][-1] == "," or is_full:
            is_wrapped = True
        else:
            is_wrapped = next_line[0].islower() and (
                not _CONNECTIVES.isdisjoint([words[-1], next_words[0]])
                or (is_prose and len(words) >= 3)
                or next_line[-1] in ".!?"
            )
        if _is_hyphenated(words[-1], next_words[0]):
            parts[-1] = parts[-1].removesuffix("-")
        else:
            parts.append(" " if is_wrapped else "\n")
        parts.append(_strip_item_marker(next_line))
    return "".join(parts)


def _is_hyphenated(last_word: str, next_word: str) -> bool:
    """Return whether the two are the halves of one word that was split at the end of a line."""
    joined = (last_word[:-1] + next_word).lower().rstrip(".,;:!?")
    return last_word[-1] == "-" and last_word[:-1].isalpha() and is_word(joined)


def _strip_item_marker(line: str) -> str:
    """Remove a bullet or heading marker. An item's number stays, followed by a comma."""
    if marker := _ITEM_MARKER.match(line):
        line = line[marker.end() :]
    if number := _ITEM_NUMBER.match(line):
        label = parse_roman(number[1]) if number[1].isupper() else number[1]
        return f"{label or number[1]}, {line[number.end() :]}"
    return line
