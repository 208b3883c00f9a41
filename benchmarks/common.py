"""Data, timing and tables that the benchmarks share."""

import csv
import itertools
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from unbraid import audio
from unbraid.corpus import read_corpus

SAMPLE_RATE = 16_000
SHARED_DIRECTORY = Path(os.environ.get("UNBRAID_SHARED", Path(__file__).parents[2] / "shared"))
DATA_DIRECTORY = SHARED_DIRECTORY / "data"
UNBRAID_EXECUTABLE = str(Path(sys.executable).with_name("unbraid"))


@cache
def load_speakers(split):
    """Return a dict from each LibriSpeech speaker of `split` to their concatenated utterances."""
    return {
        directory.name: audio.join(audio.read(path)[0] for path in audio.find_audio(directory))
        for directory in sorted((DATA_DIRECTORY / "librispeech" / split).iterdir())
    }


@cache
def load_speaker_sexes():
    with (DATA_DIRECTORY / "librispeech/speakers.tsv").open() as file:
        return {row[0]: row[1] for row in csv.reader(file, delimiter="\t")}


def build_test_text(word_count):
    """Return `word_count` words of the test transcripts, which are repeated as needed."""
    utterances = read_corpus(DATA_DIRECTORY / "librispeech/test")
    text = " ".join(f"{utterance.text.capitalize()}." for utterance in utterances)
    return " ".join(itertools.islice(itertools.cycle(text.split()), word_count))


def measure_best_time(function, repeats=3):
    """Return the seconds of the fastest of `repeats` calls of `function`, after a warm-up call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def measure_process(*command):
    """Run `command`; return its wall time in seconds, peak memory in MB and stdout lines."""
    # A small intermediate process is needed, because a child inherits its parent's peak.
    probe = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start,"
        " resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", probe, *map(str, command)], text=True)
    *lines, last = stdout.splitlines()
    return *map(float, last.split()), lines


def measure_command(*arguments):
    """Run `unbraid` with `arguments`; return its wall time in seconds and peak memory in MB."""
    return measure_process(UNBRAID_EXECUTABLE, *arguments)[:2]


def get_disk_cache():
    """Return a `joblib.Memory` in the Hugging Face cache, for the slow results of peers."""
    import huggingface_hub
    import joblib

    return joblib.Memory(huggingface_hub.cached_assets_path("unbraid", "benchmarks"), verbose=0)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    """Start a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
