"""Intonation, pauses and consistency of `speak`: python benchmarks/speak_prosody.py [SPLIT]

F0 is measured by Praat, which needs `pip install praat-parselmouth`.
"""

import sys

import numpy as np
import parselmouth
from common import print_header, print_row
from speak_trials import load_trials

from unbraid import Speaker
from unbraid.lm.phonemes import PAUSE
from unbraid.lm.text_normalization import phonemize_text

SENTENCES = "The train is late", "She lives in London"
COMMA_SENTENCE = "If you are ready{} we are leaving."
PARAGRAPH = [
    "The storm arrived at noon.",
    "Nobody in the harbour had expected it to last until the following morning.",
    "We waited.",
    "By dawn the boats were safely home again.",
]


def measure_semitones(speech, sample_rate):
    """Return the F0 of the voiced 10 ms frames, in semitones above 1 Hz."""
    pitch = parselmouth.Sound(speech.astype(float), sample_rate).to_pitch(0.01, 60, 500)
    f0_hz = pitch.selected_array["frequency"]
    return 12 * np.log2(f0_hz[f0_hz > 0])


def measure_final_rise(speech, sample_rate):
    """Return the semitones by which the last 150 ms of voicing lie above the median."""
    semitones = measure_semitones(speech, sample_rate)
    return np.median(semitones[-15:]) - np.median(semitones)


def find_active_frames(speech, sample_rate):
    """Return the indices of the 10 ms frames that are within 20 dB of the RMS level."""
    return np.flatnonzero(speech.reshape(-1, sample_rate // 100).std(1) > 0.1 * speech.std())


def measure_longest_pause_ms(speech, sample_rate):
    return 10 * (np.diff(find_active_frames(speech, sample_rate)).max() - 1)


def measure_paragraph_ranges(speaker, prompt):
    """Return the range over the sentences of median F0 in semitones, and of the speaking rate."""
    clips = [speaker.speak(sentence, prompt) for sentence in PARAGRAPH]
    medians = [np.median(measure_semitones(clip, speaker.rate)) for clip in clips]
    durations_s = [np.ptp(find_active_frames(clip, speaker.rate)) / 100 for clip in clips]
    phoneme_counts = [(phonemize_text(sentence)[:, 0] != PAUSE).sum() for sentence in PARAGRAPH]
    rates = np.divide(phoneme_counts, durations_s)
    return np.ptp(medians), rates.min(), rates.max()


def print_summary(name, values):
    print_row(name, *(f"{value:.1f}" for value in np.quantile(values, [0.5, 0, 1])))


def main(split="test"):
    speaker = Speaker.load()
    prompts = [speaker.prompt_file(u.path, u.text) for u, _, _ in load_trials(split, 1)]
    print_header("Measure", "Median", "Minimum", "Maximum")
    for mark in ".?":
        clips = [speaker.speak(text + mark, prompt) for prompt in prompts for text in SENTENCES]
        rises = np.array([measure_final_rise(clip, speaker.rate) for clip in clips])
        count = f"{(rises > 2).sum()} of {len(rises)} over 2"
        print_summary(f"Final F0 with '{mark}', semitones ({count})", rises)
    for mark in "", ",":
        clips = [speaker.speak(COMMA_SENTENCE.format(mark), prompt) for prompt in prompts]
        pauses_ms = [measure_longest_pause_ms(clip, speaker.rate) for clip in clips]
        print_summary(f"Longest pause with '{mark}', ms", pauses_ms)
    names = "F0 range, semitones", "slowest, phonemes/s", "fastest, phonemes/s"
    ranges = np.transpose([measure_paragraph_ranges(speaker, prompt) for prompt in prompts])
    for name, values in zip(names, ranges, strict=True):
        print_summary(f"A paragraph's sentences: {name}", values)


if __name__ == "__main__":
    main(*sys.argv[1:])
