"""Conversion from STFT spectra to NMF feature vectors, and from band masks back to bins.

Frames have the same duration at every sample rate, by default 64 ms, so bin k is always at the same
frequency and no resampling is needed. Arrays are (..., frames, bins or bands). Stored voices depend
on every constant here.
"""

import math
from functools import cache

import numpy as np

from ..audio import Stft, find_fast_fft_length
from .recipe import SAMPLE_RATE, Recipe

FRAME_S = 0.064
BIN_COUNT = round(FRAME_S * SAMPLE_RATE) // 2 + 1

_LOWEST_BIN = 2  # lower bins contain only DC and infrasound
_CENTRE_BANDS, _CONTEXT_BANDS = (96, 40), (64, 24)  # (first pooled bin, pooled band count)
_CONTEXT_WEIGHT = 1.5
_PRE_EMPHASIS_EXPONENT = 0.6
_TOP_BAND_FRACTION = 0.75
_ROLL_OFF = 0.93  # of the Nyquist frequency, where resamplers begin to cut


class Features:
    """Convert STFT spectra to NMF feature vectors.

    The band layout is that of `recipe.features`, with `recipe.context` context frames on each side.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._is_pooled = recipe.features == "bands"
        self._offsets = [n for n in range(-recipe.context, recipe.context + 1) if n]
        self._window_ms = recipe.window_ms
        self._hop_ms = recipe.hop_ms or recipe.window_ms / (2 if self._is_pooled else 4)
        self._bin_count = self._compute_frame_sizes(SAMPLE_RATE, 1)[0] // 2 + 1
        if self._is_pooled:
            self.edges, self._context_edges = (
                _compute_band_edges(*_CENTRE_BANDS),
                _compute_band_edges(*_CONTEXT_BANDS),
            )
        else:
            self.edges = self._context_edges = np.arange(self._bin_count + 1)
        self.band_count = len(self.edges) - 1
        self._upper_edges = np.concatenate(
            [self.edges[1:], *[self._context_edges[1:]] * len(self._offsets)]
        )
        self.feature_count = len(self._upper_edges)

    def make_stft(self, sample_rate: int, oversampling_factor: int = 1) -> Stft:
        """Return the STFT for `sample_rate`, with its hop divided by `oversampling_factor`."""
        n_fft, hop, padding = self._compute_frame_sizes(sample_rate, oversampling_factor)
        return Stft.hann(n_fft, hop, 0.5 if self._is_pooled else 1.0, padding)

    def _compute_frame_sizes(self, sample_rate: int, oversampling_factor: int) -> tuple[int, ...]:
        """Return n_fft, the hop, and the zeros that pad the window to a multiple of the hop."""
        overlap = round(self._window_ms / self._hop_ms * oversampling_factor, 6)
        hop = find_fast_fft_length(self._hop_ms / 1000 * sample_rate / oversampling_factor)
        n_fft = math.ceil(overlap) * hop
        return n_fft, hop, n_fft - round(overlap * hop)

    def compute_vectors(self, spectra: np.ndarray) -> np.ndarray:
        """Return (frames, features) for `spectra` ([channels,] frames, bins).

        The bands of the centre frame come first, followed by those of the context frames.
        """
        centre, context = self.compute_band_magnitudes(spectra)
        return np.hstack([centre, *(_shift_frames(context, offset) for offset in self._offsets)])

    def compute_band_magnitudes(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the magnitudes of `spectra` in the centre and in the context band layout."""
        magnitude = compute_magnitudes(spectra, self._bin_count)
        if not self._is_pooled:
            return magnitude, magnitude
        context = magnitude @ _build_pooling_matrix(*_CONTEXT_BANDS) * np.float32(_CONTEXT_WEIGHT)
        return magnitude @ _build_pooling_matrix(*_CENTRE_BANDS), context

    def select_rows(self, bandwidth_hz: float) -> np.ndarray:
        """Return a boolean mask of the features that lie within `bandwidth_hz`."""
        fraction = 2 * bandwidth_hz / SAMPLE_RATE
        return self._upper_edges <= self._bin_count * (1 if fraction >= 1 else fraction * _ROLL_OFF)

    def extract_centre_bands(self, vectors: np.ndarray) -> np.ndarray:
        """Reduce the estimated `vectors` (..., frames, features) to (..., frames, bands)."""
        centre = vectors[..., : self.band_count].copy()
        if self._is_pooled and self._offsets:  # average with the adjacent frames' context estimates
            unpooled_count, context_band_count = (
                _CONTEXT_BANDS[0] - _LOWEST_BIN,
                len(self._context_edges) - 1,
            )
            for index, offset in enumerate(self._offsets):
                start = self.band_count + index * context_band_count
                centre[..., :unpooled_count] += _shift_frames(
                    vectors[..., start : start + unpooled_count], -offset
                )
            centre[..., :unpooled_count] /= 1 + _CONTEXT_WEIGHT * len(self._offsets)
        return centre

    def expand_bands_to_bins(self, masks: np.ndarray, bin_count: int) -> np.ndarray:
        """Expand band `masks` to `bin_count` bins; higher bins get the mean of the top bands."""
        band_count = masks.shape[-1]
        top_band = (
            np.searchsorted(self.edges, _TOP_BAND_FRACTION * self.edges[band_count], "right") - 1
        )
        extended = np.concatenate(
            [masks, masks[..., top_band:].mean(axis=-1, keepdims=True)], axis=-1
        )
        band_of_bin = np.searchsorted(self.edges, np.arange(bin_count), "right") - 1
        return extended.take(band_of_bin.clip(0, band_count), axis=-1)


def compute_magnitudes(spectra: np.ndarray, bin_count: int = BIN_COUNT) -> np.ndarray:
    """Return (frames, `bin_count`), summing channels in power so that they cannot cancel."""
    magnitude = np.abs(spectra[..., :bin_count])
    if magnitude.ndim == 3:
        magnitude = magnitude[0] if len(magnitude) == 1 else np.hypot.reduce(magnitude, axis=0)
    missing_count = bin_count - magnitude.shape[1]
    return np.pad(magnitude, [(0, 0), (0, missing_count)]) if missing_count else magnitude


def _compute_band_edges(first_pooled: int, pooled_count: int) -> np.ndarray:
    spaced = np.geomspace(first_pooled, BIN_COUNT, pooled_count + 1).round().astype(int)
    return np.concatenate([np.arange(_LOWEST_BIN, first_pooled), spaced])


@cache
def _build_pooling_matrix(first_pooled: int, pooled_count: int) -> np.ndarray:
    """Return the (BIN_COUNT, bands) matrix that sums bins into bands, with pre-emphasis."""
    edges, bin_indices = (
        _compute_band_edges(first_pooled, pooled_count),
        np.arange(BIN_COUNT)[:, None],
    )
    inside = (edges[:-1] <= bin_indices) & (bin_indices < edges[1:])
    return (inside * ((bin_indices + 10) / 50) ** _PRE_EMPHASIS_EXPONENT).astype(np.float32)


def _shift_frames(frames: np.ndarray, offset: int) -> np.ndarray:
    return frames.take(np.arange(frames.shape[-2]) + offset, axis=-2, mode="clip")
