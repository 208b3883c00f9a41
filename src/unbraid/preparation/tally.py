"""Accounting for the time of a recording that no utterance covers."""

from collections.abc import Iterable

import numpy as np

from ..diarization import Turn
from ..spans import Span, tabulate_spans

DROP_REASONS = {
    "no_speech": "silence, music or noise alone",
    "no_words": "no words were recognized",
    "overlap": "overlap that did not separate cleanly",
    "uncertain_speaker": "the speaker is uncertain",
    "noise": "the background is too loud",
    "duration": "no pauses that give an allowed duration",
}
"""Descriptions by key. Time to which several reasons apply counts for the first."""


class DurationTally:
    """Collects the spans of one recording that are kept or dropped, in seconds."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self._speech = [(turn.start, turn.end) for turn in turns]
        self._kept: list[Span] = []
        self._dropped: dict[str, list[Span]] = {reason: [] for reason in DROP_REASONS}

    def add_kept(self, span: Span) -> None:
        self._kept.append(span)

    def add_dropped(self, span: Span, reason: str) -> None:
        self._dropped[reason].append(span)

    def sum_dropped(self, duration_s: float) -> dict[str, float]:
        """Return the seconds for each reason. With the kept time, they sum to `duration_s`."""
        groups = [[(0.0, duration_s)], self._kept, self._speech, *self._dropped.values()]
        boundaries, (is_inside, is_kept, is_speech, *reasons) = tabulate_spans(groups)
        # Speech without a recorded reason is the remainder of a frame, and counts for the last.
        applies = np.stack([~is_speech, *reasons[1:-1], is_speech])
        durations_s = np.diff(boundaries) * (is_inside & ~is_kept)
        totals_s = np.bincount(applies.argmax(axis=0), durations_s, len(DROP_REASONS))
        return dict(zip(DROP_REASONS, totals_s.round(3).tolist(), strict=True))
