"""TDOA estimation from a histogram of per-frame GCC-PHAT peaks.

Reflections raise the mean GCC-PHAT as speakers do, but are seldom the peak of an onset frame.
"""

import numpy as np

from . import gcc

MAX_SOURCES = 8
_ONSET_FRAMES = 3
_ONSET_RISE = 1.5  # power ratio to the loudest of the previous _ONSET_FRAMES
_ECHO_RATIO = 2.0  # a peak under this many times a known speaker's is treated as a reflection
_MIN_COUNT = 1.5
_MIN_FRACTION = 0.03  # of the highest peak's count
_CONFIDENT_COUNT = 20  # in one chunk: enough for a speaker, whatever the other counts are
_PEAK_WIDTH = 1.3  # standard deviation of one speaker's peak, in steps of the axis


def compute_onset_weights(spectra: np.ndarray) -> np.ndarray:
    """Return the relative power increase of each bin of `spectra`, as (frames, bins).

    The scale gives unit variance to the weighted GCC of uncorrelated channels.
    """
    power = gcc.compute_power(spectra).sum(axis=0) + gcc.TINY
    # Bins 60 dB under the strongest hold rounding or coding noise, which may well be correlated.
    previous_power = np.broadcast_to(
        1e-6 * power[:, 2:].max(axis=1, keepdims=True), power.shape
    ).copy()
    for lag in range(1, _ONSET_FRAMES + 1):
        np.maximum(previous_power[lag:], power[:-lag], out=previous_power[lag:])
    previous_power[0] = power[0]
    weights = 1 - np.minimum(_ONSET_RISE * previous_power, power) / power
    return weights / np.sqrt(np.square(weights).sum(axis=1, keepdims=True) / 2 + 1)


def find_peaks(curve: np.ndarray) -> np.ndarray:
    """Return the indices of the local maxima of `curve`, in descending order of height."""
    peak_indices = 1 + np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:]))
    return peak_indices[np.argsort(-curve[peak_indices], kind="stable")]


def interpolate_peak(axis: np.ndarray, curve: np.ndarray, peak: int) -> float:
    """Return the position on `axis` of the vertex of a parabola through `curve` at `peak`."""
    before, top, after = curve[peak - 1 : peak + 2]
    shift = (after - before) / (2 * (2 * top - before - after))
    return axis[peak] + shift * (axis[1] - axis[0])


class TdoaHistogram:
    """A histogram over `axis_s`, whose size is independent of the recording's length."""

    def __init__(self, axis_s: np.ndarray) -> None:
        self._axis = axis_s
        self.counts = np.zeros(len(axis_s))
        self._max_chunk_counts = np.zeros(len(axis_s))
        self._soft_counts = np.zeros(len(axis_s))
        self.peak_height_sum = 0.0

    def add(self, correlation: np.ndarray) -> None:
        """Add the peaks of one chunk's `correlation` (frames, delays)."""
        delay_indices, heights = correlation.argmax(axis=1), correlation.max(axis=1)
        self.peak_height_sum += float(heights.sum())
        self._soft_counts += self._compute_histogram(delay_indices, heights**2)
        is_valid = heights > gcc.PEAK_THRESHOLD
        for peak in find_peaks(self._compute_histogram(delay_indices, is_valid))[:MAX_SOURCES]:
            is_near = np.abs(delay_indices - peak) <= 2
            if (is_valid & is_near).sum() >= _MIN_COUNT:
                is_valid &= is_near | (heights > _ECHO_RATIO * correlation[:, peak])
        chunk_counts = self._compute_histogram(delay_indices, is_valid)
        self.counts += chunk_counts
        self._max_chunk_counts = np.maximum(self._max_chunk_counts, chunk_counts)

    @property
    def has_multiple_speakers(self) -> bool:
        """Return whether two peaks exceed what uncorrelated channels accumulate by chance."""
        return bool(
            (self._max_chunk_counts[find_peaks(self.counts)] >= _CONFIDENT_COUNT).sum() >= 2
        )

    def estimate_delays(self, source_count: int | None, is_feasible: np.ndarray) -> np.ndarray:
        """Return `source_count` sorted delays, or one per detected speaker if it is None."""
        # Frames without a clear peak add at most 1 to the count, so that a maximum always exists.
        score = (
            self.counts + self._soft_counts / (self._soft_counts.max() + gcc.TINY)
        ) * is_feasible
        threshold = max(_MIN_FRACTION * score.max(), _MIN_COUNT)
        is_confident = (self.counts >= threshold) | (self._max_chunk_counts >= _CONFIDENT_COUNT)
        peak_indices = [peak for peak in find_peaks(score) if is_confident[peak]]
        gap = gcc.TDOA_TOLERANCE * np.abs(self._axis[peak_indices]).max(initial=0)
        selected: list[int] = []
        for peak in peak_indices:
            if (np.abs(self._axis[selected] - self._axis[peak]) > gap).all():
                selected.append(peak)
        delays = [
            interpolate_peak(self._axis, score, peak)
            for peak in selected[: source_count or MAX_SOURCES]
        ]

        # A missing speaker may lie on the flank of another peak: search the residual counts.
        while len(delays) < (source_count or 1):
            steps = (self._axis[:, None] - delays) / (self._axis[1] - self._axis[0])
            explained = np.interp(delays, self._axis, score) * np.exp(
                -0.5 * (steps / _PEAK_WIDTH) ** 2
            )
            is_available = is_feasible & (np.abs(steps) > 1.5).all(axis=1)
            residual = np.where(is_available, score - explained.sum(axis=1), -np.inf)
            delays.append(self._axis[residual.argmax()] if residual.max() > 0 else 0.0)
        return np.sort(delays)

    def _compute_histogram(self, delay_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(delay_indices, weights, len(self._axis))
        return np.convolve(counts, np.exp(-0.5 * np.arange(-3, 4) ** 2), "same")
