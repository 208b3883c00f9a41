"""Measures of one speaker's stem every 10 ms: its power, its expected error, and its pauses."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .criteria import MAX_RATIO_DB
from .pauses import FRAME_S, compute_running_max, find_pauses

# Fitted on development conversations, so that about half of the utterances whose estimated SDR is
# 15 dB have a true SI-SDR above that.
_MASKING_WEIGHT = 12.0
_OVERLAP_WEIGHT = 0.009
_UNSEPARATED_WEIGHT = 0.3

_WINDOW_FRAME_COUNT = 3
_BAND_HZ = 100, 8_000
_EMPHASIS_HZ = 1_200  # above it the power that finds pauses is boosted, to keep fricatives
_FLOOR_RADIUS_S, _FLOOR_BIAS = 1.25, 1.5  # the minimum of a noise's power is below its mean


@dataclass(frozen=True)
class FrameMeasures:
    """Powers on a common but arbitrary scale, as cumulative sums of shape (frames + 1,)."""

    energy: np.ndarray
    overlap_error: np.ndarray
    """What simultaneous speech is expected to have left in the stem, or removed from it."""
    confusion_error: np.ndarray
    """The sound that is expected to have been taken for this speaker's in error."""
    noise: np.ndarray
    pauses: np.ndarray
    """(pauses, 2) start and end frames."""

    def estimate_sdr_db(self, start: np.ndarray | int, end: int) -> np.ndarray:
        """Return the ratio of the stem to its expected error, from frame `start` to `end`."""
        error = sum(e[end] - e[start] for e in (self.overlap_error, self.confusion_error))
        return _compute_ratio_db(self.energy[end] - self.energy[start], error)

    def estimate_snr_db(self, start: np.ndarray | int, end: int) -> np.ndarray:
        """Return the ratio of the speech to the noise floor, from frame `start` to `end`."""
        noise = self.noise[end] - self.noise[start]
        return _compute_ratio_db(self.energy[end] - self.energy[start] - noise, noise)


def get_hop_size(sample_rate: int) -> int:
    """Return the number of samples in a frame."""
    return round(FRAME_S * sample_rate)


def measure_frames(
    target: np.ndarray,
    interference: np.ndarray,
    sample_rate: int,
    overlap_probability: np.ndarray,
    confusion_fraction: np.ndarray,
) -> FrameMeasures:
    """Return the measures of a speaker's stem `target`, given the sum of the other speakers'.

    Both are (channels, samples). The last two parameters are (frames,), from the diarization.
    """
    scale = np.float32(1 / (max(np.abs(target).max(), np.abs(interference).max()) + 1e-30))
    spectra, frequencies_hz = _compute_power_spectra(target * scale, sample_rate)
    power = spectra.sum(axis=(0, 2), dtype=np.float64)
    masking_error, is_shared = np.zeros_like(power), np.zeros(len(power), bool)
    if interference.any():
        others, _ = _compute_power_spectra(interference * scale, sample_rate)
        # A Wiener filter's posterior variance. The true error grows with the square of its share.
        variance = (spectra * (others / (spectra + others + 1e-20))).sum(axis=(0, 2))
        masking_error, is_shared = variance**2 / (power + 1e-20), others.any(axis=(0, 2))
    overlap_error = _MASKING_WEIGHT * masking_error + power * (
        _OVERLAP_WEIGHT * np.sqrt(overlap_probability)
        + _UNSEPARATED_WEIGHT * overlap_probability**2 * ~is_shared
    )
    # Where the separator gave everything to another speaker, the stem says nothing of the noise.
    is_muted = (power == 0) & is_shared
    emphasized = _smooth_power(spectra.sum(axis=0) @ (1 + (frequencies_hz / _EMPHASIS_HZ) ** 2))
    pauses = find_pauses(emphasized, _estimate_noise_floor(emphasized, is_muted))
    noise = _estimate_noise_floor(_smooth_power(power), is_muted)
    sums = np.cumsum([power, overlap_error, confusion_fraction * power, noise], axis=1)
    energy, overlap_sum, confusion_sum, noise_sum = np.pad(sums, [(0, 0), (1, 0)])
    return FrameMeasures(energy, overlap_sum, confusion_sum, noise_sum, pauses)


def _estimate_noise_floor(power: np.ndarray, is_muted: np.ndarray) -> np.ndarray:
    """Return each frame's noise power, as a morphological opening, which follows music's onset."""
    radius = round(_FLOOR_RADIUS_S / FRAME_S)
    minima = -compute_running_max(np.where(is_muted, -np.inf, -power), radius)
    return np.where(is_muted, 0, _FLOOR_BIAS * compute_running_max(minima, radius))


def _compute_power_spectra(audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (channels, frames, bins) powers of the speech band, and the bins' frequencies."""
    hop_size = get_hop_size(sample_rate)
    window_size = _WINDOW_FRAME_COUNT * hop_size
    padded = np.pad(audio, [(0, 0), (hop_size, hop_size)], "edge")
    windows = sliding_window_view(padded, window_size, axis=1)[:, ::hop_size]
    # A periodic Hann window confines a DC offset to the first two bins, which are below the band.
    spectra = np.fft.rfft(windows * np.hanning(window_size + 1)[:-1].astype(np.float32))
    frequencies_hz = np.fft.rfftfreq(window_size, 1 / sample_rate).astype(np.float32)
    band = slice(*frequencies_hz.searchsorted(_BAND_HZ))
    return np.square(np.abs(spectra[..., band])), frequencies_hz[band]


def _smooth_power(power: np.ndarray) -> np.ndarray:
    return np.convolve(np.pad(power, 1, "edge"), np.full(3, 1 / 3), "valid")


def _compute_ratio_db(numerator: np.ndarray, denominator: np.ndarray | float) -> np.ndarray:
    ratio_db = 10 * np.log10(np.maximum(numerator, 1e-30) / np.maximum(denominator, 1e-30))
    return ratio_db.clip(-MAX_RATIO_DB, MAX_RATIO_DB)
