"""Noise to train on: made-up families, and a few recordings.

Rain, helicopter and kitchen noise are the test noises, and the last clip of each other kind is for
development. None of those is used here.
"""

import numpy as np
from mixtures import DATA, RATE
from scipy.signal import oaconvolve

from unbraid import audio

SAMPLES = 13 * RATE
TIME = np.arange(SAMPLES) / RATE
KINDS = ["baby_cry", "chainsaw", "clock_tick", "dog_bark", "fire_crackling", "sea_waves"]


def log_uniform(low, high, rng, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def wander(hertz, rng):
    """A smooth random curve of about unit spread."""
    knots = int(13 * hertz) + 2
    return np.interp(TIME, np.linspace(0, 13, knots), rng.normal(size=knots))


def hiss(rng):
    spectrum = np.fft.rfft(rng.normal(size=SAMPLES))
    corner = log_uniform(30, 3000, rng)
    spectrum *= (1 + np.fft.rfftfreq(SAMPLES, 1 / RATE) / corner) ** rng.uniform(-1.8, 0.5)
    return np.fft.irfft(spectrum)


def gusts(rng):
    return hiss(rng) * np.exp(rng.uniform(0.2, 1) * wander(log_uniform(0.3, 12, rng), rng))


def throb(rng):
    phase = 2 * np.pi * log_uniform(1, 60, rng) * TIME + wander(0.5, rng)
    return hiss(rng) * np.exp(rng.uniform(0.3, 2) * np.sin(phase))


def knocks(rng):
    """Things struck at random, each with its own ring."""
    total = np.zeros(SAMPLES)
    for _ in range(rng.integers(1, 7)):
        time = TIME[: RATE // 2]
        ring = rng.normal(size=len(time)) * np.exp(-time / log_uniform(0.001, 0.06, rng))
        for hertz in log_uniform(100, 7500, rng, rng.integers(0, 8)):
            decay = np.exp(-time / log_uniform(0.005, 0.15, rng))
            ring += rng.random() * np.sin(2 * np.pi * hertz * time) * decay
        hits = rng.random(SAMPLES) < log_uniform(0.3, 30, rng) / RATE
        total += oaconvolve(hits * np.exp(rng.normal(size=SAMPLES)), ring)[:SAMPLES]
    return total + 1e-3 * rng.normal(size=SAMPLES)


def tone(hertz, rng, partials):
    """Harmonics of a pitch that is given for each sample."""
    phase = (2 * np.pi * np.cumsum(hertz) / RATE % (2 * np.pi)).astype(np.float32)
    numbers = range(1, max(2, min(partials, int(7500 / hertz.max()))))
    slope = rng.uniform(0.3, 1.8)
    return sum(rng.random() * n**-slope * np.sin(n * phase) for n in numbers)


def hum(rng):
    pitch = log_uniform(25, 900, rng) * np.exp(log_uniform(1e-4, 0.03, rng) * wander(0.5, rng))
    return tone(pitch, rng, rng.integers(2, 40))


def music(rng):
    """A few instruments that play notes of a scale."""
    total = np.zeros(SAMPLES)
    beat, key = log_uniform(0.12, 0.5, rng), log_uniform(55, 110, rng)
    for _ in range(rng.integers(2, 5)):
        note, age = np.divmod(TIME, beat * rng.choice([1, 2, 4]))
        semitones = rng.choice([0, 2, 4, 5, 7, 9, 11, 12], int(note[-1]) + 1) + 12 * rng.integers(4)
        envelope = np.minimum(age / 0.01, 1) * np.exp(-age / log_uniform(0.1, 3, rng))
        total += envelope * tone(key * 2 ** (semitones[note.astype(int)] / 12), rng, 12)
    return total


def noises(speeches, count, rng):
    """Return `count` noises of unit power."""
    clips = [
        audio.resample(*audio.read(path), RATE)
        for kind in KINDS
        for path in audio.find_audio(DATA / "noise/esc10" / kind)[:-1]
    ]

    def looped(signal):
        return signal.take(np.arange(SAMPLES) + rng.integers(len(signal)), mode="wrap")

    def recorded(rng):
        clip = clips[rng.integers(len(clips))]
        return looped(audio.resample(clip, RATE, round(RATE * log_uniform(0.5, 2, rng))))

    def babble(rng):
        crowd = rng.choice(len(speeches), rng.integers(8, 20))
        return sum(looped(speeches[person]) / speeches[person].std() for person in crowd)

    families = [hiss, hiss, gusts, throb, knocks, knocks, hum, music, babble, *[recorded] * 4]
    made = (families[index % len(families)](rng) for index in range(count))
    return [(noise / noise.std()).astype(np.float32) for noise in made]
