"""Bandwidth extension of telephone speech, so that a prompt's band limits are not imitated."""

import numpy as np

from ..audio import Stft, resample

SAMPLE_RATE = 16_000
NARROWBAND_THRESHOLD_DB = -35  # for the power above 4.4 kHz, relative to that of 2.4 to 3.6 kHz
LOW_BAND_POWER_RATIO = 0.5  # of the power below 300 Hz to that of 300 to 1,000 Hz, in real speech

_STFT = Stft.hann(512, 256, exponent=0.5)
_FREQUENCIES_HZ = np.fft.rfftfreq(_STFT.n_fft, 1 / SAMPLE_RATE)


def extend_bandwidth(speech: np.ndarray, sample_rate: int) -> tuple[np.ndarray, int]:
    """Return mono `speech` and its sample rate, with synthetic bands if it has none above 4 kHz.

    The high band is noise that follows the level at 3 kHz, and is louder in fricatives. The low
    band comes from the rectified signal, which has the missing fundamental.
    """
    resampled = resample(speech, sample_rate, SAMPLE_RATE)
    spectra = _STFT.transform(resampled)
    upper_power = _compute_band_power(spectra, 2400, 3600)
    threshold = 10 ** (NARROWBAND_THRESHOLD_DB / 10) * upper_power.sum()
    if _compute_band_power(spectra, 4400, 7600).sum() >= threshold:
        return speech, sample_rate

    tilt = upper_power / (_compute_band_power(spectra, 300, 1500) + 1e-20)
    amplitudes = np.sqrt(upper_power) * np.clip(0.45 * tilt**0.25, 0.15, 1.5)
    high_band = _select_band(3700, 7800)
    noise = np.random.default_rng(0).normal(size=(2, len(spectra), high_band.sum()))
    spectra[:, high_band] = amplitudes[:, None] * (noise[0] + 1j * noise[1])

    low_band, rectified = _select_band(60, 300), _STFT.transform(abs(resampled))
    target_norm = np.sqrt(LOW_BAND_POWER_RATIO) * np.linalg.norm(
        spectra[:, _select_band(300, 1000)]
    )
    if np.linalg.norm(spectra[:, low_band]) < target_norm / 2:
        gain = target_norm / np.linalg.norm(rectified[:, low_band])
        spectra[:, low_band] = gain * rectified[:, low_band]
    return _STFT.inverse(spectra, len(resampled)), SAMPLE_RATE


def _select_band(min_hz: float, max_hz: float) -> np.ndarray:
    return (min_hz <= _FREQUENCIES_HZ) & (max_hz > _FREQUENCIES_HZ)


def _compute_band_power(spectra: np.ndarray, min_hz: float, max_hz: float) -> np.ndarray:
    """Return each frame's mean power per bin between `min_hz` and `max_hz`."""
    return np.square(abs(spectra[:, _select_band(min_hz, max_hz)]), dtype=float).mean(1)
