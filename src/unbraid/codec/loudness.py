"""Loudness normalization: scale each segment of a recording to the level the backbone expects.

A channel is split into segments of similar loudness, each with its own gain, so that a transient
or a near speaker does not set the gain for the rest. Most recordings are one segment.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..audio import iter_chunks, join

TARGET_DB = -17
MIN_GAIN_DB, MAX_GAIN_DB = -128, 60
WINDOWS_PER_S = 25
_MAX_RELATIVE_OFFSET = 0.1  # a DC offset below this fraction of the RMS level is not removed

# The segmentation minimizes a cost for each gain change, plus one for each window: the square of
# the dB by which it exceeds _MAX_LEVEL_DB after the gain, or the dB by which the peaks of the
# speech around it fall short of _MIN_PEAK_DB.
_MAX_LEVEL_DB, _MIN_PEAK_DB = -10, -18
_OUTLIER_LEVEL_DB = -6  # louder windows count as this loud when a segment's level is measured
_CHANGE_COST = 150
_PEAK_WINDOWS, _NOISE_WINDOWS = 25, 37
_MIN_SPEECH_SNR_DB = 10
_CANDIDATE_GAINS_DB = np.arange(MIN_GAIN_DB, MAX_GAIN_DB + 1, 2)

GainChanges = tuple[tuple[int, int, int], ...]
"""Sorted (channel, window index, gain in dB): the channel has that gain from that window on."""


@dataclass(frozen=True)
class GainCurve:
    """The gain of each channel over time. A window is `sample_rate // WINDOWS_PER_S` samples."""

    gains_db: tuple[int, ...]
    """The gain at the start of each channel."""
    changes: GainChanges = ()

    def compute_amplitudes(self, start: int, sample_count: int, sample_rate: int) -> np.ndarray:
        """Return float32 factors that broadcast to (channels, `sample_count`), from sample `start`.

        A change is linear in dB over one window, on the side that has the higher gain, so that
        the onset of a loud sound is never amplified.
        """
        if not self.changes:
            return db_to_amplitude(self.gains_db)
        positions = np.arange(start, start + sample_count) / (sample_rate // WINDOWS_PER_S)
        gains_db = np.stack([np.interp(positions, *knots) for knots in self._knots])
        return (10 ** (gains_db / 20)).astype(np.float32)

    @cached_property
    def _knots(self) -> list[np.ndarray]:
        """For each channel, the (2, knots) window positions and gains of the curve's corners."""
        knots = [{0: gain_db} for gain_db in self.gains_db]
        current_gains_db = list(self.gains_db)
        for channel, index, gain_db in self.changes:
            ramp_start = index - 1 if gain_db < current_gains_db[channel] else index
            for position, value in (
                (ramp_start, current_gains_db[channel]),
                (ramp_start + 1, gain_db),
            ):
                knots[channel][position] = min(value, knots[channel].get(position, value))
            current_gains_db[channel] = gain_db
        return [np.array(sorted(points.items()), float).T.copy() for points in knots]


@dataclass(frozen=True)
class LoudnessNormalization:
    """The DC offset and the gain that are applied to each channel before it is encoded."""

    curve: GainCurve
    sample_rate: int
    offsets: np.ndarray | float = 0.0

    def apply(self, block: np.ndarray, start: int = 0) -> np.ndarray:
        """Return the normalized `block` (channels, samples), which begins at sample `start`."""
        amplitudes = self.curve.compute_amplitudes(start, block.shape[1], self.sample_rate)
        return (block - self.offsets) * amplitudes


def estimate_normalization(
    blocks: Iterable[np.ndarray], sample_rate: int, *, constant: bool = False
) -> LoudnessNormalization:
    """Return the offsets and whole-decibel gains that bring the speech in `blocks` to `TARGET_DB`.

    With `constant`, each channel has one gain throughout.
    """
    window_length = sample_rate // WINDOWS_PER_S

    def compute_moments(chunk: np.ndarray) -> np.ndarray:
        starts = np.arange(0, chunk.shape[1], window_length)
        terms = np.ones_like(chunk), chunk, np.square(chunk, dtype=float)
        return np.stack([np.add.reduceat(term, starts, axis=1, dtype=float) for term in terms])

    moments = join(map(compute_moments, iter_chunks(blocks, 256 * window_length)))
    offsets, gains_db, changes = [], [], []
    for channel in range(moments.shape[1]):
        offset, ((_, gain_db), *later_segments) = _normalize_channel(moments[:, channel], constant)
        offsets.append([offset])
        gains_db.append(gain_db)
        changes += [(channel, *change) for change in later_segments]
    curve = GainCurve(tuple(gains_db), tuple(changes))
    return LoudnessNormalization(curve, sample_rate, np.array(offsets, np.float32))


