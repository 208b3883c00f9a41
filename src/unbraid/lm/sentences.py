"""Segmentation of words into the sentences that are generated one at a time."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import dropwhile, groupby
from typing import NamedTuple

from .phonemes import BREAK

MAX_SENTENCE_WORDS = 30  # the training data has few longer utterances

_WH_WORDS = set("what when where which who whom whose why how".split())
_AUXILIARIES = set(
    "am is are was were do does did have has had can could will would shall should may might must "
    "isn't aren't wasn't weren't don't doesn't didn't haven't hasn't hadn't can't couldn't won't "
    "wouldn't shouldn't".split()
)
_CLAUSE_OPENERS = set("and but so then now well or to for from with in on at by of".split())


class Ending(Enum):
    FALLING = auto()
    """A statement or a wh-question."""
    RISING = auto()
    """A yes-no question."""
    CONTINUING = auto()
    """A part of a long sentence that is not its last."""


class Sentence(NamedTuple):
    words: list[str]
    """Lower-case words, capitals to spell out, phonetic words between slashes, and `BREAK`s."""
    ending: Ending


def split_sentences(tokens: Iterable[str]) -> list[Sentence]:
    """Return the sentences of `tokens`, which are words, `BREAK`s, "." and "?"."""
    sentences: list[Sentence] = []
    words: list[str] = []
    for is_terminator, group in groupby([*tokens, "."], lambda token: token in (".", "?")):
        if not is_terminator:
            words = list(group)
        elif parts := list(_split_long_sentence(words)):
            is_rising = "?" in group and _is_yes_no_question(words)
            sentences += [Sentence(part, Ending.CONTINUING) for part in parts[:-1]]
            sentences.append(Sentence(parts[-1], Ending.RISING if is_rising else Ending.FALLING))
    return sentences


def _is_yes_no_question(words: list[str]) -> bool:
    """Classify a question by its last clause that starts with an auxiliary or a wh-word."""
    clauses = [list(run) for is_break, run in groupby(words, BREAK.__eq__) if not is_break]
    for clause in reversed(clauses):
        first_word = next(dropwhile(_CLAUSE_OPENERS.__contains__, clause), "")
        if first_word in _AUXILIARIES:
            return True
        if first_word.partition("'")[0] in _WH_WORDS:
            return False
    return True


def _split_long_sentence(words: list[str]) -> Iterator[list[str]]:
    """Split `words` into parts of similar length, at a `BREAK` if there is one nearby."""
    words = [word for word, run in groupby(words) for word in ([BREAK] if word == BREAK else run)]
    start = 0
    while start < len(words):
        remaining = len(words) - start
        end = start + remaining // -(-remaining // MAX_SENTENCE_WORDS)
        if remaining > MAX_SENTENCE_WORDS:
            last = min(start + MAX_SENTENCE_WORDS, len(words) - 3)
            candidates = range(start + MAX_SENTENCE_WORDS // 5, last)
            breaks = [(abs(index - end), index) for index in candidates if words[index] == BREAK]
            end = min(breaks, default=(0, end))[1]
        if part := " ".join(words[start:end]).strip(f" {BREAK}").split():
            yield part
        start = end
