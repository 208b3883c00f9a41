"""Rebuild the universal speech dictionary and the three refiners: about two hours of one core.

python recipes/separation_models.py [voices] [rest] [noise]
"""

import sys

import numpy as np
from mixtures import (
    FEATURES,
    STFT,
    colouring,
    distinct,
    excerpt,
    gain,
    people,
    talkers,
    turns,
)
from noises import noises
from safetensors.numpy import save_file

from unbraid.separation import pretrained
from unbraid.separation.denoising import NOISE_RECIPE, NoiseMaskEstimator
from unbraid.separation.dictionaries import find_active_frames, fit_dictionary
from unbraid.separation.estimators import MaskEstimator, ResidualMaskEstimator
from unbraid.separation.features import BIN_COUNT
from unbraid.separation.recipe import SAMPLE_RATE, Recipe
from unbraid.separation.refiner import Refiner
from unbraid.separation.training import CLIP_FRAMES, Clips, train

FRAMES = 4 * CLIP_FRAMES
WIDTH = 160
BATCH = 48
HELD_MIXTURES = 1200
# For each job: the job whose refiner it starts from, steps, and learning rate.
PLANS = {
    "voices": (None, 13_000, 0.01),
    "rest": ("voices", 3000, 0.007),
    "noise": (None, 10_000, 0.01),
}


def save_speech_dictionary(speeches, rng):
    vectors = []
    for speech in speeches:
        spectra = STFT.transform(speech / speech.std())
        vectors.append(
            rng.permutation(FEATURES.compute_vectors(spectra)[find_active_frames(spectra)])[:100]
        )
    dictionary = fit_dictionary(np.vstack(vectors), Recipe(atoms=64, learning_iterations=25))
    save_file(
        {"dictionary": np.ascontiguousarray(dictionary)},
        pretrained.MODEL_DIRECTORY / "speech.safetensors",
    )


def example(job, pool, noise_pool, rng):
    """One mixture for a job, as clips."""
    count = {"voices": 2 + (rng.random() < 0.1), "rest": rng.choice([1, 2, 2, 2, 3]), "noise": 1}[
        job
    ]
    drawn = distinct(pool, count, rng)
    parts = [excerpt(talker.speech, FRAMES, rng) * gain(-4, 4, rng) for talker in drawn]
    if rng.random() < 0.15:
        parts = [part * turns(FRAMES, rng) for part in parts]
    dictionaries = [talker.dictionary for talker in drawn]

    others = []
    if job == "noise" or (job == "rest" and (count == 1 or rng.random() < 0.2)):
        chosen = rng.choice(len(noise_pool), rng.integers(1, 4))
        layers = [excerpt(noise_pool[n], 2 * FRAMES, rng) * gain(-12, 0, rng) for n in chosen]
        noise = sum(layer * colouring(rng, 7, rng.integers(3, 16)) for layer in layers)
        noise, sample = np.split(noise * (0.7 / (noise.std() + 1e-9)), 2)  # as loud as speech
        quiet = rng.choice([(-10, 6), (-25, -10), (-70, -35)], p=[0.72, 0.18, 0.1])
        parts.append(noise * gain(*quiet, rng))
        if job == "noise" and rng.random() < 0.2:
            others = [fit_dictionary(FEATURES.compute_vectors(sample), NOISE_RECIPE)]

    rate, narrow = SAMPLE_RATE, rng.random()
    if narrow < 0.1:  # telephone speech, half of it stored at a higher rate
        parts = [part * (np.arange(BIN_COUNT) < rng.integers(220, 256)) for part in parts]
        rate = SAMPLE_RATE // 2 if narrow < 0.05 else SAMPLE_RATE
    settings = Recipe(), SAMPLE_RATE / 2
    estimator = {
        "voices": MaskEstimator(dictionaries, *settings),
        "rest": ResidualMaskEstimator(dictionaries[:1], *settings),
        "noise": NoiseMaskEstimator(
            [pretrained.load_speech_dictionary()], *settings, noise_dictionaries=others
        ),
    }[job]
    return Clips.of(estimator, parts, rate)


def train_refiner(job, pool, noise_pool):
    """At every step a fresh mixture takes the place of the oldest, so none is learned by heart."""
    start, steps, rate = PLANS[job]
    rng = np.random.default_rng(list(job.encode()))
    first = (example(job, pool, noise_pool, rng) for _ in range(HELD_MIXTURES))
    clips = Clips.gathered(first, HELD_MIXTURES)
    refiner = (
        pretrained.load_refiner(start)
        if start
        else Refiner.untrained(FEATURES.band_count, WIDTH, rng)
    )
    losses = []
    for loss in train(
        refiner, clips, steps=steps, batch=BATCH, rate=rate, symmetric=job == "voices"
    ):
        for held, fresh in zip(clips, example(job, pool, noise_pool, rng), strict=True):
            held.reshape(HELD_MIXTURES, *fresh.shape)[len(losses) % HELD_MIXTURES] = fresh
        losses.append(loss)
        if len(losses) % 250 == 0:
            print(f"{job}, step {len(losses)}: loss {np.mean(losses[-250:]):.3f}", flush=True)
    save_file(refiner.to_arrays(), pretrained.MODEL_DIRECTORY / f"refiner-{job}.safetensors")
    pretrained.load_refiner.cache_clear()


def main():
    rng = np.random.default_rng(0)
    speeches = list(people())
    save_speech_dictionary(speeches, rng)
    pool, noise_pool = list(talkers(speeches, rng)), noises(speeches, 1040, rng)
    del speeches
    for job in sys.argv[1:] or PLANS:
        train_refiner(job, pool, noise_pool)


if __name__ == "__main__":
    main()
