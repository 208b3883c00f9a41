"""Cutting separated conversations into clean utterances of one speaker, for training corpora."""

from .criteria import UtteranceCriteria
from .extraction import PreparedUtterance, iter_utterances
from .speakers import match_speakers
from .tally import DROP_REASONS, DurationTally

__all__ = [
    "DROP_REASONS",
    "DurationTally",
    "PreparedUtterance",
    "UtteranceCriteria",
    "iter_utterances",
    "match_speakers",
]
