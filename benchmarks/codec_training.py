"""Codec training: python benchmarks/codec_training.py PART [MODEL_DIRECTORY...]

quality: score models on the test speakers ("default" names the default model)
dev: the same on the development speakers
distance: log-spectral distance on the test speakers
curve: draw a run's validation scores in docs/images
profile: the time of each part of a step of the `tiny` preset
base: seconds and memory for a step of the `base` preset
"""

import json
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from codec_metrics import ALL_METRICS, BASIC_METRICS, format_scores
from codec_quality import IMAGE_DIRECTORY, load_codec, run_unbraid
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers, print_header, print_row
from matplotlib.figure import Figure

from unbraid.codec import gan
from unbraid.codec.gan import task
from unbraid.codec.gan.spectra import Signal, compute_log_spectral_distance_db
from unbraid.corpus import read_corpus

METRICS = {name: ALL_METRICS[name] for name in ("PESQ", "STOI", "ViSQOL", "WER, %")}


def measure_quality(*directories, split="test"):
    originals = [speech[: 20 * SAMPLE_RATE] for speech in load_speakers(split).values()]
    print_header("Model", "bit/s", *METRICS)
    for directory in directories:
        codec = load_codec(None if directory == "default" else directory)
        for bitrate in [1100] if codec.model.config.backbone == "mimi" else [1100, 3000]:
            decoded, file_bitrate = run_unbraid(originals, codec, bitrate=bitrate)
            print_row(directory, f"{file_bitrate:.0f}", *format_scores(decoded, originals, METRICS))


def measure_distance(*directories):
    originals = [speech[: 5 * SAMPLE_RATE] for speech in load_speakers("test").values()]
    print_header("Model", "bit/s", "Log-spectral distance, dB", *BASIC_METRICS)
    for directory in directories:
        decoded, bitrate = run_unbraid(originals, load_codec(directory))
        signals = (Signal(torch.from_numpy(np.stack(clips))) for clips in (decoded, originals))
        distance_db = compute_log_spectral_distance_db(*signals)
        print_row(
            directory, f"{bitrate:.0f}", f"{distance_db:.1f}", *format_scores(decoded, originals)
        )


def plot_validation_scores(directory):
    rows = json.loads(Path(directory, "scores.json").read_text())
    settings = load_codec(directory).model.config.training
    titles = {
        "spectra": "Spectral loss",
        "lsd_db": "Log-spectral distance, dB",
        "snr_db": "SNR, dB",
    }
    figure = Figure((10, 3), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-")
        for part, style in {"codebooks": "--", "discriminators": ":"}.items():
            axes.axvline(settings[part]["start_step"], c="grey", ls=style, label=f"{part} start")
        axes.set(xlabel="step", title=title)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(IMAGE_DIRECTORY / "codec-training.png", dpi=90)


def time_steps(settings, steps):
    """Return the mean processor seconds of each part of a step, over a range of `steps`."""
    parts = {
        "Reading and cropping audio": (task.CodecTask, "build_batch"),
        "Encoder": (task.TrainableBackbone, "encode"),
        "Quantiser": (task.EmaResidualVectorQuantizer, "forward"),
        "Decoder": (task.TrainableBackbone, "decode"),
        "Spectra and their loss": (task, "compute_spectral_loss"),
        "Discriminators": (task.DiscriminatorEnsemble, "forward"),
        "Gradients": (torch.Tensor, "backward"),
        "Muon": (torch.optim.Muon, "step"),
        "Adam": (torch.optim.Adam, "step"),
    }
    times_s, totals = Counter(), []

    def wrap_with_timer(name, function):
        def run(*arguments, **options):
            start = time.thread_time()
            result = function(*arguments, **options)
            times_s[name] += time.thread_time() - start
            return result

        return run

    def record_times(self, step, _):  # called once a step
        totals.append(Counter(times_s, Step=time.process_time()))
        if step == steps[-1]:
            raise KeyboardInterrupt
        return 1.0

    torch.set_num_threads(1)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.enter_context(
            patch.object(task.CodecTask, "compute_learning_rate_factor", record_times)
        )
        for name, (owner, method) in parts.items():
            stack.enter_context(
                patch.object(owner, method, wrap_with_timer(name, getattr(owner, method)))
            )
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        gan.train_codec(
            read_corpus(DATA_DIRECTORY / "librispeech/train"), settings, directory, device="cpu"
        )
    elapsed_s = totals[-1] - totals[steps[0] - 1]
    return {name: elapsed_s[name] / len(steps) for name in [*parts, "Step"]}


def print_profiles(columns):
    print_header("Part", *columns)
    for name in next(iter(columns.values())):
        cells = (f"{1000 * s[name]:,.0f} ms ({s[name] / s['Step']:.0%})" for s in columns.values())
        print_row(name, *cells)


def profile_tiny():
    """Profile steps 17 to 32; in earlier ones every crop reads a new segment."""
    columns = {}
    for title, start in {"Before the discriminators start": 99, "After": 16}.items():
        overrides = {"codebooks": {"start_step": 0}, "discriminators": {"start_step": start}}
        columns[title] = time_steps(gan.preset("tiny", **overrides), range(17, 33))
    print_profiles(columns)


def profile_base():
    """Profile `base`, with its codebooks fitted on few frames, since that is not timed."""
    codebooks = {
        "start_step": 0,
        "start": "k-means",
        "frames": 2000,
        "nodes": 2000,
        "lloyd_steps": 1,
    }
    settings = gan.preset("base", batch=2, codebooks=codebooks)
    print_profiles({"base, with 2 crops": time_steps(settings, range(1, 3))})
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    benchmarks = {
        "quality": measure_quality,
        "dev": partial(measure_quality, split="dev"),
        "distance": measure_distance,
        "curve": plot_validation_scores,
        "profile": profile_tiny,
        "base": profile_base,
    }
    benchmarks[sys.argv[1]](*sys.argv[2:])
