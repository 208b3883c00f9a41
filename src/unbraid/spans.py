"""Set operations on time spans, which are (start, end) pairs."""

from collections.abc import Iterable, Sequence

import numpy as np

type Span = tuple[float, float]


def tabulate_spans(groups: Iterable[Sequence[Span] | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted boundaries of all spans, and which of `groups` covers each interval.

    The second array is boolean (groups, boundaries − 1). A group's spans may overlap.
    """
    arrays = [np.reshape(spans, (-1, 2)) for spans in groups]
    boundaries = np.unique(np.concatenate([np.zeros((0, 2)), *arrays]))
    is_covered = np.zeros((len(arrays), len(boundaries[1:])), bool)
    for row, spans in zip(is_covered, arrays, strict=True):
        starts, ends = np.sort(spans, axis=0).T
        row[:] = starts.searchsorted(boundaries[:-1], "right") > ends.searchsorted(
            boundaries[:-1], "right"
        )
    return boundaries, is_covered


def find_runs(is_active: np.ndarray) -> np.ndarray:
    """Return the (runs, 2) start and end indices of the consecutive true values of `is_active`."""
    return np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2)


def merge_spans(spans: Sequence[Span] | np.ndarray, max_gap: float = 0) -> np.ndarray:
    """Return the sorted (spans, 2) union of `spans`, with gaps of at most `max_gap` filled."""
    starts, ends = np.sort(np.reshape(spans, (-1, 2)), axis=0).T
    is_first = starts - np.concatenate([[-np.inf], ends[:-1]])[: len(starts)] > max_gap
    return np.column_stack([starts[is_first], ends[np.roll(is_first, -1)]])


def contains_times(spans: Sequence[Span] | np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return whether each of `times` lies in one of `spans`."""
    return merge_spans(spans).ravel().searchsorted(times, "right") % 2 == 1
