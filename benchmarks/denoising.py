"""Denoising with no enrolment, beside DeepFilterNet3.

python benchmarks/denoising.py PART [dev|test]

The parts: quality, clean, wideband, speed, words.
"""

import sys
import time
from functools import partial

import numpy as np
from common import SAMPLE_RATE, load_speakers, print_header, print_row
from deepfilternet import run_deepfilternet
from noisy_sets import (
    build_noisy_sets,
    load_multilingual_speech,
    load_other_corpora,
    load_reverberant_speech,
)
from scenes import get_source_speech, normalize_power
from scipy.signal import butter, sosfiltfilt
from threadpoolctl import threadpool_limits

import unbraid
from unbraid import audio
from unbraid.metrics import pesq, si_sdr, stoi

METHODS = {
    "Input": lambda mixture, sample_rate, sample: mixture,
    "DeepFilterNet3": lambda mixture, sample_rate, _: run_deepfilternet(mixture, sample_rate)[0],
    "denoise": lambda mixture, sample_rate, _: unbraid.denoise(mixture, sample_rate),
    "denoise --noise": lambda mixture, sample_rate, sample: unbraid.denoise(
        mixture, sample_rate, noise=sample
    ),
}


def format_scores(method, examples):
    scores = []
    for speech, noise, sample in examples:
        output = method(speech + noise, SAMPLE_RATE, sample)
        scores.append(
            [
                si_sdr(output, speech),
                pesq(output, speech, SAMPLE_RATE),
                stoi(output, speech, SAMPLE_RATE),
            ]
        )
    return "{:.1f} / {:.2f} / {:.3f}".format(*np.mean(scores, axis=0))


def measure_quality(split):
    print_header("SI-SDR / PESQ / STOI", "Clips", *METHODS)
    for name, examples in build_noisy_sets(split).items():
        print_row(name, len(examples), *(format_scores(m, examples) for m in METHODS.values()))


def measure_clean(split):
    sets = {
        "LibriSpeech": [get_source_speech(split, speaker) for speaker in load_speakers(split)],
        "LibriSpeech in rooms": load_reverberant_speech(split),
        "Common Voice": load_multilingual_speech(split)[:8],
        **(load_other_corpora() if split == "test" else {}),
    }
    print_header("Clean input", "Mean SI-SDR", "Lowest")
    for name, clips in sets.items():
        scores = [si_sdr(unbraid.denoise(clip, SAMPLE_RATE), clip) for clip in clips]
        print_row(name, f"{np.mean(scores):.1f}", f"{np.min(scores):.1f}")


def measure_wideband(split, sample_rate=48_000):
    """Score 48 kHz speech in white noise at 20 dB, over the whole band and above 8 kHz."""
    high_pass = partial(sosfiltfilt, butter(8, 8000, "highpass", fs=sample_rate, output="sos"))
    clips = [0.05 * normalize_power(clip) for clip in load_multilingual_speech(split, sample_rate)]
    clips = sorted(clips, key=lambda clip: -high_pass(clip).std())[:8]
    print_header("Method", "SI-SDR", "SI-SDR above 8 kHz")
    for name, method in list(METHODS.items())[:3]:
        rng, scores = np.random.default_rng(0), []
        for clip in clips:
            output = method(clip + rng.normal(0, 0.005, len(clip)), sample_rate, None)
            scores.append([si_sdr(output, clip), si_sdr(high_pass(output), high_pass(clip))])
        print_row(name, *(f"{mean:.1f}" for mean in np.mean(scores, axis=0)))


def measure_speed(split):
    """Print multiples of real time by CPU time on one thread, the best of three runs."""
    examples = build_noisy_sets(split)["Everyday noises, 5 dB"][:8]
    mixture = audio.join(speech + noise for speech, noise, _ in examples)

    def time_unbraid(samples, sample_rate):
        start_s = time.process_time()
        unbraid.denoise(samples, sample_rate)
        return time.process_time() - start_s

    print_header("Sample rate", "Duration, s", "DeepFilterNet3", "denoise", "Ratio")
    for sample_rate, duration_s in (16_000, 8), (16_000, 64), (48_000, 64):
        samples = audio.resample(mixture[: duration_s * SAMPLE_RATE], SAMPLE_RATE, sample_rate)
        with threadpool_limits(1):
            runs = [
                (run_deepfilternet(samples, sample_rate)[1], time_unbraid(samples, sample_rate))
                for _ in range(3)
            ]
        peer, own = duration_s / np.min(runs, axis=0)
        print_row(sample_rate, duration_s, f"{peer:.1f}", f"{own:.0f}", f"{own / peer:.1f}")


def measure_words(split):
    """Print Whisper's word error rate against its transcript of the clean speech."""
    import jiwer
    from codec_metrics import transcribe_clip

    codec = unbraid.Codec.load()

    def round_trip(clip):
        return codec.decode(codec.encode(clip, SAMPLE_RATE))

    sets = build_noisy_sets(split)
    names = [name for name in sets if name.startswith(("Kitchen", "Everyday noises, 5"))]
    examples = [example for name in names for example in sets[name][::2]]
    references = [transcribe_clip(speech) for speech, _, _ in examples]
    print_header("Method", "WER, %", "Through tokens")
    for name, method in list(METHODS.items())[:3]:
        outputs = [method(speech + noise, SAMPLE_RATE, None) for speech, noise, _ in examples]
        rates = (
            jiwer.wer(references, [transcribe_clip(clip) for clip in clips])
            for clips in (outputs, map(round_trip, outputs))
        )
        print_row(name, *(f"{100 * rate:.1f}" for rate in rates))


if __name__ == "__main__":
    globals()[f"measure_{sys.argv[1]}"](*sys.argv[2:] or ["test"])
