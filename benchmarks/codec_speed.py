"""Speed of the codec: python benchmarks/codec_speed.py peer|stock|stream|batch

Each precision that this processor supports natively gets a column or a row.
"""

import sys
import time
from functools import partial
from timeit import timeit

import numpy as np
import torch
from codec_peers import MIMI_SAMPLE_RATE, decode_with_mimi, encode_with_mimi
from common import SAMPLE_RATE, load_speakers, measure_best_time, print_header, print_row

from unbraid import Codec, Tokens, audio
from unbraid.devices import has_native_bfloat16

DURATIONS_S = (3, 10, 60)
PRECISIONS = ["auto", "float32"] if has_native_bfloat16(torch.device("cpu")) else ["float32"]


def load_speech(duration_s):
    return np.resize(audio.join(load_speakers("test").values()), duration_s * SAMPLE_RATE)


def format_times(functions, clip):
    """Return the best of three times of each of `functions` on `clip`, against the first's."""
    # The calls are interleaved, so that a change of the machine's load affects all of them.
    rounds = [[timeit(partial(run, clip), number=1) for run in functions] for _ in range(3)]
    baseline_s, *times_s = np.min(rounds, axis=0)
    return [f"{baseline_s:.2f} s", *(f"{s:.2f} s ({baseline_s / s:.1f}x)" for s in times_s)]


def compare_round_trips():
    """Time an array to .sec bytes and back, against transformers' array to codes and back."""

    def run_unbraid(codec, clip):
        data = codec.encode(clip, SAMPLE_RATE).to_bytes()
        codec.decode(Tokens.from_bytes(data, codec.model))

    def run_baseline(clip):
        decode_with_mimi(encode_with_mimi(clip, SAMPLE_RATE, 8), SAMPLE_RATE, len(clip))

    functions = [run_baseline, *(partial(run_unbraid, Codec.load(precision=p)) for p in PRECISIONS)]
    print_header("Audio", "transformers' Mimi", *(f"unbraid, {name}" for name in PRECISIONS))
    for duration_s in DURATIONS_S:
        print_row(f"{duration_s} s", *format_times(functions, load_speech(duration_s)))


def compare_stock_mimi():
    """Time the encoding of 8 levels with default settings, and count the codes that are equal."""
    codec, codes = Codec.load("kyutai/mimi"), {}

    def run_baseline(clip):
        codes["expected"] = encode_with_mimi(clip, MIMI_SAMPLE_RATE, 8)[0].numpy()

    def run_unbraid(clip):
        codes["actual"] = codec.encode(clip, MIMI_SAMPLE_RATE).codes

    print_header("Audio", "transformers' Mimi", "unbraid", "Equal codes")
    for duration_s in DURATIONS_S:
        clip = audio.resample(load_speech(duration_s), SAMPLE_RATE, MIMI_SAMPLE_RATE)
        times = format_times([run_baseline, run_unbraid], clip)
        is_equal = codes["actual"] == codes["expected"]
        print_row(f"{duration_s} s", *times, f"{is_equal.sum():,} of {is_equal.size:,}")


def measure_streaming():
    """Encode and decode each 80 ms on one thread, until well after the attention window is full."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    print_header("Precision", "Median step", "99th percentile")
    for precision in PRECISIONS:
        codec = Codec.load(precision=precision)
        encoder, decoder = codec.encoder(), codec.decoder()
        speech, times_ms = audio.resample(load_speech(16), SAMPLE_RATE, codec.rate), []
        for chunk in speech.reshape(-1, codec.backbone.hop):
            start = time.perf_counter()
            decoder.push(encoder.push(chunk))
            times_ms.append(1000 * (time.perf_counter() - start))
        print_row(precision, *(f"{ms:.0f} ms" for ms in np.percentile(times_ms[1:], [50, 99])))
    torch.set_num_threads(thread_count)


def measure_batching():
    """Time encoding alone, in multiples of real time."""
    print_header("Precision", "32 s at once", "32 clips of 1 s, batched", "The same, one by one")
    speech = load_speech(32)
    clips = list(speech.reshape(32, -1))
    for precision in PRECISIONS:
        codec = Codec.load(precision=precision)
        calls = (
            partial(codec.encode, speech, SAMPLE_RATE),
            partial(codec.encode_batch, clips, SAMPLE_RATE),
            lambda codec=codec: [codec.encode(clip, SAMPLE_RATE) for clip in clips],
        )
        print_row(precision, *(f"{32 / measure_best_time(call):.0f}x" for call in calls))


if __name__ == "__main__":
    benchmarks = {
        "peer": compare_round_trips,
        "stock": compare_stock_mimi,
        "stream": measure_streaming,
        "batch": measure_batching,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
