"""Mask estimators: NMF dictionaries and a refiner that map a mixture's spectra to masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from ..audio import Recording, Stft
from ..errors import UnbraidError
from . import pretrained
from .dictionaries import infer_activations
from .features import Features
from .recipe import Quality, Recipe
from .refiner import CONTEXT_FRAMES, Refiner
from .streaming import separate_channels, separate_without_offset, stream_stems
from .voice import Voice, check_are_voices

MAX_VOICES = 16

BEST_OVERSAMPLING_FACTOR = 4

_CHUNK_FRAMES = 512
_RESIDUAL_CONTEXT_FRAMES = 96  # gives even a short last chunk 3 s to fit the free atoms to

type Factors = list[tuple[np.ndarray, np.ndarray]]
"""The dictionary W and the activations H of each stem."""


@dataclass(frozen=True, eq=False)
class MaskEstimator:
    """Estimate one mask per speaker, for a mixture that contains only these speakers.

    It is stateless, and `estimate_masks` accepts any number of frames of `make_stft(sample_rate)`.
    """

    speaker_dictionaries: Sequence[np.ndarray]
    """(features, atoms) for each speaker."""
    recipe: Recipe
    bandwidth_hz: float
    tuned_refiner: Refiner | None = None
    """Fine-tuned refiner; None selects the pretrained refiner."""
    quality: Quality = "default"
    """With "best", masks are estimated on several interleaved frame grids, which overlap-add
    averages. It has no effect on a ratio mask."""

    pretrained_refiner_name: ClassVar[str] = "voices"

    @classmethod
    def from_voices(cls, voices: Sequence[Voice]) -> Self:
        """Return the estimator for `voices`, which must have matching recipes."""
        if not 1 <= len(voices) <= MAX_VOICES:
            raise UnbraidError(f"Got {len(voices)} voices; give 1 to {MAX_VOICES}.")
        check_are_voices(voices)
        recipe = voices[0].recipe
        if not all(recipe.matches(voice.recipe) for voice in voices):
            raise UnbraidError(
                "The voices were learned with different presets; learn them all with the same one."
            )
        bandwidth_hz = min(voice.bandwidth_hz for voice in voices)
        return cls([voice.dictionary for voice in voices], recipe, bandwidth_hz)

    @cached_property
    def features(self) -> Features:
        return Features(self.recipe)

    @property
    def oversampling_factor(self) -> int:
        """Return the number of STFT frames per hop of the recipe's STFT."""
        is_ensemble = self.quality == "best" and self.recipe.mask == "refined"
        return BEST_OVERSAMPLING_FACTOR if is_ensemble else 1

    @property
    def refiner(self) -> Refiner:
        return self.tuned_refiner or pretrained.load_refiner(self.pretrained_refiner_name)

    @property
    def context_frames(self) -> int:
        """Return the number of STFT frames that a chunk needs on each side."""
        return self.oversampling_factor * (CONTEXT_FRAMES + 2 * self.recipe.context)

    @property
    def dc_fractions(self) -> np.ndarray:
        """Return the fraction of the recording's DC offset that each stem receives."""
        speaker_count = len(self.speaker_dictionaries)
        return np.full(speaker_count, 1 / speaker_count, np.float32)

    def make_stft(self, sample_rate: int) -> Stft:
        """Return the STFT whose spectra `estimate_masks` expects."""
        return self.features.make_stft(sample_rate, self.oversampling_factor)

    def estimate_spectra(self, spectra: np.ndarray, sample_rate: int) -> np.ndarray:
        """Split `spectra` (channels, frames, bins) into (stems, channels, frames, bins).

        The stems sum to `spectra`, and each channel is separated on its own.
        """
        return separate_channels(lambda x: x * self.estimate_masks(x[None], sample_rate), spectra)

    def estimate_masks(self, spectra: np.ndarray, sample_rate: int) -> np.ndarray:
        """Map `spectra` (channels, frames, bins) to masks (stems, frames, bins) that sum to 1."""
        masks = np.empty((len(self.dc_fractions), *spectra.shape[-2:]), np.float32)
        for grid_index in range(min(self.oversampling_factor, spectra.shape[-2])):
            frames = slice(grid_index, None, self.oversampling_factor)
            estimator = self._select_grid_estimator(grid_index)
            masks[:, frames] = estimator._estimate_grid_masks(spectra[..., frames, :], sample_rate)
        return masks

    def _select_grid_estimator(self, grid_index: int) -> MaskEstimator:
        return self

    def _estimate_grid_masks(self, spectra: np.ndarray, sample_rate: int) -> np.ndarray:
        mixture, estimates = self.estimate_sources(spectra, sample_rate)
        if self.recipe.mask == "refined":
            estimates = self._refine_estimates(mixture, estimates)
        band_count = self._select_rows(sample_rate)[: self.features.band_count].sum()
        estimates = estimates[..., :band_count] + np.finfo(np.float32).tiny
        masks = estimates / estimates.sum(axis=0)
        return self.features.expand_bands_to_bins(masks, spectra.shape[-1])

    def estimate_sources(
        self, spectra: np.ndarray, sample_rate: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mixture (frames, bands) and its NMF estimates (stems, frames, bands)."""
        band_count = self.features.band_count
        vectors = self.features.compute_vectors(spectra)
        estimates = self._reconstruct_sources(self.factorize_sources(vectors, sample_rate))
        band_mask = self._select_rows(sample_rate)[:band_count]
        return vectors[:, :band_count] * band_mask, estimates * band_mask

    def factorize_sources(self, vectors: np.ndarray, sample_rate: int) -> Factors:
        """Return W and H of each stem for the feature `vectors` (frames, features)."""
        rows = self._select_rows(sample_rate)
        return infer_activations(vectors, self.speaker_dictionaries, self.recipe, rows)

    def _reconstruct_sources(self, factors: Factors) -> np.ndarray:
        return self.features.extract_centre_bands(np.stack([H.T @ W.T for W, H in factors]))

    def _refine_estimates(self, mixture: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        targets = estimates[: len(self.speaker_dictionaries)]
        interference = np.maximum(estimates.sum(axis=0) - targets, 0)
        return self.refiner.mask(mixture, targets, interference)

    def _select_rows(self, sample_rate: int) -> np.ndarray:
        """Return a mask of the features within both `bandwidth_hz` and the Nyquist frequency."""
        return self.features.select_rows(min(self.bandwidth_hz, sample_rate / 2))


@dataclass(frozen=True, eq=False)
class ResidualMaskEstimator(MaskEstimator):
    """Estimate one mask per speaker, and a last one for all other sound.

    The residual is modelled by the speaker-independent speech dictionary, and by free atoms that
    are fitted to the mixture. In a short excerpt these absorb the speakers too, so pass
    `context_frames` of context.
    """

    pretrained_refiner_name: ClassVar[str] = "rest"
    free_atom_count: ClassVar[int] = 8

    @property
    def context_frames(self) -> int:
        return self.oversampling_factor * _RESIDUAL_CONTEXT_FRAMES

    @property
    def dc_fractions(self) -> np.ndarray:
        return np.array([0] * len(self.speaker_dictionaries) + [1], np.float32)

    def factorize_sources(self, vectors: np.ndarray, sample_rate: int) -> Factors:
        dictionaries = [*self.speaker_dictionaries, *self._get_residual_dictionaries(vectors)]
        rows = self._select_rows(sample_rate)
        factors = infer_activations(vectors, dictionaries, self.recipe, rows, self.free_atom_count)
        speaker_count = len(self.speaker_dictionaries)
        atoms, activations = zip(*factors[speaker_count:], strict=True)
        return [*factors[:speaker_count], (np.hstack(atoms), np.vstack(activations))]

    def _get_residual_dictionaries(self, vectors: np.ndarray) -> list[np.ndarray]:
        dictionary = pretrained.load_speech_dictionary()
        return [dictionary] if len(dictionary) == vectors.shape[1] else []

    def _refine_estimates(self, mixture: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        masks = super()._refine_estimates(mixture, estimates)
        return np.concatenate([masks, np.maximum(1 - masks.sum(axis=0, keepdims=True), 0)])


def iter_masked_stems(
    estimator: MaskEstimator, recording: Recording, progress_label: str
) -> Iterator[np.ndarray]:
    """Yield (stems, channels, samples) blocks that sum to `recording`, masked by `estimator`."""
    separate = partial(
        stream_stems,
        stft=estimator.make_stft(recording.rate),
        estimate=lambda spectra: estimator.estimate_spectra(spectra, recording.rate),
        reconstruct=lambda stems, _: stems,
        chunk_frames=estimator.oversampling_factor * _CHUNK_FRAMES,
        context_frames=estimator.context_frames,
    )
    return separate_without_offset(recording, separate, estimator.dc_fractions, progress_label)
