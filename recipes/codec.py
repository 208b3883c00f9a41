"""Rebuild the default codec model: python recipes/codec.py DATA -o src/unbraid/codec/default

DATA holds `librispeech/train` (60 speakers) and `other/librispeech-untranscribed` (one utterance
from each of 217 more). Each of the 60 gives at most 22 utterances, to balance the speakers.
"""

import argparse
from pathlib import Path

from unbraid import progress
from unbraid.codec.training import preset, train_codebooks
from unbraid.corpus import read_corpus

MAX_UTTERANCES_PER_SPEAKER = 22
QUICK_SETTINGS = {"hours": 0.008, "levels": 6, "nodes": 500, "steps": 3}


def list_utterances(data_directory):
    utterances = list(read_corpus(data_directory / "other/librispeech-untranscribed"))
    for speaker in sorted((data_directory / "librispeech/train").iterdir()):
        utterances += list(read_corpus(speaker))[:MAX_UTTERANCES_PER_SPEAKER]
    return utterances


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="fit a tiny model, to test the recipe")
    arguments = parser.parse_args()
    settings = preset("default", **QUICK_SETTINGS if arguments.quick else {})
    with progress.enable_display():
        model = train_codebooks(list_utterances(arguments.data), settings)
    model.save(arguments.output, force=True)
    print(model, model.vocabulary_sizes)
