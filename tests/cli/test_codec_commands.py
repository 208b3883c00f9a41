import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from unbraid import Codec, audio, metrics, samples


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    """The path of a recording, next to which is its .sec file."""
    path = tmp_path_factory.mktemp("talk") / "talk.flac"
    clip, sample_rate = audio.read(samples.TALKERS[0].speech)
    audio.write(path, audio.resample(clip, sample_rate, 44_100)[:100_001], 44_100)
    Codec.load().encode_file(path).save(path.with_suffix(".sec"))
    return path


def test_encode_info_and_decode(run_command, recording_path):
    run_command("encode", recording_path, "-o", "talk.sec")
    assert Path("talk.sec").read_bytes() == recording_path.with_suffix(".sec").read_bytes()
    metadata = json.loads(run_command("info", "talk.sec", "--json"))
    assert (metadata["rate"], metadata["samples"]) == (44_100, 100_001)
    assert 1000 < metadata["bitrate"] <= 1100

    run_command("decode", "talk.sec", "-o", "back.wav", "--sample-format", "int16")
    assert soundfile.info("back.wav").subtype == "PCM_16"
    decoded, sample_rate = audio.read("back.wav")
    assert (sample_rate, decoded.shape) == (44_100, (100_001,))
    assert metrics.stoi(decoded, audio.read(recording_path)[0], sample_rate) > 0.85


def test_npy_export_decodes(run_command, recording_path):
    run_command("encode", recording_path, "-o", "codes.npy", "--levels", 8)
    assert np.load("codes.npy").shape == (8, 29)
    run_command("decode", "codes.npy", "-o", "back.wav")
    assert audio.read("back.wav")[0].shape == (29 * 1920,)


def test_codec_commands_write_nothing_on_error(run_command, recording_path):
    sec_path = recording_path.with_suffix(".sec")
    Path("short.sec").write_bytes(sec_path.read_bytes()[:-9])
    for message, arguments in {
        "truncated or damaged": ["decode", "short.sec", "-o", "out.wav"],
        "not a .sec file": ["decode", recording_path, "-o", "out.wav"],
        "not a codec model": ["decode", sec_path, "-o", "out.wav", "--model", "."],
        "end it in .sec or .npy": ["encode", recording_path, "-o", "out.wav"],
        "already exists": ["encode", recording_path, "-o", "short.sec"],
        "at least 200": ["encode", recording_path, "-o", "low.sec", "--bitrate", 10],
        "no preset": ["train", "codebooks", recording_path, "-o", "model", "--preset", "huge"],
        "half a minute": ["train", "codebooks", recording_path, "-o", "model"],
    }.items():
        assert message in run_command(*arguments, fails=True)
    assert list(Path().iterdir()) == [Path("short.sec")]


def test_trained_codebooks_decode_only_their_own_files(run_command, recording_path):
    speech, sample_rate = audio.read(samples.TALKERS[0].enrolment)
    audio.write("corpus.wav", speech[: 23 * sample_rate], sample_rate)
    options = "--preset tiny --levels 6 --nodes 500 --start k-means --codewords 64 --keep-graphs"
    run_command("train", "codebooks", "corpus.wav", "-o", "model", *options.split())
    assert json.loads(run_command("info", "model", "--json"))["vocabulary_sizes"] == [65] * 6
    run_command("encode", recording_path, "-o", "own.sec", "--model", "model")
    assert "was made with model" in run_command("decode", "own.sec", "-o", "out.wav", fails=True)
    assert not Path("out.wav").exists()
    run_command("decode", "own.sec", "-o", "out.wav", "--model", "model")
    assert metrics.stoi(audio.read("out.wav")[0], audio.read(recording_path)[0], 44_100) > 0.6
