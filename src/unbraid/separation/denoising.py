"""Separation of the speech of any speaker from background noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..audio import Recording
from . import pretrained
from .dictionaries import fit_dictionary, select_quiet_frames
from .estimators import ResidualMaskEstimator, iter_masked_stems
from .features import BIN_COUNT, compute_magnitudes
from .recipe import Recipe
from .separator import RecordingAnalysis
from .voice import Voice

NOISE_RECIPE = Recipe(atoms=24)

_MIN_NOISE_DURATION_S = 0.2
_QUIET_RECIPE = Recipe(atoms=8, learning_iterations=6)
_FLOOR_QUANTILE = 0.2
_HIGH_BAND_BINS = 32  # 500 Hz
_OVERSUBTRACTION = 1.5
_HIGH_MASK_EXPONENT = 0.25  # speech above 8 kHz only loosely follows that from 6 to 8 kHz
_LEVEL_RADIUS_FRAMES = 64
_CLEAN_NOISE_FRACTION = 0.01  # of the power: speech with less noise than this counts as clean


@dataclass(frozen=True, eq=False)
class NoiseMaskEstimator(ResidualMaskEstimator):
    """Estimate a speech mask and a noise mask.

    The noise atoms are learned from the quiet frames. Free atoms would absorb the speech that the
    speaker-independent dictionary fits poorly.
    """

    noise_dictionaries: Sequence[np.ndarray] = ()
    """Learned from recordings of the noise alone."""

    pretrained_refiner_name: ClassVar[str] = "noise"
    free_atom_count: ClassVar[int] = 0

    def estimate_sources(
        self, spectra: np.ndarray, sample_rate: int
    ) -> tuple[np.ndarray, np.ndarray]:
        mixture, estimates = super().estimate_sources(spectra, sample_rate)
        if mixture.any():  # stationary noise continues during speech
            estimates[-1] += np.quantile(mixture[mixture.any(axis=1)], _FLOOR_QUANTILE, axis=0)
        return mixture, estimates

    def estimate_masks(self, spectra: np.ndarray, sample_rate: int) -> np.ndarray:
        spectra = spectra / _compute_background_level(spectra)[:, None]
        masks = super().estimate_masks(spectra, sample_rate)
        _preserve_low_bins(masks, spectra, self.features.edges[0])
        if masks.shape[-1] > BIN_COUNT:  # hiss above 8 kHz, which the refiner does not see
            masks[0, :, BIN_COUNT:] **= _HIGH_MASK_EXPONENT
            masks[0, :, BIN_COUNT:] *= _compute_wiener_gains(spectra[0, :, BIN_COUNT:])
            masks[1] = 1 - masks[0]
        return masks

    def _get_residual_dictionaries(self, vectors: np.ndarray) -> list[np.ndarray]:
        quiet_dictionary = fit_dictionary(select_quiet_frames(vectors), _QUIET_RECIPE)
        return [*self.noise_dictionaries, quiet_dictionary]


@dataclass(frozen=True)
class NoiseSeparator:
    """Separate a recording into the stems "speech" and "noise"."""

    noise: Voice | None = None
    """The result of `learn_noise`, if there is a recording of the noise alone."""
    max_attenuation_db: float | None = None
    """If set, the noise stays in the speech stem, attenuated by this."""

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        estimator = NoiseMaskEstimator(
            [pretrained.load_speech_dictionary()],
            Recipe(),
            np.inf,
            noise_dictionaries=[self.noise.dictionary] if self.noise else [],
        )
        return RecordingAnalysis(stem_names=("speech", "noise"), estimator=estimator)

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        assert analysis.estimator
        blocks = iter_masked_stems(analysis.estimator, recording, "Denoising")
        if self.max_attenuation_db is None:
            return blocks
        gain = np.float32(10 ** (-self.max_attenuation_db / 20))
        return (np.stack([speech + gain * noise, (1 - gain) * noise]) for speech, noise in blocks)


def learn_noise(recording: Recording) -> Voice:
    """Return a dictionary of `recording`, which contains only noise."""
    return Voice.learn(
        [recording], NOISE_RECIPE, recording.name, _MIN_NOISE_DURATION_S, is_preset=True
    )


def _compute_background_level(spectra: np.ndarray) -> np.ndarray:
    """Return a smooth level of the quiet frames around each frame, which follows a fade."""
    totals = compute_magnitudes(spectra).sum(axis=1)
    window_size = 2 * _LEVEL_RADIUS_FRAMES + 1
    if len(totals) < 1.5 * window_size or not totals.any():
        return np.ones_like(totals)
    audible = np.flatnonzero(totals)  # digital silence has no level
    log_totals = np.interp(np.arange(len(totals)), audible, np.log(totals[audible]))
    floor = np.quantile(sliding_window_view(log_totals, window_size), _FLOOR_QUANTILE, axis=1)
    floor = np.pad(floor, window_size - 1, "reflect", reflect_type="odd")  # continues the trend
    return np.exp(sliding_window_view(floor, window_size).mean(axis=1)).astype(np.float32)


def _preserve_low_bins(masks: np.ndarray, spectra: np.ndarray, bin_count: int) -> None:
    """Assign the lowest `bin_count` bins to the speech if the recording is clean.

    Clean recordings often contain infrasound, and should be returned unchanged.
    """
    audible = compute_magnitudes(spectra)[:, bin_count : masks.shape[-1]]
    audible = audible / (audible.max() or 1)
    removed = audible * masks[1, :, bin_count : bin_count + audible.shape[1]]
    noise_fraction = np.vdot(removed, removed) / (np.vdot(audible, audible) or 1)
    masks[1, :, :bin_count] *= noise_fraction**2 / (noise_fraction**2 + _CLEAN_NOISE_FRACTION**2)
    masks[0, :, :bin_count] = 1 - masks[1, :, :bin_count]


def _compute_wiener_gains(spectra: np.ndarray) -> np.ndarray:
    """Return gains for `spectra` (frames, bins) that remove each band's stationary noise floor."""
    starts = np.arange(0, spectra.shape[1], _HIGH_BAND_BINS)
    power = np.add.reduceat(np.square(np.abs(spectra), dtype=np.float64), starts, axis=1)
    padded = np.pad(power, [(1, 1), (0, 0)], "edge")
    power = padded[:-2] + 2 * power + padded[2:]
    is_audible = power.any(axis=1)  # digital silence says nothing about the noise
    floor = np.quantile(power[is_audible], _FLOOR_QUANTILE, axis=0) if is_audible.any() else 0
    gains = (1 - _OVERSUBTRACTION * floor / (power + 1e-300)).clip(0).astype(np.float32)
    return np.repeat(gains, _HIGH_BAND_BINS, axis=1)[:, : spectra.shape[1]]
