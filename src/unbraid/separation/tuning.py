"""Tuning voices against each other, on mixtures of the speech that they keep."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import parallel, progress
from ..errors import UnbraidError
from . import pretrained
from .dictionaries import learn_dictionary
from .discriminative import MAX_VOICES, draw_excerpt, perturb_speed, train_discriminative_nmf
from .enrollment import SEGMENT_SAMPLES
from .estimators import BEST_OVERSAMPLING_FACTOR, MaskEstimator
from .recipe import SAMPLE_RATE
from .training import Clips, train
from .tuned import EnsembleEstimator, TunedVoices
from .voice import Voice, stack_embeddings

_MIXTURES, _STEPS, _BATCH, _LEARNING_RATE = 400, 320, 16, 0.01


def tune(voices: Sequence[Voice], names: Sequence[str] | None = None) -> TunedVoices:
    """Return two or more `voices` as one set that separates at the best quality.

    Voices with a ratio mask, as of the published preset, get discriminative NMF, which needs their
    speech. Up to six other voices that hold speech get a tuned refiner and an ensemble of
    dictionaries, which takes up to 30 s on two cores. `names` are the stems' names.
    """
    if len(voices) < 2:
        raise UnbraidError(f"Tuning takes two or more voices, but got {len(voices)}.")
    names = [f"voice{n + 1}" for n in range(len(voices))] if names is None else list(names)
    estimator = replace(MaskEstimator.from_voices(voices), quality="best")
    if estimator.recipe.mask == "ratio":
        estimator = train_discriminative_nmf(voices)
    elif len(voices) <= MAX_VOICES and all(voice.segments is not None for voice in voices):
        estimator = _ensemble(voices, replace(estimator, quality="default"))
    return TunedVoices(names, estimator, stack_embeddings(voices))


def _ensemble(voices: Sequence[Voice], plain: MaskEstimator) -> EnsembleEstimator:
    """Each member learns from all but a part of the speech, and is tried on mixtures of that part.

    Dictionaries fit the speech that they were learned from too well to show their real errors.
    """

    def member(index: int) -> tuple[MaskEstimator, list[list[np.ndarray]]]:
        dictionaries, material = [], []
        for voice in voices:
            pieces = voice.speech.reshape(-1, SEGMENT_SAMPLES)
            tried = np.arange(len(pieces)) % BEST_OVERSAMPLING_FACTOR == index
            enough = len(pieces) >= BEST_OVERSAMPLING_FACTOR
            learned = pieces[~tried] if enough else pieces
            dictionaries.append(learn_dictionary(learned.ravel(), voice.recipe))
            material.append(perturb_speed((pieces[tried] if enough else pieces).ravel()))
        return replace(plain, speaker_dictionaries=dictionaries), material

    members = list(parallel.imap(member, range(BEST_OVERSAMPLING_FACTOR)))

    def clips(index: int) -> Clips:
        rng = np.random.default_rng(index)
        model, material = members[index % BEST_OVERSAMPLING_FACTOR]
        order = rng.permutation(len(voices))
        heard = order[: rng.integers(2, min(len(voices), 3) + 1)]
        parts = [
            draw_excerpt(material[speaker], model.make_stft(SAMPLE_RATE), rng) for speaker in heard
        ]
        return Clips.of(
            replace(model, speaker_dictionaries=[model.speaker_dictionaries[n] for n in order]),
            parts,
        )

    count = 2 * _MIXTURES // len(voices)  # each voice adds to the time that a mixture takes
    made = progress.track(parallel.imap(clips, range(count)), "Mixing the voices", count)
    refiner = copy.deepcopy(pretrained.load_refiner("voices"))
    examples = Clips.gathered(made, count)
    steps = train(
        refiner, examples, steps=_STEPS, batch=_BATCH, rate=_LEARNING_RATE, symmetric=True
    )
    for _ in progress.track(steps, "Tuning", _STEPS):
        pass
    # At the precision of a saved file, so that saving changes nothing.
    refiner = refiner.from_arrays(refiner.to_arrays())
    return EnsembleEstimator.from_base(
        plain, refiner, [model.speaker_dictionaries for model, _ in members]
    )
