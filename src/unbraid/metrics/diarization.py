"""The diarization error rate (DER)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UnbraidError
from ..spans import Span, merge_spans, tabulate_spans

DEFAULT_COLLAR_S = 0.25


class DiarizationErrors(NamedTuple):
    """Each kind of error, as a fraction of the reference's speaker time. Overlaps are scored."""

    missed: float
    false_alarm: float
    confusion: float

    @property
    def der(self) -> float:
        return sum(self)


def compute_diarization_errors(
    estimate: Mapping[str, Sequence[Span]],
    reference: Mapping[str, Sequence[Span]],
    collar_s: float = DEFAULT_COLLAR_S,
) -> DiarizationErrors:
    """Compare each speaker's spans in seconds, under the best pairing of the speakers.

    The `collar_s` seconds on each side of a boundary in `reference` are not scored.
    """
    from scipy.optimize import linear_sum_assignment

    if not 0 <= collar_s < np.inf:
        raise UnbraidError(f"collar_s must be 0 or more seconds, got {collar_s}.")
    turn_boundaries = [time for spans in reference.values() for time in merge_spans(spans).flat]
    collars = np.add.outer(turn_boundaries, [-collar_s, collar_s])
    boundaries, is_covered = tabulate_spans([collars, *reference.values(), *estimate.values()])
    durations_s = np.diff(boundaries) * ~is_covered[0]
    expected, actual = np.split(is_covered[1:], [len(reference)])
    expected_counts, actual_counts = expected.sum(axis=0), actual.sum(axis=0)
    if not (total_s := float(expected_counts @ durations_s)):
        raise UnbraidError(
            f"The reference has no speech outside collars of {collar_s} s; use a smaller collar."
        )
    shared_s = (expected * durations_s) @ actual.T
    correct_s = shared_s[linear_sum_assignment(shared_s, maximize=True)].sum()
    errors_s = (
        np.maximum(expected_counts - actual_counts, 0) @ durations_s,
        np.maximum(actual_counts - expected_counts, 0) @ durations_s,
        max(np.minimum(expected_counts, actual_counts) @ durations_s - correct_s, 0),
    )
    return DiarizationErrors(*(float(error_s) / total_s for error_s in errors_s))
