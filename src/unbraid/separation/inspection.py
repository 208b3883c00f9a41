"""The intermediate results of a separation, for experiments with sparse NMF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording
from ..errors import UnbraidError
from .api import build_voice_options
from .conversation import build_estimator
from .estimators import MaskEstimator
from .recipe import Preset, Recipe
from .tuned import TunedVoices
from .voice import Voice


@dataclass(frozen=True, eq=False)
class SeparationDetails:
    """The result of `inspect_separation`. `W`, `H` and `masks` have one item for each stem."""

    spectrogram: np.ndarray
    """(bins, frames): the mixture's complex STFT."""
    V: np.ndarray
    """(features, frames): the magnitudes that are factorized, with their context frames."""
    W: list[np.ndarray]
    """(features, atoms)"""
    H: list[np.ndarray]
    """(atoms, frames), so that V ≈ Σ W @ H."""
    masks: np.ndarray
    """(stems, bins, frames): each stem's fraction of the summed magnitudes of all stems."""
    stems: np.ndarray
    """(stems, samples)"""

    @property
    def hoyer_sparsity(self) -> float:
        """Return the mean sparsity of the activations of a non-silent frame (Hoyer, 2004).

        It is 0 if all atoms are equally active, 1 if only one is, and NaN for silent audio.
        """
        activations = np.vstack(self.H)[:, self.V.any(axis=0)].astype(np.float64)
        if not activations.size:
            return np.nan
        root = np.sqrt(len(activations))
        norm_ratios = activations.sum(axis=0) / np.linalg.norm(activations, axis=0)
        return float(np.mean((root - norm_ratios) / (root - 1)))


def inspect_separation(
    audio: ArrayLike,
    sample_rate: int,
    voices: Sequence[Voice | ArrayLike] | TunedVoices,
    *,
    rest: bool = False,
    preset: Preset | Recipe | None = None,
    sparsity: float | None = None,
) -> SeparationDetails:
    """Separate mono `audio` by `voices`, and return the spectrogram, factors, masks and stems.

    The parameters are those of `separate`. The audio is processed as one chunk, at the default
    quality, without speaker turns or DC offset removal.
    """
    recording = Recording.from_array(audio, sample_rate)
    if recording.channels != 1:
        raise UnbraidError(f"audio has {recording.channels} channels; pass one of them.")
    options = build_voice_options(voices, sample_rate, rest=rest, preset=preset, sparsity=sparsity)
    options = options.load_models()
    if isinstance(options.tuned, TunedVoices):
        estimator = replace(options.tuned.model, quality="default")
    else:
        base = MaskEstimator.from_voices([v for v in options.voices if isinstance(v, Voice)])
        estimator = build_estimator(
            options, base.speaker_dictionaries, base.recipe, base.bandwidth_hz
        )
    estimator = options.apply_sparsity(estimator)

    samples, stft = recording.read(), estimator.make_stft(recording.rate)
    spectra = stft.transform(samples)
    vectors = estimator.features.compute_vectors(spectra)
    W, H = map(list, zip(*estimator.factorize_sources(vectors, recording.rate), strict=True))
    stem_spectra = estimator.estimate_spectra(spectra, recording.rate)[:, 0]
    magnitudes = np.abs(stem_spectra).mT + np.finfo(np.float32).tiny
    masks = magnitudes / magnitudes.sum(axis=0)
    stems = stft.inverse(stem_spectra, samples.shape[-1])
    return SeparationDetails(spectra[0].T, vectors.T, W, H, masks, stems)
