"""Speaker turns, and the result of a diarization."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..spans import Span, find_runs, merge_spans, tabulate_spans


@dataclass(frozen=True, slots=True)
class Turn:
    """A span in which `speaker` talks, from `start` to `end` in seconds. Turns may overlap."""

    speaker: str
    start: float
    end: float


def build_turns(spans_by_speaker: Mapping[str, Sequence[Span] | np.ndarray]) -> tuple[Turn, ...]:
    """Return the turns in order of their starts, merging each speaker's overlapping spans."""
    turns = (
        Turn(speaker, start, end)
        for speaker, spans in spans_by_speaker.items()
        for start, end in merge_spans(spans).tolist()
    )
    return tuple(sorted(turns, key=lambda turn: turn.start))


def group_turns(turns: Iterable[Turn]) -> dict[str, list[Span]]:
    """Return each speaker's spans, with the speakers in order of first appearance in `turns`."""
    spans_by_speaker: dict[str, list[Span]] = {}
    for turn in turns:
        spans_by_speaker.setdefault(turn.speaker, []).append((turn.start, turn.end))
    return spans_by_speaker


def remove_overlaps(spans_by_speaker: Mapping[str, Sequence[Span]]) -> dict[str, list[Span]]:
    """Return each speaker's sorted, disjoint spans that overlap those of no other speaker."""
    boundaries, is_active = tabulate_spans(spans_by_speaker.values())
    is_solo = is_active & (is_active.sum(axis=0) == 1)
    return {
        speaker: [(start, end) for start, end in boundaries[find_runs(row)].tolist()]
        for speaker, row in zip(spans_by_speaker, is_solo, strict=True)
    }


def sum_durations(spans: Iterable[Span]) -> float:
    """Return the total length of disjoint `spans`."""
    return sum(end - start for start, end in spans)


def format_time(time_s: float) -> str:
    """Return `time_s` as m:ss, or as h:mm:ss from one hour."""
    minutes, seconds = divmod(round(time_s), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
