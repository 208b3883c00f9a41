"""Time and peak memory of each command and call.

python benchmarks/timings.py DIRECTORY [--seconds 1 60 3600] [--jobs learn ... fixed]

Inputs are cached in DIRECTORY; those of an hour take 1.4 GB. The whole run takes 40 minutes.
"""

import argparse
import compileall
import os
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from common import (
    SAMPLE_RATE,
    UNBRAID_EXECUTABLE,
    build_test_text,
    load_speakers,
    measure_process,
    print_header,
    print_row,
)

import unbraid
from unbraid import audio

SCRIPT = Path(__file__).absolute()
WORDS_PER_S = 3


class Job(NamedTuple):
    """A command and the equivalent call. Both run in the input directory of one duration."""

    command: str | None
    call: str | None
    input_names: tuple[str, ...] = ()
    """The recordings that are loaded, before the timing, into variables with these names."""


VOICES = "--voice ../a.voice --voice ../b.voice"
JOBS = {
    "learn": Job("learn a.wav -f -o a.voice", "unbraid.learn(a, SAMPLE_RATE)", ("a",)),
    "separate, two voices": Job(
        f"separate mixed.wav {VOICES} -f -o out",
        "unbraid.separate(mixed, SAMPLE_RATE, voices)",
        ("mixed",),
    ),
    "separate, one voice": Job(
        "separate mixed.wav --voice ../a.voice -f -o out",
        "unbraid.separate(mixed, SAMPLE_RATE, voices[:1])",
        ("mixed",),
    ),
    "separate, stereo": Job(
        "separate room.wav -f -o out", "unbraid.separate(room, SAMPLE_RATE)", ("room",)
    ),
    "denoise": Job(
        "denoise mixed.wav -f -o out/clean.wav", "unbraid.denoise(mixed, SAMPLE_RATE)", ("mixed",)
    ),
    "live, two voices": Job(
        f"live {VOICES} < mixed.wav > /dev/null",
        "unbraid.LiveSeparator(SAMPLE_RATE, voices).push(mixed)",
        ("mixed",),
    ),
    "live, stereo": Job(
        "live < room.wav > /dev/null",
        "unbraid.LiveEnhancer(SAMPLE_RATE).push(room)",
        ("room",),
    ),
    "mix": Job("mix a.wav b.wav -f -o out", "unbraid.mix([a, b], SAMPLE_RATE)", ("a", "b")),
    "score": Job(
        "score mixed.wav mixed.wav -r a.wav -r b.wav --no-perceptual",
        "unbraid.score([mixed, mixed], [a, b], SAMPLE_RATE)",
        ("a", "b", "mixed"),
    ),
    "info": Job("info a.wav", None),
    "encode": Job("encode a.wav -f -o a.sec", "codec().encode_file('a.wav')"),
    "decode": Job(
        "decode a.sec -f -o out/back.wav",
        "codec().decode_file(unbraid.Tokens.load('a.sec'), 'out/back.wav', force=True)",
    ),
    "speak": Job(
        "speak --text-file text.txt -f -o out/said.wav",
        "speaker().speak_file(Path('text.txt').read_text(), 'out/said.wav', force=True)",
    ),
    "batch separate": Job(f"batch separate clips {VOICES} -f -o apart", None),
    "batch denoise": Job("batch denoise clips -f -o clean", None),
    "batch encode": Job("batch encode clips -f -o tokens", None),
    "batch decode": Job("batch decode tokens -f -o back", None),
    "active_level": Job(None, "unbraid.active_level(a, SAMPLE_RATE)", ("a",)),
    "factorize": Job(None, "unbraid.nmf.factorize(compute_magnitudes(a, 256).T, 32)", ("a",)),
    "partition": Job(
        None,
        "unbraid.entropy.partition("
        "unbraid.entropy.neighbour_graph(compute_magnitudes(a, 1024), 10))",
        ("a",),
    ),
}


