"""Diarize with senko, in an environment of its own (it requires Python 3.13 or older).

Each line of standard input is a JSON pair: the path of a 16 kHz WAV file, and senko's `accurate`
option. Each line of output holds both kinds of senko's segments, and the time that it took.
"""

import contextlib
import functools
import json
import sys
import time

import senko
import silero_vad

# The same voice activity model, since PyTorch no longer loads its TorchScript file.
silero_vad.load_silero_vad = functools.partial(silero_vad.load_silero_vad, onnx=True)
with contextlib.redirect_stdout(sys.stderr):
    diarizer = senko.Diarizer(device="cpu", warmup=True, quiet=True)
for line in sys.stdin:
    path, accurate = json.loads(line)
    start_time = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        result = diarizer.diarize(path, accurate=accurate) or {}
    reply = {"elapsed_s": time.perf_counter() - start_time}
    for kind in "raw_segments", "merged_segments":
        reply[kind] = [[s["speaker"], s["start"], s["end"]] for s in result.get(kind, [])]
    print(json.dumps(reply, default=float), flush=True)
