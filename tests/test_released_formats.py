"""Files that unbraid 0.2.0 wrote. They are never regenerated.

The .voice, .tuned, .sec and speech model files of that release are tested beside their readers.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors

from unbraid import Codec, Tokens, audio
from unbraid.batch import ledger
from unbraid.codec import gan
from unbraid.corpus import read_corpus
from unbraid.lm import training as lm_training
from unbraid.samples import TALKERS

RELEASE_DIRECTORY = Path(__file__).with_name("release-0.2.0")


def read_checkpoint(directory):
    with safetensors.safe_open(directory / "checkpoint.safetensors", "pt") as file:
        tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        return json.loads(file.metadata()["record"]), tensors


def assert_resumed_for_one_step(stored_directory, directory):
    stored_record, stored_tensors = read_checkpoint(stored_directory)
    record, tensors = read_checkpoint(directory)
    assert (stored_record["version"], record["step"]) == (1, stored_record["step"] + 1)
    assert record["scores"][:-1] == stored_record["scores"]
    assert len(tensors) == len(stored_tensors)
    # An optimiser that had lost its state would count from 1 again.
    step_counts = [
        sorted(int(tensor) for name, tensor in state.items() if name.endswith(".step"))
        for state in (stored_tensors, tensors)
    ]
    assert step_counts[0] and step_counts[1] == [count + 1 for count in step_counts[0]]


@pytest.mark.parametrize("version", [1, 2])
def test_codec_directory_encodes_and_decodes_as_released(version):
    directory = RELEASE_DIRECTORY / f"codec-{version}"
    codec = Codec.load(directory, precision="float32")
    tokens = Tokens.load(directory.with_suffix(".sec"), directory)
    expected = np.load(f"{directory}-decoded.npy")
    assert codec.model.config.version == version
    np.testing.assert_allclose(codec.decode(tokens)[: len(expected)], expected, atol=1e-4)
    speech, sample_rate = audio.read(TALKERS[0].speech)
    codes = codec.encode(speech[sample_rate : 3 * sample_rate // 2], sample_rate, levels=2).codes
    assert (codes == tokens.codes).mean() > 0.9  # rounding may break a tie differently


def test_train_codec_resumes_version_1_checkpoint(tmp_path):
    for index, speaker in enumerate(TALKERS[:2]):
        audio.write(tmp_path / f"corpus/{index}.wav", *audio.read(speaker.speech))
    directory = shutil.copytree(RELEASE_DIRECTORY / "codec-2", tmp_path / "run")
    settings = gan.preset("tiny", RELEASE_DIRECTORY / "codec-2.toml", steps=7)
    gan.train_codec(read_corpus(tmp_path / "corpus"), settings, directory, device="cpu")
    assert_resumed_for_one_step(RELEASE_DIRECTORY / "codec-2", directory)


def test_train_lm_resumes_version_1_checkpoint(tmp_path, monkeypatch):
    stored_directory = RELEASE_DIRECTORY / "speech-run"
    record = read_checkpoint(stored_directory)[0]
    # The corpus digest covers the files' paths and modification times, which cannot be recreated.
    monkeypatch.setattr(
        "unbraid.lm.training.task.compute_digest", lambda _: record["inputs"]["corpus"]
    )
    manifest = tmp_path / "corpus.tsv"
    manifest.write_text("".join(f"{item.speech}\t{item.sentence}\n" for item in TALKERS), "utf-8")
    directory = shutil.copytree(stored_directory, tmp_path / "run")
    settings = lm_training.preset(
        "tiny", steps=3, network=record["settings"]["network"], speeds=[1.0]
    )
    lm_training.train_lm(read_corpus(manifest), settings, directory, cache=tmp_path / "cache")
    assert_resumed_for_one_step(stored_directory, directory)


def test_open_ledger_reads_version_1(tmp_path):
    shutil.copy(RELEASE_DIRECTORY / "ledger-1.sqlite", tmp_path / ledger.FILENAME)
    tokens_path = Path(shutil.copy(RELEASE_DIRECTORY / "ledger-1.sec", tmp_path / "take.sec"))
    with ledger.open_ledger(tmp_path) as store:
        [completed], [error] = store.iter_completed_targets(), store.iter_errors()
        assert store.stored_version == 1 and "not audio" in error["error"]
        assert (completed.metadata["id"], completed.files) == ("take", ["take.sec"])
        assert store.get_completed_duration("take.sec", completed.signature) == 0.5
        [channel_codes] = store.get_codes("take.sec")
    np.testing.assert_array_equal(channel_codes[0], Tokens.load(tokens_path).codes)
