"""Discriminative NMF (Weninger, Le Roux, Hershey and Watanabe, 2014).

Activations are inferred with the speakers' own dictionaries, but each speaker is reconstructed
with a second dictionary, trained on the activations of mixtures. It has a column for every
speaker's atoms, and so learns which of them the inference tends to confuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import parallel, progress
from ..audio import Stft, resample
from ..errors import UnbraidError
from .enrollment import SEGMENT_SAMPLES
from .estimators import Factors, MaskEstimator
from .recipe import SAMPLE_RATE
from .voice import Voice

MAX_VOICES = 6

_SPEEDS = (0.92, 0.96, 1.0, 1.04, 1.08)
_MIXTURE_FRAMES = 192
_MIXTURE_COUNT = 80  # for two voices; each further voice makes a mixture slower to fit
_ITERATIONS = 30
_FLOOR = np.float32(1e-12)
_LEVEL_SPREAD_DB = 4
_INITIAL_LEAKAGE = 0.02  # a multiplicative update cannot leave 0


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscriminativeEstimator(MaskEstimator):
    reconstruction_dictionaries: np.ndarray
    """(speakers, bands, all speakers' atoms)"""

    @classmethod
    def from_base(
        cls, base: MaskEstimator, reconstruction_dictionaries: np.ndarray
    ) -> DiscriminativeEstimator:
        fields = base.speaker_dictionaries, base.recipe, base.bandwidth_hz
        return cls(*fields, reconstruction_dictionaries=reconstruction_dictionaries)

    def _reconstruct_sources(self, factors: Factors) -> np.ndarray:
        return np.vstack([H for _, H in factors]).T @ self.reconstruction_dictionaries.mT


def train_discriminative_nmf(voices: Sequence[Voice]) -> DiscriminativeEstimator:
    """Return an estimator trained on mixtures of the speech in `voices`.

    The reconstruction dictionaries minimise the KL divergence from each speaker's part of the
    mixture's power to the masked power, by multiplicative updates with the activations fixed.
    """
    if len(voices) > MAX_VOICES:
        raise UnbraidError(
            f"Discriminative NMF takes at most {MAX_VOICES} voices, but got {len(voices)}; "
            "use the default quality."
        )
    if any(voice.segments is None for voice in voices):
        raise UnbraidError(
            "Discriminative NMF trains on speech, but a voice holds none; "
            "give recordings, or save the voices with `keep_speech=True`."
        )
    base = MaskEstimator.from_voices(voices)
    features, stft = base.features, base.make_stft(SAMPLE_RATE)
    training_audio = [perturb_speed(voice.speech) for voice in voices]

    def draw_example(seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        sources = [draw_excerpt(versions, stft, rng) for versions in training_audio]
        vectors = features.compute_vectors(np.sum(sources, axis=0))
        activations = np.vstack([H for _, H in base.factorize_sources(vectors, SAMPLE_RATE)])
        # Each source's projection on the mixture, so that the optimal mask is phase-sensitive.
        powers = np.real(sources * np.conj(np.sum(sources, axis=0))).clip(0)
        return activations, np.add.reduceat(powers, features.edges[:-1], axis=-1).mT

    count = 2 * _MIXTURE_COUNT // len(voices)
    examples = progress.track(parallel.imap(draw_example, range(count)), "Mixing voices", count)
    activations, targets = (np.concatenate(x, axis=-1) for x in zip(*examples, strict=True))
    atom_counts = [dictionary.shape[1] for dictionary in base.speaker_dictionaries]
    speaker_of_atom = np.repeat(np.arange(len(voices)), atom_counts)
    atoms = np.hstack(base.speaker_dictionaries)[: features.band_count] + np.float32(1e-6)
    is_own_atom = speaker_of_atom == np.arange(len(voices))[:, None, None]
    dictionaries = atoms * np.where(is_own_atom, 1, _INITIAL_LEAKAGE).astype(np.float32)
    for _ in progress.track(range(_ITERATIONS), "Tuning", _ITERATIONS):
        dictionaries = update_dictionaries(dictionaries, activations, targets)
    return DiscriminativeEstimator.from_base(base, dictionaries)


def update_dictionaries(
    dictionaries: np.ndarray, activations: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Take one multiplicative step that cannot raise −Σ targets · log(masks).

    The masks are the ratios of `dictionaries @ activations` over the speakers. The shapes are
    (speakers, bands, atoms), (atoms, frames) and (speakers, bands, frames).
    """
    estimates = dictionaries @ activations + _FLOOR
    numerator = (targets / estimates) @ activations.T
    denominator = (targets.sum(axis=0) / estimates.sum(axis=0)) @ activations.T
    return dictionaries * ((numerator + _FLOOR) / (denominator + _FLOOR))


def perturb_speed(speech: np.ndarray) -> list[np.ndarray]:
    return [resample(speech, SAMPLE_RATE, round(SAMPLE_RATE * speed)) for speed in _SPEEDS]


def draw_excerpt(versions: list[np.ndarray], stft: Stft, rng: np.random.Generator) -> np.ndarray:
    """Return the spectra of random segments of one of `versions`, at a random offset and level."""
    version = rng.integers(len(versions))
    speech, segment_size = versions[version], round(SEGMENT_SAMPLES * _SPEEDS[version])
    sample_count = (_MIXTURE_FRAMES - 1) * stft.hop + stft.n_fft
    segment_count = max(1, round(len(speech) / segment_size))
    starts = segment_size * rng.integers(segment_count, size=sample_count // segment_size + 2)
    indices = (starts[:, None] + np.arange(segment_size)).ravel()[rng.integers(segment_size) :]
    gain = np.float32(10 ** (rng.uniform(-_LEVEL_SPREAD_DB, _LEVEL_SPREAD_DB) / 20))
    return stft.transform_frames(gain * speech.take(indices[:sample_count], mode="wrap"))