def write_inputs(duration_s):
    """Write inputs of `duration_s`, whose two sources each concatenate four test speakers."""
    speakers = list(load_speakers("test").values())
    sides = {"a": audio.join(speakers[:4]), "b": audio.join(speakers[4:])}
    for name, side in sides.items():
        unbraid.learn(side[: 60 * SAMPLE_RATE], SAMPLE_RATE).save(f"{name}.voice", force=True)
    a, b = (np.resize(side[SAMPLE_RATE:], duration_s * SAMPLE_RATE) for side in sides.values())
    room = np.stack([a + np.roll(b, 4), np.roll(a, 6) + b])
    clips = np.array_split(a + b, max(1, duration_s // 10))
    signals = {f"clips/{number}": clip for number, clip in enumerate(clips)}
    for name, signal in (signals | {"a": a, "b": b, "mixed": a + b, "room": room}).items():
        audio.write(f"{duration_s}/{name}.wav", signal, SAMPLE_RATE, force=True)
    Path(f"{duration_s}/text.txt").write_text(build_test_text(round(WORDS_PER_S * duration_s)))


def compute_magnitudes(speech, hop):
    """Return the STFT magnitudes (frames, bins) of `speech`, computed blockwise."""
    streaming_stft = audio.StreamingStft(replace(audio.Stft.hann(1024, 256), hop=hop), 1)
    blocks = audio.Recording.from_array(speech, SAMPLE_RATE).blocks()
    return np.concatenate([np.abs(streaming_stft.push(block)[0]) for block in blocks])


def print_call_times(title, repeats):
    """Print the seconds of `repeats` calls of the job `title`; the first includes model loading."""
    job = JOBS[title]
    names = {name: audio.read(f"{name}.wav")[0] for name in job.input_names}
    start = time.perf_counter()
    names["codec"] = cache(lambda: unbraid.Codec.load())
    names["speaker"] = cache(lambda: unbraid.Speaker.load())
    if "voices" in job.call:
        names["voices"] = [unbraid.Voice.load(f"../{name}.voice") for name in "ab"]
    for _ in range(int(repeats)):
        eval(job.call, globals(), names)
        print(time.perf_counter() - start)
        start = time.perf_counter()


def measure_command_cell(command):
    seconds, megabytes, _ = measure_process("sh", "-c", f"exec {UNBRAID_EXECUTABLE} {command}")
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def measure_cells(title, duration_s):
    """Return the table cells for the command and the call of the job `title`."""
    with chdir(str(duration_s)):
        command_cell = JOBS[title].command and measure_command_cell(JOBS[title].command)
        if not JOBS[title].call:
            return command_cell, ""
        repeats = 2 if duration_s == 1 else 1
        _, megabytes, lines = measure_process(sys.executable, SCRIPT, "--call", title, repeats)
    first, *later = map(float, lines)
    return (
        command_cell,
        f"{first:.2f} s{f' (then {later[0]:.3f})' if later else ''}, {megabytes:.0f} MB",
    )


def print_fixed_costs():
    """Print the costs of the commands that take no recording, and of two on a 10 s input."""
    print_header("Command", "Time and memory")
    with chdir("10"):
        for title in ("separate, two voices", "encode"):
            print_row(f"{title}, 10 s", measure_command_cell(JOBS[title].command))
    for command in (
        "--help",
        "tune a.voice b.voice -f -o ab.tuned",
        "demo -f --no-tokens",
        "demo -f --tokens",
    ):
        print_row(command, measure_command_cell(command))
    with (
        tempfile.TemporaryDirectory() as empty_directory,
        patch.dict(os.environ, MPLCONFIGDIR=empty_directory),
    ):
        print_row("demo, with no font cache", measure_command_cell("demo -f --no-tokens"))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 60, 3600])
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "fixed"], default=[*JOBS, "fixed"])
    options = parser.parse_args()
    for directory in (Path(unbraid.__file__).parent, Path(np.__file__).parents[1]):
        compileall.compile_dir(directory, quiet=2)  # as pip does; without it, start-up doubles
    options.directory.mkdir(exist_ok=True)
    os.chdir(options.directory)
    for seconds in {10, *options.seconds}:
        if not Path(f"{seconds}/text.txt").exists():
            write_inputs(seconds)
    print_header("Job", *(f"{seconds} s" for seconds in options.seconds))
    for title in (title for title in JOBS if title in options.jobs):  # decode reads encode's file
        commands, calls = zip(
            *(measure_cells(title, seconds) for seconds in options.seconds), strict=True
        )
        if JOBS[title].command:
            print_row(title, *commands)
        if JOBS[title].call:
            print_row(JOBS[title].call, *calls)
    if "fixed" in options.jobs:
        print_fixed_costs()


if __name__ == "__main__":
    print_call_times(*sys.argv[2:]) if sys.argv[1:2] == ["--call"] else main()
