"""Train the default speech model. This takes about two hours of one core, and a run resumes."""

import argparse
import dataclasses
import json
from pathlib import Path

import torch

from unbraid import audio
from unbraid.corpus import read_corpus
from unbraid.files import atomic_write
from unbraid.lm.model import DEFAULT_DIRECTORY, Calibration, SpeechModel
from unbraid.lm.training import preset, train_lm

RECOGNIZER = "facebook/wav2vec2-base-960h"
COPY_SUFFIXES = ("", "-b", "-c")  # the id selects the speed, so each copy is a different voice


@torch.inference_mode()
def transcribe_files(paths):
    """Yield each of `paths` with its transcript by RECOGNIZER."""
    from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained(RECOGNIZER).eval()
    tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(RECOGNIZER)
    for path in paths:
        speech = torch.from_numpy(audio.read(path)[0])
        logits = model(((speech - speech.mean()) / speech.std())[None]).logits
        yield path, tokenizer.decode(logits[0].argmax(1))


def write_manifest(data_directory, manifest_path, is_quick):
    rows = [
        (u.path.stem, u.path, u.text) for u in read_corpus(data_directory / "librispeech/train")
    ]
    if is_quick:
        del rows[4:]
    else:  # the untranscribed part is small, but has most of the speakers
        paths = audio.find_audio(data_directory / "other/librispeech-untranscribed")
        for path, text in transcribe_files(paths):
            rows += [(path.stem + suffix, path, text) for suffix in COPY_SUFFIXES]
    lines = (json.dumps({"id": name, "path": str(path), "text": text}) for name, path, text in rows)
    with atomic_write(manifest_path) as temporary:
        temporary.write_text("\n".join(lines), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="as build_data.py writes it")
    parser.add_argument("work_directory", type=Path, help="for the manifest, the cache and the run")
    parser.add_argument("-o", "--output", type=Path, help="instead of the package's model")
    parser.add_argument("--quick", action="store_true", help="use 4 utterances and 2 steps")
    options = parser.parse_args()
    if options.quick and not options.output:
        parser.error("--quick requires --output")
    data_directory, work_directory = options.data_directory.absolute(), options.work_directory
    if not (manifest_path := work_directory / "corpus.jsonl").exists():
        write_manifest(data_directory, manifest_path, options.quick)
    train_lm(
        read_corpus(manifest_path),
        preset("tiny", steps=2) if options.quick else preset("small"),
        work_directory / "model",
        validation=None if options.quick else read_corpus(data_directory / "librispeech/dev"),
        cache=work_directory / "cache",
        say=print,
    )
    # The package's calibration was chosen for this recipe; check it after changing the recipe.
    calibration = Calibration.load(DEFAULT_DIRECTORY)
    model = dataclasses.replace(SpeechModel.load(work_directory / "model"), calibration=calibration)
    model.save(options.output or DEFAULT_DIRECTORY, force=True)


if __name__ == "__main__":
    main()
