"""Online GCC-NMF (Wood and Rouat, 2019): real-time enhancement of one direction."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from ...audio import LiveFilter, Stft, compute_latency_hop, find_fast_fft_length
from ...audio.recording import validate_sample_rate
from ...errors import UnbraidError
from ..recipe import Preset
from . import gcc, hermitian
from .hermitian import TRACE_WEIGHTS

DICTIONARY_PATH = Path(__file__).with_name("atoms.safetensors")
WINDOW_S = 0.032
_TYPICAL_SPACING_M = 0.2  # sets the width of the beam when the spacing is not given
_OFFSETS = np.linspace(-1.5, 1.5, 49)  # from the target's delay, in units of the longest delay
_BEAM_WIDTH = 0.5  # ε, in the same units
_ONSET_RISE = 5.0  # power ratio to the moving average of the previous frames
_WARMUP_S = 0.12  # at the very start, even steady noise looks like an onset
_DRY_FRACTION = 0.1  # unfiltered input in the output, which masks filter artefacts


class LiveEnhancer(LiveFilter):
    """Attenuate sound from outside the target speaker's direction in a stereo stream.

    Parameters
    ----------
    rate : int
    spacing_m : float, optional
        The distance between the microphones.
    direction_deg : float, optional
        Keep this direction, from −90 (left) to 90 (right); it needs `spacing_m`. By default the
        enhancer follows the most prominent speaker of the last few seconds.
    latency_ms : float
        The maximum algorithmic latency.
    preset : "default" or "published"
        The published method applies GCC-NMF's mask as it is. The default uses the mask to
        learn a two-channel Wiener filter.
    """

    def __init__(
        self,
        rate: int,
        *,
        spacing_m: float | None = None,
        direction_deg: float | None = None,
        latency_ms: float = 8.0,
        preset: Preset = "default",
    ) -> None:
        rate = validate_sample_rate(rate)
        gcc.check_preset(preset)
        hop = compute_latency_hop(rate, latency_ms)
        stft = Stft.low_latency(max(find_fast_fft_length(WINDOW_S * rate), 2 * hop), hop)
        frequencies_hz = np.fft.rfftfreq(stft.n_fft, 1 / rate)
        frequencies_hz = frequencies_hz[frequencies_hz <= gcc.MAX_SPEECH_FREQUENCY_HZ]

        super().__init__(stft, channel_count=2, output_shape=(2,))
        self._bin_count = len(frequencies_hz)
        self._tracker = _TdoaTracker(frequencies_hz, hop / rate, spacing_m, direction_deg)
        self._mask = _AtomMask(frequencies_hz, spacing_m or _TYPICAL_SPACING_M)
        self._apply = _WienerFilter(hop / rate) if preset == "default" else np.multiply

    @property
    def delay_s(self) -> float:
        """Return the target speaker's current delay at the left microphone."""
        return self._tracker.delay_s

    def _filter(self, spectra: np.ndarray) -> np.ndarray:
        speech_band = spectra[..., : self._bin_count]
        mask = self._mask(self._tracker.align_phases(speech_band))
        spectra[..., : self._bin_count] = self._apply(speech_band, mask)
        spectra[..., self._bin_count :] *= mask[:, self._bin_count // 2 :].mean(
            axis=1, keepdims=True
        )
        return spectra


class _ExponentialAverage:
    """An exponential moving average along the first axis, carried from call to call."""

    def __init__(self, time_constant_s: float, hop_s: float) -> None:
        self.step = float(-np.expm1(-hop_s / time_constant_s))
        self._value: np.ndarray | float = 0.0

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        averages = self.step * frames
        for average in averages:
            average += (1 - self.step) * self._value
            self._value = average
        self._value = averages[-1] * (np.abs(averages[-1]) > gcc.TINY)  # never subnormal
        return averages