def db_to_amplitude(gains_db: Iterable[float]) -> np.ndarray:
    """Return `gains_db` as float32 factors of shape (channels, 1)."""
    return (10 ** (np.fromiter(gains_db, float)[:, None] / 20)).astype(np.float32)


def _normalize_channel(moments: np.ndarray, constant: bool) -> tuple[float, list[tuple[int, int]]]:
    """Return the DC offset, and each segment's first window and gain.

    `moments` is (3, windows): the sample count, sum and sum of squares of each window.
    """
    lengths, sums, squares = moments

    def compute_power(offset: float) -> np.ndarray:
        return np.maximum((squares - 2 * offset * sums) / lengths + offset**2, 1e-30)

    def compute_levels(offset: float) -> np.ndarray:
        """Return each segment's RMS, weighted by amplitude so that pauses do not count."""
        power = np.minimum(compute_power(offset), max_power)
        weights = lengths * np.sqrt(power)
        return np.sqrt(np.add.reduceat(weights * power, starts) / np.add.reduceat(weights, starts))

    median = float(np.median(sums / lengths))  # unlike the mean, it is robust to transients
    starts, max_power = [0], np.full(len(lengths), np.inf)
    if not constant:
        starts, coarse_gains_db = _segment_levels(10 * np.log10(compute_power(median)))
        max_power = 10 ** ((_OUTLIER_LEVEL_DB - coarse_gains_db) / 10)
    offset = median if len(starts) > 1 else sums.sum() / lengths.sum()
    if abs(offset) <= _MAX_RELATIVE_OFFSET * compute_levels(offset).min():
        offset = 0.0
    gains_db = np.rint(TARGET_DB - 20 * np.log10(compute_levels(offset)))
    segments = list(zip(starts, map(int, gains_db.clip(MIN_GAIN_DB, MAX_GAIN_DB)), strict=True))
    return offset, segments[:1] + [new for old, new in pairwise(segments) if new[1] != old[1]]


def _segment_levels(levels_db: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Find the minimum-cost piecewise constant gain for `levels_db` with the Viterbi algorithm.

    Return the first window of each segment, and the approximate gain of each window.
    Stationary noise has no lower bound on its level, so the gain does not rise in a long pause.
    """
    noise_db = _open_envelope(levels_db, _NOISE_WINDOWS)
    peaks_db = -_open_envelope(-levels_db, _PEAK_WINDOWS)
    is_speech = levels_db > noise_db + _MIN_SPEECH_SNR_DB
    max_gains_db = _MAX_LEVEL_DB - levels_db
    min_gains_db = np.where(is_speech, _MIN_PEAK_DB - peaks_db, -np.inf)

    gains_db = _CANDIDATE_GAINS_DB
    costs = np.zeros(len(gains_db))
    path_starts = np.zeros(len(gains_db), int)  # of the last segment of the best path to each gain
    best_starts, best_gains_db = np.zeros((2, len(levels_db)), int)
    for index, (max_db, min_db) in enumerate(zip(max_gains_db, min_gains_db, strict=True)):
        cost_with_change = costs.min() + _CHANGE_COST
        path_starts[costs > cost_with_change] = index
        np.minimum(costs, cost_with_change, out=costs)
        costs += np.maximum(np.maximum(gains_db - max_db, 0) ** 2, min_db - gains_db)
        best = costs.argmin()
        best_starts[index], best_gains_db[index] = path_starts[best], gains_db[best]
    starts, end = [], len(levels_db)
    while end:
        starts.append(start := int(best_starts[end - 1]))
        best_gains_db[start:end] = best_gains_db[end - 1]
        end = start
    return starts[::-1], best_gains_db


def _open_envelope(values: np.ndarray, width: int) -> np.ndarray:
    """Return the morphological opening of `values`: peaks narrower than `width` are removed.

    `scipy.ndimage.grey_opening` is the same, but importing it would delay each `encode` command.
    """
    for reduce in (np.min, np.max):
        padded = np.pad(values, width // 2, "symmetric")
        values = reduce(np.lib.stride_tricks.sliding_window_view(padded, width), axis=1)
    return values
