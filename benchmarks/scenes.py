"""The mixtures on which separation with voices, and denoising, are measured."""

import itertools
from functools import cache

import numpy as np
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speaker_sexes, load_speakers

import unbraid
from unbraid import audio
from unbraid.metrics import si_sdr

ENROLLMENT_SAMPLE_COUNT, MIXTURE_SAMPLE_COUNT = 60 * SAMPLE_RATE, 8 * SAMPLE_RATE


def normalize_power(signal):
    return signal / np.sqrt(np.mean(np.square(signal)))


def get_enrollment_speech(split, speaker):
    return load_speakers(split)[speaker][:ENROLLMENT_SAMPLE_COUNT]


def get_source_speech(split, speaker):
    return 0.05 * normalize_power(
        load_speakers(split)[speaker][
            ENROLLMENT_SAMPLE_COUNT : ENROLLMENT_SAMPLE_COUNT + MIXTURE_SAMPLE_COUNT
        ]
    )


@cache
def learn_voice(split, speaker, preset="default"):
    return unbraid.learn(get_enrollment_speech(split, speaker), SAMPLE_RATE, preset=preset)


def iter_pairs(split):
    """Yield each pair of speakers in `split`, with their (2, samples) sources."""
    for pair in itertools.combinations(load_speakers(split), 2):
        yield pair, np.stack([get_source_speech(split, speaker) for speaker in pair])


def compute_si_sdr_improvement(stems, sources, mixture):
    return float(np.mean(si_sdr(stems, sources) - si_sdr(mixture, sources)))


def evaluate_pairs(split, separate):
    """Return the mean SI-SDRi of `separate(pair, sources)` on all, same-sex and mixed pairs."""
    gains, is_same_sex = [], []
    for pair, sources in iter_pairs(split):
        gains.append(
            compute_si_sdr_improvement(separate(pair, sources), sources, sources.sum(axis=0))
        )
        is_same_sex.append(load_speaker_sexes()[pair[0]] == load_speaker_sexes()[pair[1]])
    gains, is_same_sex = np.array(gains), np.array(is_same_sex)
    return [f"{part.mean():.2f}" for part in (gains, gains[is_same_sex], gains[~is_same_sex])]


@cache
def load_noise(kind):
    directory = (
        DATA_DIRECTORY / "noise" / ("speech-commands" if kind == "kitchen" else f"esc10/{kind}")
    )
    return audio.join(
        audio.resample(*audio.read(path), SAMPLE_RATE) for path in audio.find_audio(directory)
    )


def iter_noisy_examples(split):
    """Yield a speaker, their speech, noise at 0 or 5 dB, and 4 s more of that noise."""
    for row, speaker in enumerate(load_speakers(split)):
        for column, kind in enumerate(["kitchen", "rain", "helicopter"]):
            segment = np.roll(load_noise(kind), -row * 3 * SAMPLE_RATE // 2)[
                : MIXTURE_SAMPLE_COUNT + 4 * SAMPLE_RATE
            ]
            gain = 0.05 * 10 ** (-5 * ((row + column) % 2) / 20)
            yield (
                speaker,
                get_source_speech(split, speaker),
                gain * normalize_power(segment[:MIXTURE_SAMPLE_COUNT]),
                segment[MIXTURE_SAMPLE_COUNT:],
            )
