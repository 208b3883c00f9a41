"""Word errors by speaker on the calls: python benchmarks/transcripts.py [dev|test] [WHISPER]

The baselines' transcripts are cached, so a rerun decodes little but unbraid's own tracks.
"""

import itertools
import re
import sys
import time
import warnings
from functools import cache

import jiwer
import numpy as np
from common import DATA_DIRECTORY, print_header, print_row
from conversation_sets import load_recorded
from whisper_runs import (
    load_recognizer,
    run_faster_whisper,
    transcribe_turns,
    transcribe_turns_cached,
)

from unbraid import audio
from unbraid.diarization.turns import build_turns
from unbraid.separation.options import SeparationOptions
from unbraid.separation.selection import separate_recording
from unbraid.transcription.checkpoints import DEFAULT_WHISPER

REFERENCE_WHISPER = "openai/whisper-small"


@cache
def load_normalizer():
    import transformers

    return transformers.WhisperTokenizer.from_pretrained(REFERENCE_WHISPER).normalize


def normalize_text(text):
    """Apply Whisper's English normalizer, then split numbers into digits; "all right" is a word."""
    text = load_normalizer()(re.sub(r"(?i)all right", "alright", text))
    text = re.sub(r"\bone\b", "1", text).replace(".00", "")
    return " ".join(re.sub(r"\d", r" \g<0> ", text).split())


def assign_words(segments, names, turns):
    """Return the text of each of `names`, giving each word to the turn that it overlaps most."""
    texts = dict.fromkeys(names, "")
    for word in (word for segment in segments for word in segment.words):
        overlaps_s = [min(turn.end, word.end) - max(turn.start, word.start) for turn in turns]
        texts[turns[np.argmax(overlaps_s)].speaker] += word.word
    return list(texts.values())


def read_reference(call, split):
    """Return each caller's words, in the order of the channels."""
    lines = (
        (DATA_DIRECTORY / f"conversations/calls/{split}/{call.name}.stm").read_text().splitlines()
    )
    rows = [line.split(maxsplit=5) for line in lines]
    return [" ".join(row[5] for row in rows if row[2] == name) for name in call.turns]


def count_word_errors(texts, references):
    """Return the errors under the best pairing (cpWER), and the number of reference words."""
    texts, references = ([*map(normalize_text, group)] for group in (texts, references))
    padded = references + [""] * (len(texts) - len(references))
    results = (
        jiwer.process_words(padded, list(order))
        for order in itertools.permutations(texts + [""] * (len(references) - len(texts)))
    )
    error_count = min(r.substitutions + r.deletions + r.insertions for r in results)
    return error_count, len(" ".join(references).split())


def transcribe_call(call, whisper):
    """Return each system's texts for `call`, and unbraid's CPU time in Whisper."""
    sample_rate = call.sample_rate
    recording = audio.Recording.from_array(call.mixture, sample_rate)
    analysis, blocks = separate_recording(recording, SeparationOptions())
    names, turns, stems = analysis.stem_names, analysis.turns, audio.join(blocks)[:, 0]
    load_recognizer(whisper)
    start_time = time.process_time()
    texts = {"unbraid": transcribe_turns(whisper, stems, sample_rate, names, turns)}
    cpu_time_s = time.process_time() - start_time
    if whisper != REFERENCE_WHISPER:
        return texts, cpu_time_s
    segments = run_faster_whisper(whisper, call.mixture, sample_rate, word_timestamps=True)
    channels = [
        run_faster_whisper(whisper, track, sample_rate, word_timestamps=False)
        for track in call.tracks
    ]
    return texts | {
        "The mixture, cut by the same turns": transcribe_turns_cached(
            whisper, [call.mixture] * len(names), sample_rate, names, turns
        ),
        "The whole mixture, words assigned by the same turns": assign_words(segments, names, turns),
        "Own channels, with faster-whisper's VAD": [
            "".join(segment.text for segment in channel) for channel in channels
        ],
        "Own channels, cut by the true turns": transcribe_turns_cached(
            whisper, call.tracks, sample_rate, tuple(call.turns), build_turns(call.turns)
        ),
    }, cpu_time_s


def measure_words(split, whisper=DEFAULT_WHISPER):
    """Print the cpWER of all calls' words. Another model than the reference is measured alone."""
    counts, cpu_time_s, duration_s = {}, 0, 0
    for call in load_recorded("calls", split):
        texts_by_system, call_time_s = transcribe_call(call, whisper)
        cpu_time_s += call_time_s
        duration_s += len(call.mixture) / call.sample_rate
        for system, texts in texts_by_system.items():
            errors = count_word_errors(texts, read_reference(call, split))
            counts[system] = np.add(counts.get(system, 0), errors)
    print_header(f"Audio given to {whisper}", "Word errors")
    for system, (error_count, word_count) in counts.items():
        print_row(system, f"{error_count / word_count:.1%} ({error_count} of {word_count})")
    print(f"\nunbraid transcribes at {duration_s / cpu_time_s:.1f}x real time for each core.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    measure_words(*sys.argv[1:] or ["test"])
