"""Diarization and tracks with nothing given, beside senko.

    python benchmarks/conversations.py quality|voices|speed|length [dev|test]

senko requires Python 3.13 or older: install it and onnxruntime in an environment of their own, and
set SENKO_PYTHON to that interpreter. Build senko from its source if its wheel crashes on this CPU.
Without SENKO_PYTHON, its columns are left out.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
from common import (
    SAMPLE_RATE,
    load_speakers,
    measure_best_time,
    measure_command,
    print_header,
    print_row,
)
from conversation_sets import ENROLLMENT_SAMPLE_COUNT, SET_NAMES, load_set, simulate_conversation
from scipy.optimize import linear_sum_assignment

import unbraid
from unbraid import audio
from unbraid.diarization import read_labels
from unbraid.diarization.turns import group_turns, sum_durations
from unbraid.metrics import si_sdr
from unbraid.metrics.diarization import compute_diarization_errors
from unbraid.separation.options import SeparationOptions
from unbraid.separation.selection import separate_recording

SENKO_PYTHON = os.environ.get("SENKO_PYTHON")
MIN_SPEAKER_S = 3
MIN_SI_SDR_DB, MAX_SI_SDR_DB = -10, 30


@cache
def start_senko():
    command = [SENKO_PYTHON, Path(__file__).with_name("senko_worker.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_senko(conversation, *, accurate):
    """Return the reply of senko_worker.py for `conversation`."""
    samples = audio.resample(conversation.mixture, conversation.sample_rate, SAMPLE_RATE)
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        soundfile.write(file.name, 0.9 * samples / np.abs(samples).max(), SAMPLE_RATE, "PCM_16")
        print(json.dumps([file.name, accurate]), file=start_senko().stdin, flush=True)
        return json.loads(start_senko().stdout.readline())


def mute_outside_turns(conversation, turns):
    """Return the tracks of a diarizer alone: the mixture, muted where a speaker is silent."""
    tracks = np.zeros((len(turns), len(conversation.mixture)), np.float32)
    for track, spans in zip(tracks, turns.values(), strict=True):
        for start, end in np.round(np.multiply(spans, conversation.sample_rate)).astype(int):
            track[start:end] = conversation.mixture[start:end]
    return tracks


def score_track(track, reference):
    if not track.any():
        return MIN_SI_SDR_DB
    return float(np.clip(si_sdr(track, reference), MIN_SI_SDR_DB, MAX_SI_SDR_DB))


def score_tracks(tracks, references):
    """Return the mean SI-SDR under the best pairing; a speaker without a track gets the least."""
    scores = np.full((len(references), max(len(tracks), len(references))), float(MIN_SI_SDR_DB))
    for index, track in enumerate(tracks):
        scores[:, index] = [score_track(track, reference) for reference in references]
    return scores[linear_sum_assignment(scores, maximize=True)].mean()


def count_speakers(turns):
    return sum(sum_durations(spans) >= MIN_SPEAKER_S for spans in turns.values())


def score_conversation(conversation, turns, tracks):
    """Return the DER in percent, whether the number of speakers is right, and the SI-SDR."""
    is_single = len(conversation.turns) == 1  # then even a brief second speaker is wrong
    return (
        100 * compute_diarization_errors(turns, conversation.turns).der,
        len(turns) == 1
        if is_single
        else count_speakers(turns) == count_speakers(conversation.turns),
        np.nan if conversation.tracks is None else score_tracks(tracks, conversation.tracks),
    )


def score_unbraid(conversation):
    recording = audio.Recording.from_array(conversation.mixture, conversation.sample_rate)
    analysis, blocks = separate_recording(recording, SeparationOptions())
    return score_conversation(conversation, group_turns(analysis.turns), audio.join(blocks)[:, 0])


def score_senko(conversation):
    """Return the scores of each of senko's settings: two window lengths, and two kinds of turns."""
    scores = []
    for accurate in False, True:
        reply = run_senko(conversation, accurate=accurate)
        for kind in "raw_segments", "merged_segments":
            turns = group_turns(unbraid.Turn(*segment) for segment in reply[kind])
            tracks = mute_outside_turns(conversation, turns)
            scores.append(score_conversation(conversation, turns, tracks))
    return scores


