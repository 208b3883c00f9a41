"""Noisy speech for the denoising benchmark. No model was trained on its speakers or its noises.

Besides the shared data, it reads the training corpora from UNBRAID_CORPORA, and the clips that
recipes/pack_corpora.py holds out from UNBRAID_PACKS. Those are divided between dev and test.
"""

import csv
import os
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers
from scenes import get_source_speech, iter_noisy_examples, normalize_power
from stereo_rooms import Room

from unbraid import audio

sys.path.append(str(Path(__file__).parents[1] / "recipes"))
from corpora import load_clips, read_index

CORPORA = Path(os.environ.get("UNBRAID_CORPORA", DATA_DIRECTORY.parents[1] / "corpora"))
PACKS = Path(os.environ.get("UNBRAID_PACKS", DATA_DIRECTORY.parents[1] / "packs"))
NOISE_SAMPLE_SIZE = 4 * SAMPLE_RATE
NOISE_KINDS = {
    "clicks": ("Keyboard", "Cube", "Clock", "Paper", "Pill"),
    "tools": ("Toolbox", "Mechanisms", "Chainsaw", "wood-metal"),
    "animals and babies": ("Dog", "Baby", "Meows"),
    "waves and fire": ("Sea", "Fire"),
}


def select_split(items, split):
    """Return every other one of `items`, so that dev and test share none."""
    return items[split == "test" :: 2]


@cache
def load_everyday_noises(split):
    """Return a dict from each kind of noise to its held-out clips, concatenated."""
    held_out = read_index(PACKS, "noise", held_out=True)
    clips = {
        kind: [clip for clip in held_out if any(word in clip.group for word in words)]
        for kind, words in NOISE_KINDS.items()
    }
    clips["music"] = [clip for clip in held_out if clip.corpus == "music"]
    noises = {
        kind: np.concatenate(load_clips(PACKS, select_split(members, split))).astype(np.float32)
        for kind, members in clips.items()
    }
    crowd = [
        np.resize(normalize_power(clip), 20 * SAMPLE_RATE)
        for clip in load_multilingual_speech(split)[-12:]
    ]
    return noises | {"crowd": np.sum(crowd, axis=0)}


@cache
def load_multilingual_speech(split, sample_rate=SAMPLE_RATE):
    """Return one clean Common Voice clip of a held-out speaker for each of several languages."""
    index = read_index(PACKS, "speech", held_out=True)
    noisy_speakers = {clip.group for clip in index if clip.snr_db < 40}
    clean_speakers = {clip.group for clip in index} - noisy_speakers
    paths = []
    for table in sorted(CORPORA.glob("common-voice/*/validated.tsv")):
        with table.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                speaker, path = row["client_id"][:12], table.parent / "clips" / row["path"]
                is_in_split = zlib.crc32(speaker[::-1].encode()) % 2 == (split == "test")
                if speaker in clean_speakers and is_in_split and path.exists():
                    clean_speakers.remove(speaker)
                    paths.append(path)
                    break
    return [audio.resample(*audio.read(path), sample_rate) for path in paths]


@cache
def load_other_corpora():
    """Return a dict from corpora that training never used to eight clips of each."""
    return {
        corpus: [
            audio.resample(*audio.read(path), SAMPLE_RATE)
            for path in audio.find_audio(DATA_DIRECTORY / "other" / corpus)[:8]
        ]
        for corpus in ("arctic", "ljspeech", "aishell")
    }


@cache
def load_reverberant_speech(split):
    return [
        Room(0.1, 0.3 + 0.04 * index, (60,)).simulate_images([get_source_speech(split, speaker)])[
            0, 0
        ]
        for index, speaker in enumerate(load_speakers(split))
    ]


def add_everyday_noise(clips, split, snr_db):
    """Return (speech, noise, noise sample) for each of `clips`, with the noises in rotation."""
    noises, examples = list(load_everyday_noises(split).values()), []
    for index, clip in enumerate(clips):
        shifted = np.roll(noises[index % len(noises)], -index * SAMPLE_RATE)
        noise, sample = np.split(np.resize(shifted, len(clip) + NOISE_SAMPLE_SIZE), [len(clip)])
        gain = 0.05 * 10 ** (-snr_db / 20) / noise.std()
        examples.append((0.05 * normalize_power(clip), gain * noise, gain * sample))
    return examples


def build_noisy_sets(split):
    """Return a dict from each set's name to its (speech, noise, noise sample) examples."""
    english = [
        get_source_speech(split, speaker) for speaker in load_speakers(split) for _ in range(3)
    ]
    sets = {
        "Everyday noises, 5 dB": add_everyday_noise(english, split, 5),
        "Everyday noises, 15 dB": add_everyday_noise(english[1:], split, 15),
        "Many languages, 0 dB": add_everyday_noise(load_multilingual_speech(split)[:-12], split, 0),
        "In rooms, 5 dB": add_everyday_noise(load_reverberant_speech(split) * 2, split, 5),
    }
    if split == "dev":
        return sets
    others = [clip for clips in load_other_corpora().values() for clip in clips]
    return {
        "Kitchen, rain, helicopter, 0 and 5 dB": [
            example[1:] for example in iter_noisy_examples(split)
        ],
        **sets,
        "Other corpora, 5 dB": add_everyday_noise(others, split, 5),
    }
