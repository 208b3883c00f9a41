"""`batch prepare`: python benchmarks/preparation.py [dev|test] [PART ...]

The parts are utterances, voices, music, cuts, speed, memory and kill; by default all run. `speed`
includes senko if SENKO_PYTHON is set, as in conversations.py. `music` reads the corpus of that name
in UNBRAID_CORPORA. After a change of the separator, `dev weights` shows how to weight its error.
"""

import filecmp
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import soundfile
from common import (
    SAMPLE_RATE,
    SHARED_DIRECTORY,
    UNBRAID_EXECUTABLE,
    load_speakers,
    measure_best_time,
    print_header,
    print_row,
)
from conversation_sets import load_set, simulate_conversation
from conversations import SENKO_PYTHON, run_senko
from word_spans import find_word_spans

from unbraid import audio
from unbraid.diarization.turns import sum_durations
from unbraid.metrics import si_sdr
from unbraid.preparation import DurationTally, UtteranceCriteria, iter_utterances
from unbraid.separation.options import SeparationOptions
from unbraid.separation.selection import separate_recording
from unbraid.spans import contains_times

MIN_SI_SDR_DB = 15
SCORE_TITLES = "Utterances", "Clean", "Speech kept in clean ones"
MUSIC_DIRECTORY = Path(
    os.environ.get("UNBRAID_CORPORA", SHARED_DIRECTORY.parent / "corpora"), "music"
)


def build_command(corpus, output, *options):
    return [UNBRAID_EXECUTABLE, "batch", "prepare", corpus, "-o", output, *options]


def run_prepare(corpus, output, *options):
    """Run the command, and return the records of its manifest."""
    subprocess.run(build_command(corpus, output, *options), check=True, capture_output=True)
    return [json.loads(line) for line in (output / "manifest.jsonl").read_text().splitlines()]


def write_corpus(directory, conversations):
    for conversation in conversations:
        path = directory / f"{conversation.name}.wav"
        audio.write(path, conversation.mixture, conversation.sample_rate)
    return directory


def score_utterance(samples, start_s, conversation):
    """Return the SI-SDR against the best true track, and that speaker's seconds of speech in it."""
    sample_rate = conversation.sample_rate
    tracks = conversation.tracks[:, round(start_s * sample_rate) :][:, : len(samples)]
    scores_db = [si_sdr(samples, track) if track.any() else -np.inf for track in tracks]
    turns = list(conversation.turns.values())[np.argmax(scores_db)]
    return max(scores_db), sum_durations(
        np.clip(turns, start_s, start_s + len(samples) / sample_rate)
    )


def summarize_scores(scores, conversations):
    """Return the cells for `SCORE_TITLES`, from the results of `score_utterance`."""
    scores_db, speech_s = np.transpose(scores)
    is_clean = scores_db >= MIN_SI_SDR_DB
    total_s = sum(sum_durations(spans) for c in conversations for spans in c.turns.values())
    return len(scores), f"{is_clean.mean():.1%}", f"{speech_s[is_clean].sum() / total_s:.1%}"


def measure_utterances(split, directory):
    """Print how many utterances are clean, and how much of the true turns those hold."""
    print_header("Set", "Filter", *SCORE_TITLES)
    for name in "simulated", "turn-taking", "calls":
        conversations = {conversation.name: conversation for conversation in load_set(name, split)}
        output = directory / f"{name}-prepared"
        records = run_prepare(write_corpus(directory / name, conversations.values()), output)
        scores = np.array(
            [
                score_utterance(
                    audio.read(output / r["path"])[0],
                    r["source_start"],
                    conversations[Path(r["source"]).stem],
                )
                for r in records
            ]
        )
        print_row(name, "", *summarize_scores(scores, conversations.values()))
        is_listed = [record["sdr_db"] >= 25 for record in records]
        print_row("", "sdr_db ≥ 25", *summarize_scores(scores[is_listed], conversations.values()))


def measure_weights(split, directory):
    """Print the scores on simulated conversations for several weights of the masking error."""
    conversations, scores = list(load_set("simulated", split)), defaultdict(list)
    for conversation in conversations:
        recording = audio.Recording.from_array(conversation.mixture, SAMPLE_RATE)
        analysis, blocks = separate_recording(recording, SeparationOptions())
        arguments = analysis, list(blocks), SAMPLE_RATE, UtteranceCriteria(), DurationTally()
        for weight in 1.5, 3, 6, 12, 24, 48:
            with mock.patch("unbraid.preparation.frames._MASKING_WEIGHT", weight):
                scores[weight] += [
                    score_utterance(u.samples, u.start_s, conversation)
                    for u in iter_utterances(*arguments)
                ]
    print_header("_MASKING_WEIGHT", *SCORE_TITLES)
    for weight, weight_scores in scores.items():
        print_row(weight, *summarize_scores(weight_scores, conversations))


