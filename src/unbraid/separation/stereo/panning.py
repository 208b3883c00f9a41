"""Localization by level differences, for recordings without inter-channel delays.

These are voices panned in a mixer, coincident (XY) microphones, and calls with one speaker in each
channel. A pan ranges from −1 (left only) to 1 (right only), and extends to ±2 for channels of
opposite polarity. It is represented as a phase, so that GCC-NMF applies to it unchanged.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from . import gcc
from .tdoa_histogram import MAX_SOURCES, compute_onset_weights, find_peaks, interpolate_peak

_AXIS = np.linspace(-2, 2, 201)
_NEIGHBOUR_BIN_COUNT = 7  # bins, about 150 Hz
_TOLERANCE = 0.2  # on the phasor's length, which a second source or a delay reduces
_MIN_AGREEMENT = 0.1  # fraction of onsets within _TOLERANCE; spaced microphones give less
_MIN_FRACTION = 0.02  # of the highest peak
_MAX_VALLEY_RATIO = 0.75  # between two speakers, as a fraction of the lower peak
_SHOULDER_STEPS, _EXACT_SHOULDER = 3, 0.12  # reflections widen the peaks beyond this


class Panning(NamedTuple):
    pans: np.ndarray
    """(speakers,), from −1 (left) to 1 (right)."""
    is_exact: bool
    """Whether the pans are the same at every frequency, as in a mixer and not in a room."""

    @property
    def gains(self) -> np.ndarray:
        """Return the constant-power channel gains (speakers, 2)."""
        angles = (self.pans + 1) * np.pi / 4
        return np.column_stack([np.cos(angles), np.sin(angles)])


def compute_pan_phasors(spectra: np.ndarray, polarity: int, neighbour_count: int = 1) -> np.ndarray:
    """Return phasors (frames, bins) of phase pan × π/2, and length 1 for one undelayed source."""
    left, right = gcc.compute_power(spectra)
    cross_power = 2 * polarity * (spectra[0] * spectra[1].conj()).real
    amplitude = np.sqrt(left + right + gcc.TINY)
    parts = np.stack([cross_power, right - left, left + right]) / amplitude
    shifted = (np.roll(parts, n - neighbour_count // 2, -1) for n in range(neighbour_count))
    real, imag, total = reduce(np.add, shifted)
    return (real + 1j * imag) * (1 / (total + gcc.TINY))


def compute_steering_vectors(pans: np.ndarray, bin_count: int) -> np.ndarray:
    """Return phasors (pans, bins) that cancel the pan phasor of each of `pans`."""
    return np.outer(np.exp(-0.5j * np.pi * pans), np.ones(bin_count)).astype(np.complex64)


def find_pans(
    chunks: Iterable[np.ndarray], polarity: int, source_count: int | None
) -> Panning | None:
    """Return the speakers' sorted pans, or None if the histogram has fewer than two peaks.

    Only single-source onsets are counted, which are those whose adjacent bins have the same pan.
    """
    squares, consistent_weight, total_weight = np.zeros(len(_AXIS)), 0.0, 0.0
    for spectra in chunks:
        phasors = compute_pan_phasors(spectra, polarity, _NEIGHBOUR_BIN_COUNT)
        onsets = compute_onset_weights(spectra)
        weights = onsets * np.exp((gcc.compute_power(phasors) - 1) / (2 * _TOLERANCE**2))
        consistent_weight += weights.sum()
        total_weight += onsets.sum()
        weights *= gcc.compute_power(spectra).sum(axis=0) ** 0.25
        steps = np.rint((np.angle(phasors) / np.pi + 1) * (len(_AXIS) // 2)).astype(int)
        histogram = np.bincount(steps.ravel(), weights.ravel(), len(_AXIS))
        squares += np.convolve(histogram, [1, 2, 1], "same") ** 2  # favours briefly active speakers
    curve = np.sqrt(squares)

    candidates = find_peaks(curve)
    peak_indices: list[int] = []
    for peak in candidates[curve[candidates] > _MIN_FRACTION * curve.max()]:
        valleys = (curve[min(peak, other) : max(peak, other)].min() for other in peak_indices)
        if all(valley < _MAX_VALLEY_RATIO * curve[peak] for valley in valleys):
            peak_indices.append(peak)
    if len(peak_indices) < 2 or consistent_weight < _MIN_AGREEMENT * total_weight:
        return None
    shoulders = curve.take(
        np.add.outer(peak_indices, [-_SHOULDER_STEPS, _SHOULDER_STEPS]), mode="wrap"
    )
    is_exact = bool(shoulders.sum() < 2 * _EXACT_SHOULDER * curve[peak_indices].sum())
    peak_indices += [peak for peak in candidates if source_count and peak not in peak_indices]
    pans = [
        interpolate_peak(_AXIS, curve, peak) for peak in peak_indices[: source_count or MAX_SOURCES]
    ]
    return Panning(np.sort(np.pad(pans, (0, (source_count or len(pans)) - len(pans)))), is_exact)
