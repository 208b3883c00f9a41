"""Degenerate and invalid input to the commands that do not require PyTorch."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

import unbraid
from unbraid import UnbraidError, batch
from unbraid.audio import read, write
from unbraid.batch import ledger
from unbraid.corpus import Utterance, read_corpus

SAMPLE_RATE = 16_000
DEGENERATE_SIGNALS = {
    "one sample": lambda x: x[:, :1],
    "silence": np.zeros_like,
    "DC": lambda x: np.full_like(x, 0.5),
    "dead channel": lambda x: x * [[1], [0]],
    "opposite phases": lambda x: x[0] * [[1], [-1]],
    "very loud": lambda x: 1e9 * x,
}


@pytest.fixture
def input_files(run_command, voices, sources):
    write("talk.wav", sources[0, :SAMPLE_RATE], SAMPLE_RATE)
    voices[0].save("alice.voice")


@pytest.mark.parametrize("transform", DEGENERATE_SIGNALS.values(), ids=DEGENERATE_SIGNALS)
@pytest.mark.filterwarnings("error")
def test_commands_keep_shape_and_finiteness_of_degenerate_audio(
    run_command, input_files, sources, transform
):
    expected = transform(sources[:2, :9001])
    write("Odd 声.WAV", expected, 11_025)
    run_command("separate", "Odd 声.WAV", "--voice", "alice.voice", "-o", "out")
    run_command("denoise", "Odd 声.WAV", "-o", "out/clean.wav")
    alice, rest, clean = (read(f"out/{name}.wav")[0] for name in ("alice", "rest", "clean"))
    np.testing.assert_allclose(alice + rest, expected, atol=1e-4 * np.abs(expected).max())
    assert clean.shape == expected.shape and np.isfinite(clean).all()
    for command in (["info"], ["score", "out/clean.wav", "--no-perceptual", "-r"]):
        json.loads(run_command(*command, "Odd 声.WAV", "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "command",
    [
        "learn BAD -o out.voice",
        "separate BAD --voice alice.voice -o out",
        "separate talk.wav --voice BAD -o out",
        "denoise BAD -o out.wav",
        "denoise talk.wav --noise BAD -o out.wav",
        "tune alice.voice BAD -o out.tuned",
        "mix talk.wav BAD -o out",
        "score BAD -r talk.wav",
        "info BAD",
        "batch denoise talk.wav --noise BAD -o out",
    ],
)
def test_commands_name_invalid_recording_in_one_line_and_write_nothing(
    run_command, input_files, command
):
    soundfile.write("nan.wav", [0, np.nan], SAMPLE_RATE, "FLOAT")
    soundfile.write("no-samples.wav", [], SAMPLE_RATE)
    write("cut.flac", *read("talk.wav"))
    Path("cut.flac").write_bytes(Path("cut.flac").read_bytes()[:100])
    Path("text.wav").write_text("hello")
    Path("directory.wav").mkdir()
    before = set(filter(Path.is_file, Path().rglob("*")))
    for name in (
        "nan.wav",
        "no-samples.wav",
        "cut.flac",
        "text.wav",
        "directory.wav",
        "absent.wav",
    ):
        message = run_command(*command.replace("BAD", name).split(), fails=True)
        assert name in message and "\n" not in message
    assert set(filter(Path.is_file, Path().rglob("*"))) == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mix --list one-line.txt -o out", "one entry per line"),
        ("separate talk.wav --labels one-line.txt -o out", "one entry per line"),
        ("batch denoise one-line.txt -o out", "one entry per line"),
        ("mix --list words.txt -o out", "should read"),
        ("batch separate talk.wav --sources 99 -o out", "got 99"),
        ("batch separate talk.wav --spacing 0 -o out", "metres, got 0"),
        ("separate talk.wav --tuned x.tuned --preset published -o out", "their preset"),
        ("live --channels 2", "--rate"),
        ("live --rate 16000 --channels 0", "0 channels"),
        ("learn faint.wav -o out.voice", "too little"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_commands_reject_invalid_options_before_writing(run_command, input_files, command, cause):
    with Path("one-line.txt").open("wb") as file:
        file.truncate(1 << 33)
    Path("words.txt").write_text("no number " * 100_000)
    write("faint.wav", 1e-38 * read("talk.wav")[0], SAMPLE_RATE)
    assert cause in run_command(*command.split(), fails=True)
    assert not list(Path().glob("out*"))


def test_overlong_path_in_wide_table_fails_only_its_row(tmp_path):
    columns = ",".join(map(str, range(100_000)))
    (tmp_path / "list.csv").write_text(f"path,{columns}\n{'x' * 300}.wav\nfine.wav\n")
    bad, good = read_corpus(tmp_path / "list.csv")
    assert "Line 2" in str(bad) and isinstance(good, Utterance)


def test_batch_rejects_ledger_of_newer_version(run_command, input_files):
    with ledger.open_ledger(Path("out")):
        pass
    with closing(sqlite3.connect(Path("out", ledger.FILENAME))) as database:
        database.execute(f"PRAGMA user_version = {ledger.VERSION + 1}")
    assert "upgrade" in run_command("batch", "denoise", "talk.wav", "-o", "out", fails=True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_output_path_is_printed_verbatim_in_any_stdout_encoding(run_command, input_files, encoding):
    name = "声".encode() + b"\xff.wav"
    command = [sys.executable, "-m", "unbraid", "mix", "talk.wav", "talk.wav", "-o", name]
    stdout = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert stdout == name + b"\n"


@pytest.mark.parametrize("expected_message", ["143", "129", "Out of memory"])
def test_interrupted_write_leaves_no_file(run_command, input_files, monkeypatch, expected_message):
    def iter_interrupted_stems(self, recording, analysis):
        yield recording.read()[None]
        assert list(Path("out").iterdir())
        if expected_message.isdecimal():  # the exit status after SIGTERM or SIGHUP
            signal.raise_signal(int(expected_message) - 128)
        raise MemoryError

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    monkeypatch.setattr(
        "unbraid.separation.denoising.NoiseSeparator.iter_stems", iter_interrupted_stems
    )
    assert expected_message in run_command("denoise", "talk.wav", "-o", "out/clean.wav", fails=True)
    assert not list(Path("out").iterdir())


def test_library_calls_explain_invalid_arguments(voices, sources):
    for cause, call in {
        "get each from learn": lambda: unbraid.tune(["alice.voice", "bob.voice"]),
        "list of Voice": lambda: unbraid.LiveSeparator(SAMPLE_RATE, sources[:2]),
        "0 channels": lambda: unbraid.LiveSeparator(SAMPLE_RATE, voices, channels=0),
        "even of one each": lambda: unbraid.score(sources[0], sources[0], SAMPLE_RATE),
        'clean="denoise"': lambda: batch.Job(clean="denoize"),
    }.items():
        with pytest.raises(UnbraidError, match=cause):
            call()