def measure_voices(split, directory):
    """Print how often `--voice` names its speaker and others, with half the voices given."""
    speeches, options = load_speakers(split), []
    for name, speech in speeches.items():
        audio.write(directory / f"in/{name}.wav", speech[-20 * SAMPLE_RATE :], SAMPLE_RATE)
    for name in (known_names := list(speeches)[::2]):
        audio.write(directory / f"{name}.wav", speeches[name][: 30 * SAMPLE_RATE], SAMPLE_RATE)
        options += "--voice", directory / f"{name}.wav"
    records = run_prepare(directory / "in", directory / "out", *options)
    pairs = {(Path(r["source"]).stem, r["speaker"]) for r in records if r["speaker"] in known_names}
    right_count = sum(source == speaker for source, speaker in pairs)
    print(
        f"\nOf {len(speeches)} speakers, {right_count} of the {len(known_names)} with a voice got "
        f"its name, and {len(pairs) - right_count} got a wrong name."
    )


def measure_music(split, directory):
    """Print what is kept of the first 30 s of every fourth piece; each split has its own."""
    paths = audio.find_audio(MUSIC_DIRECTORY)[2 * (split == "test") :: 4]
    rows = "".join(f"{index}\t{path}\t0\t30\n" for index, path in enumerate(paths))
    (directory / "music.tsv").write_text(f"id\tpath\tstart\tend\n{rows}")
    records = run_prepare(directory / "music.tsv", directory / "out")
    print(f"\nMusic alone: {len(records)} utterances from {len(paths)} pieces.")


def measure_cuts(split, directory):
    """Print how many cuts fall inside a word, when a limit of 4 s forces many of them."""
    speeches = {name: speech[: 40 * SAMPLE_RATE] for name, speech in load_speakers(split).items()}
    for name, speech in speeches.items():
        audio.write(directory / f"in/{name}.wav", speech, SAMPLE_RATE)
    records = run_prepare(directory / "in", directory / "out", "--max-duration", "4")
    words = {name: find_word_spans(speech) for name, speech in speeches.items()}
    is_inside = [
        contains_times(words[Path(r["source"]).stem], [r["source_start"], r["source_end"]])
        for r in records
    ]
    print(f"\nCuts inside a word: {np.sum(is_inside)} of {np.size(is_inside)}.")


def measure_speed(split, directory):
    """Print multiples of real time: of our whole command, and of senko in a warm process."""
    print_header("Corpus", "senko, turns", "batch prepare", "Ratio")
    speeches = load_speakers(split)
    corpora = {
        "One recording of 10 min": [simulate_conversation(speeches, 5, 0, duration_s=600)],
        "Four of 2 min": [simulate_conversation(speeches, 2 + seed, seed) for seed in range(4)],
    }
    for title, conversations in corpora.items():
        corpus = write_corpus(directory / title, conversations)
        duration_s = sum(len(c.mixture) for c in conversations) / SAMPLE_RATE
        time_s = measure_best_time(partial(run_prepare, corpus, corpus / "out", "--force"), 2)
        senko_time_s = np.nan
        if SENKO_PYTHON:
            senko_time_s = min(
                sum(run_senko(c, accurate=False)["elapsed_s"] for c in conversations)
                for _ in range(2)
            )
        speeds = (f"{duration_s / elapsed_s:.0f}x" for elapsed_s in (senko_time_s, time_s))
        print_row(title, *speeds, f"{senko_time_s / time_s:.1f}")


def measure_memory(split, directory):
    """Print the peak of the summed resident memory of the command and its workers."""
    print_header("Recording", "Peak memory")
    speeches = dict(list(load_speakers(split).items())[:5])
    for part_count in 1, 10:
        path = directory / f"{part_count}.flac"
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
            for index in range(part_count):
                part = simulate_conversation(speeches, 5, 2 * index, duration_s=360)
                file.write(part.mixture.clip(-1, 1))
        command, peak_bytes = build_command(path, directory / str(part_count)), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    processes = [process, *process.children()]
                    peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in processes))
                time.sleep(0.05)
        assert process.returncode == 0
        print_row(f"{6 * part_count} min", f"{peak_bytes / 1e6:.0f} MB")


def measure_kill(split, directory):
    """Print whether a run that is killed and resumed gives the files of an uninterrupted one."""
    speeches = load_speakers(split)
    conversations = [simulate_conversation(speeches, 2, seed, duration_s=60) for seed in range(6)]
    corpus = write_corpus(directory / "in", conversations)
    expected, output = run_prepare(corpus, directory / "expected"), directory / "out"
    with subprocess.Popen(build_command(corpus, output)) as process:
        while process.poll() is None and len(list(output.glob("2-*"))) < 3:
            time.sleep(0.001)
        process.kill()
    present_count = len(list(output.glob("2-*/*.flac")))
    is_equal = run_prepare(corpus, output) == expected
    files = [path.relative_to(output) for path in output.rglob("*.flac")]
    matches = filecmp.cmpfiles(directory / "expected", output, files, shallow=False)[0]
    print(
        f"\nKilled with {present_count} of {len(expected)} utterances written. After resuming, "
        f"{len(matches)} of {len(files)} files are identical; the manifest is equal: {is_equal}."
    )


if __name__ == "__main__":
    split, *parts = sys.argv[1:] or ["test"]
    for part in parts or ["utterances", "voices", "music", "cuts", "speed", "memory", "kill"]:
        with tempfile.TemporaryDirectory() as temporary:
            globals()[f"measure_{part}"](split, Path(temporary))