def measure_quality(split):
    """Print each set's scores. senko gets the best of its settings for each set and measure."""
    print_header("Set", "System", "DER", "Right count", "Tracks, SI-SDR")
    for name in SET_NAMES:
        conversations = list(load_set(name, split))
        systems = {"unbraid": [[score_unbraid(conversation)] for conversation in conversations]}
        if SENKO_PYTHON:
            systems["senko"] = [score_senko(conversation) for conversation in conversations]
        for system, scores in systems.items():
            der, accuracy, si_sdr_db = np.mean(scores, axis=0).T
            right_count = f"{accuracy.max() * len(scores):.0f} of {len(scores)}"
            tracks = "" if np.isnan(si_sdr_db.max()) else f"{si_sdr_db.max():.1f} dB"
            print_row(name, system, f"{der.min():.1f}%", right_count, tracks)


def measure_voices(split):
    """Print the SI-SDR on simulated conversations, given voices from other speech, or turns."""
    voices = {
        name: unbraid.learn(speech[:ENROLLMENT_SAMPLE_COUNT], SAMPLE_RATE)
        for name, speech in load_speakers(split).items()
    }
    titles = (
        "All voices",
        "All voices, best quality",
        "One voice",
        "True turns",
        "True turns, muted",
    )
    scores = {title: [] for title in titles}
    for conversation in load_set("simulated", split):
        known = [voices[name] for name in conversation.turns]
        separate = partial(unbraid.separate, conversation.mixture, SAMPLE_RATE)
        recording = audio.Recording.from_array(conversation.mixture, SAMPLE_RATE)
        _, labelled = separate_recording(recording, SeparationOptions(labels=conversation.turns))
        results = (
            separate(known),
            separate(known, quality="best"),
            separate(known[:1])[:1],
            audio.join(labelled)[:, 0],
            mute_outside_turns(conversation, conversation.turns),
        )
        for row, tracks in zip(scores.values(), results, strict=True):
            row.append(np.mean(list(map(score_track, tracks, conversation.tracks))))
    print_header("Given", "SI-SDR")
    for title, row in scores.items():
        print_row(title, f"{np.mean(row):.1f} dB")


def measure_speed(split):
    """Print multiples of real time on every core, with senko in its faster setting."""
    print_header("Recording", "senko, turns", "unbraid, turns", "unbraid, turns and tracks")
    conversations = {
        "A call": next(load_set("calls", split)),
        "2 min, 3 speakers": simulate_conversation(load_speakers(split), 3, 0),
        "10 min, 5 speakers": simulate_conversation(load_speakers(split), 5, 0, duration_s=600),
    }
    for title, conversation in conversations.items():
        arguments = conversation.mixture, conversation.sample_rate
        times_s = [
            min(run_senko(conversation, accurate=False)["elapsed_s"] for _ in range(4))
            if SENKO_PYTHON
            else np.nan,
            measure_best_time(partial(unbraid.diarize_audio, *arguments)),
            measure_best_time(partial(unbraid.separate, *arguments)),
        ]
        duration_s = len(conversation.mixture) / conversation.sample_rate
        print_row(title, *(f"{duration_s / time_s:.0f}x" for time_s in times_s))


def measure_length(split):
    """Print the time and memory of the whole command, on conversations of five speakers."""
    print_header("Length", "Time", "Peak memory", "Speakers found", "DER")
    speeches = dict(list(load_speakers(split).items())[:5])
    for part_count in 1, 10, 100:
        with tempfile.TemporaryDirectory() as directory:
            path, turns = Path(directory, "long.flac"), {name: [] for name in speeches}
            with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
                for index in range(part_count):
                    part = simulate_conversation(speeches, 5, 2 * index, duration_s=360)
                    file.write(part.mixture.clip(-1, 1))
                    for name, spans in part.turns.items():
                        turns[name] += np.add(spans, 360 * index).tolist()
            time_s, memory_mb = measure_command("separate", path, "-o", directory)
            found = read_labels(Path(directory, "turns.rttm"), path.stem)
        der = compute_diarization_errors(found, turns).der
        cells = f"{time_s:.1f} s", f"{memory_mb:.0f} MB", len(found), f"{der:.1%}"
        print_row(f"{6 * part_count} min", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    globals()[f"measure_{sys.argv[1]}"](sys.argv[2] if sys.argv[2:] else "test")
