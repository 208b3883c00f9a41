"""Acoustic features at 10 ms feature frames: cepstra for alignment, and F0."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from ..audio import build_mel_filterbank, resample

FEATURE_FRAME_RATE = 100
MIN_F0_HZ, MAX_F0_HZ = 60, 480
CEPSTRUM_COUNT = 13


def compute_cepstra(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return (feature frames, 13) mel cepstra, normalized to zero mean and unit variance."""
    power = _compute_power_spectra(audio, sample_rate, 16_000, window_ms=25, n_fft=512)
    bands = power @ build_mel_filterbank(512, 16_000, 26, min_hz=100, max_hz=7000)
    # The floor keeps digital silence at the level of quiet background noise.
    log_bands = np.log(bands + 1e-5 * bands.mean(0) + 1e-20)
    cepstra = scipy.fft.dct(log_bands, norm="ortho")[:, :CEPSTRUM_COUNT]
    return (cepstra - cepstra.mean(0)) / (cepstra.std(0) + 1e-3)


def estimate_f0(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the F0 in Hz at each feature frame, and 0 at unvoiced frames.

    This is Boersma's autocorrelation method (1993), with a penalty on the distance from the clip's
    median F0 instead of the path search.
    """
    analysis_rate, window_ms, n_fft, oversampling = 4000, 50, 320, 4
    power = _compute_power_spectra(audio, sample_rate, analysis_rate, window_ms, n_fft)
    power[:, : MIN_F0_HZ * n_fft // analysis_rate] = 0
    window = np.abs(scipy.fft.rfft(np.hanning(analysis_rate * window_ms // 1000), n_fft)) ** 2
    lags = np.arange(
        oversampling * analysis_rate // MAX_F0_HZ, oversampling * analysis_rate // MIN_F0_HZ
    )
    autocorrelation, window_autocorrelation = (
        scipy.fft.irfft(spectrum, oversampling * n_fft) for spectrum in (power, window)
    )
    energy = autocorrelation[:, 0]
    window_correction = (window_autocorrelation[0] / window_autocorrelation[lags]).astype("f4")
    periodicity = autocorrelation[:, lags] / (energy[:, None] + 1e-20) * window_correction
    octaves = np.log2(oversampling * analysis_rate / lags, dtype=np.float32)
    scores = periodicity + 0.04 * octaves
    best_lags = scores.argmax(1)
    is_voiced = (periodicity.max(1) > 0.6) & (energy > 0.01 * energy.mean())
    if is_voiced.any():
        offsets = octaves - np.median(octaves[best_lags[is_voiced]])
        best_lags = (scores - 0.4 * np.maximum(abs(offsets) - 0.4, 0)).argmax(1)
        is_periodic = periodicity[np.arange(len(best_lags)), best_lags] > 0.6
        is_voiced &= is_periodic & (offsets[best_lags] > -0.9)
    f0_hz = np.pad(np.where(is_voiced, 2 ** octaves[best_lags], 0), 2)
    return np.median(sliding_window_view(f0_hz, 5), axis=1)


def interpolate_log_f0(f0_hz: np.ndarray) -> np.ndarray:
    """Return `f0_hz` in octaves above `MIN_F0_HZ`, interpolated across unvoiced frames."""
    (voiced_indices,) = f0_hz.nonzero()
    octaves = np.log2(f0_hz[voiced_indices].astype(np.float32) / MIN_F0_HZ)
    return np.interp(np.arange(len(f0_hz)), voiced_indices, octaves).astype(np.float32)


def compute_median_log_f0(f0_hz: np.ndarray) -> float:
    """Return the median of the voiced frames of `f0_hz`, in octaves above `MIN_F0_HZ`."""
    return float(np.median(interpolate_log_f0(f0_hz)[f0_hz > 0]))


def _compute_power_spectra(
    audio: np.ndarray, sample_rate: int, analysis_rate: int, window_ms: int, n_fft: int
) -> np.ndarray:
    """Return (feature frames, bins), with each window centred on its feature frame."""
    hop, window_length = analysis_rate // FEATURE_FRAME_RATE, analysis_rate * window_ms // 1000
    frame_count = len(audio) * FEATURE_FRAME_RATE // sample_rate
    resampled = resample(audio, sample_rate, analysis_rate)
    padded = np.pad(resampled, ((window_length - hop) // 2, window_length))
    frames = sliding_window_view(padded, window_length)[::hop][:frame_count]
    return np.abs(scipy.fft.rfft(frames * np.hanning(window_length).astype(np.float32), n_fft)) ** 2