class _TdoaTracker:
    """Track the target's delay by a running GCC-PHAT of onsets, which rejects stationary noise."""

    def __init__(
        self,
        frequencies_hz: np.ndarray,
        hop_s: float,
        spacing_m: float | None,
        direction_deg: float | None,
    ) -> None:
        max_delay_s = gcc.compute_max_delay(
            gcc.DEFAULT_MAX_SPACING_M if spacing_m is None else spacing_m
        )
        if direction_deg is None:
            self._delays = np.linspace(-max_delay_s, max_delay_s, 2 * int(max_delay_s / 3e-5) + 17)
            self._delays = self._delays[np.abs(self._delays).argsort()]  # ties select 0°
        elif spacing_m is not None and abs(direction_deg) <= 90:
            self._delays = np.array([max_delay_s * np.sin(np.radians(direction_deg))])
        else:
            raise UnbraidError(
                "The direction must be -90 to 90 degrees and requires the microphone spacing, "
                f"got direction {direction_deg:g} and spacing {spacing_m}."
            )
        self.delay_s = float(self._delays[0])
        self._conjugate_steering = gcc.compute_steering_vectors(-self._delays, frequencies_hz)
        self._power = _ExponentialAverage(0.05, hop_s)
        self._onsets = _ExponentialAverage(3.0, hop_s)
        self._speech_weights = (1 / (1 + (frequencies_hz / 2000) ** 2)).astype(np.float32)
        self._warmup_frames = round(_WARMUP_S / hop_s)

    def align_phases(self, spectra: np.ndarray) -> np.ndarray:
        """Return the coherence (frames, bins) of `spectra`, compensated for the target's delay."""
        phasors, power = gcc.compute_coherence(spectra), gcc.compute_power(spectra).sum(axis=0)
        step = self._power.step
        is_onset = power * (1 - step) > _ONSET_RISE * (self._power(power) - step * power)
        is_onset[: self._warmup_frames] = False
        self._warmup_frames = max(self._warmup_frames - len(is_onset), 0)
        onsets = self._onsets(phasors * (is_onset * self._speech_weights))
        delay_indices = (
            onsets.view(np.float32) @ self._conjugate_steering.view(np.float32).T
        ).argmax(axis=1)
        self.delay_s = float(self._delays[delay_indices[-1]])
        return phasors * self._conjugate_steering[delay_indices].conj()


class _AtomMask:
    """A mask that weights each atom by the distance of its GCC peak from the target's delay."""

    def __init__(self, frequencies_hz: np.ndarray, spacing_m: float) -> None:
        stored = load_file(DICTIONARY_PATH)["atoms"]
        stored_frequencies_hz = np.linspace(0, gcc.MAX_SPEECH_FREQUENCY_HZ, len(stored))
        atoms = [np.interp(frequencies_hz, stored_frequencies_hz, atom) for atom in stored.T]
        self._atoms = np.array(atoms, np.float32).T + np.float32(1e-6)
        self._atom_fractions = self._atoms.T / self._atoms.sum(axis=1)
        self._steering_vectors = gcc.compute_steering_vectors(
            _OFFSETS * gcc.compute_max_delay(spacing_m), frequencies_hz
        )
        self._beam_weights = np.exp(-np.square(_OFFSETS / _BEAM_WIDTH), dtype=np.float32)

    def __call__(self, aligned: np.ndarray) -> np.ndarray:
        correlations = (
            np.ascontiguousarray((aligned[:, None] * self._steering_vectors).real) @ self._atoms
        )
        return self._beam_weights[correlations.argmax(axis=1)] @ self._atom_fractions


class _WienerFilter:
    """A multichannel Wiener filter whose speech and noise covariances are weighted by the mask."""

    def __init__(self, hop_s: float) -> None:
        self._mask = _ExponentialAverage(0.02, hop_s)
        self._level = _ExponentialAverage(0.015, hop_s)
        self._noise, self._weight, self._speech = (
            _ExponentialAverage(2.0, hop_s) for _ in range(3)
        )

    def __call__(self, spectra: np.ndarray, mask: np.ndarray) -> np.ndarray:
        vectors = spectra.swapaxes(0, 1).astype(np.complex128)
        outer_products = hermitian.outer(vectors).mT  # (frames, bins, 4)
        mask = self._mask(mask.astype(np.float64))[..., None]
        noise_weight = (1 - mask) ** 8 + 1e-6
        noise = hermitian.apply_diagonal_loading(
            self._noise(outer_products * noise_weight) / self._weight(noise_weight)
        )
        noise_precision = hermitian.inverse(noise) * TRACE_WEIGHTS

        # The expectation for noise is 2; less is subtracted because speech leaks into `noise`.
        snr = np.maximum(self._level(np.vecdot(outer_products, noise_precision)) - 0.6, 0)[
            ..., None
        ]
        speech = hermitian.apply_diagonal_loading(
            self._speech(outer_products * np.square(mask * snr / (snr + 2)))
        )
        speech *= snr * mask**1.5 / np.vecdot(speech, noise_precision)[..., None]
        filtered = hermitian.multiply(
            speech.mT, hermitian.multiply(hermitian.inverse(speech + noise).mT, vectors)
        )
        return (1 - _DRY_FRACTION) * filtered.swapaxes(0, 1) + _DRY_FRACTION * spectra
