"""Training material for the separation models: talkers, noises, and mixtures of them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import oaconvolve

from unbraid import audio
from unbraid.separation.dictionaries import learn_dictionary
from unbraid.separation.features import BIN_COUNT, Features
from unbraid.separation.recipe import SAMPLE_RATE, Recipe

DATA = Path(os.environ.get("UNBRAID_SHARED", Path(__file__).parents[2] / "shared")) / "data"
FEATURES = Features(Recipe())
STFT = FEATURES.make_stft(SAMPLE_RATE)
SECONDS_EACH = 200
STRETCHES = (0.86, 0.93, 1, 1.07, 1.15)
IN_ROOMS = 0.25


class Talker(NamedTuple):
    person: int
    dictionary: np.ndarray
    speech: np.ndarray
    """Not the speech that the dictionary was learned from."""


def people():
    """Speech of 60 people with minutes each, then of 217 with one utterance each."""
    for folder in sorted((DATA / "librispeech/train").iterdir()):
        yield audio.join(audio.read(path)[0] for path in audio.find_audio(folder))
    for path in audio.find_audio(DATA / "other/librispeech-untranscribed"):
        yield audio.read(path)[0]


def talkers(speeches, rng):
    """Enrol each person; those with enough speech also slower and faster, as new voices."""
    for person, speech in enumerate(speeches):
        plenty = len(speech) > 60 * SAMPLE_RATE
        for stretch in STRETCHES if plenty else (1,) * (len(speech) > 10 * SAMPLE_RATE):
            part = np.roll(speech, rng.integers(len(speech)))[: SECONDS_EACH * SAMPLE_RATE]
            dry = audio.resample(part, SAMPLE_RATE, round(SAMPLE_RATE * stretch))
            heard = reverberated(dry, rng) if rng.random() < IN_ROOMS else dry
            enrolled = min(rng.choice([5, 15, 30, 60, 60, 60]) * SAMPLE_RATE, len(dry) * 6 // 10)
            dictionary = learn_dictionary((dry, heard)[rng.integers(2)][:enrolled], Recipe())
            yield Talker(person, dictionary, heard[enrolled:] / heard.std())


def reverberated(speech, rng):
    """Add a room's tail: decaying noise, from as loud as the direct sound to 12 dB below it."""
    decay = np.logspace(0, -3, round(rng.uniform(0.15, 0.7) * SAMPLE_RATE), dtype=np.float32)
    response = decay * rng.standard_normal(len(decay), np.float32)
    response *= gain(-12, 0, rng) / np.linalg.norm(response)
    response[0] = 1
    return oaconvolve(speech, response)[: len(speech)]


def distinct(pool, count, rng):
    """Draw talkers who are different people, favouring those with more speech."""
    weights = np.sqrt([len(talker.speech) for talker in pool])
    while True:
        drawn = [pool[index] for index in rng.choice(len(pool), count, p=weights / weights.sum())]
        if len({talker.person for talker in drawn}) == count:
            return drawn


def excerpt(signal, frames, rng):
    """Spectra of a random stretch, looped if need be, at times through another microphone."""
    samples = np.arange((frames + 1) * STFT.hop) + rng.integers(len(signal))
    spectra = STFT.transform_frames(signal.take(samples, mode="wrap"))
    return spectra * colouring(rng, 3) if rng.random() < 0.3 else spectra


def colouring(rng, depth_db, knots=8):
    """A smooth random frequency response."""
    places = np.log(np.geomspace(3, BIN_COUNT, knots))
    curve = np.interp(np.log(np.arange(BIN_COUNT) + 1), places, rng.normal(0, depth_db, knots))
    return (10 ** (curve / 20)).astype(np.float32)


def turns(frames, rng):
    """(frames, 1): silences a talker for stretches of a second or more."""
    gate = np.repeat(rng.random(frames) < 0.55, rng.integers(30, 120, frames))[: frames + 2]
    return np.convolve(gate, [0.25, 0.5, 0.25], "valid").astype(np.float32)[:, None]


def gain(low_db, high_db, rng):
    return np.float32(10 ** (rng.uniform(low_db, high_db) / 20))
