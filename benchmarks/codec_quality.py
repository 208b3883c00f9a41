"""Quality of the codec: python benchmarks/codec_quality.py rates|gains|conditions|dynamics

`rates` also draws the figures in docs/images.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from codec_metrics import ALL_METRICS, BASIC_METRICS, format_scores
from codec_peers import MIMI_BITS_PER_CODEBOOK, decode_with_mimi, encode_with_mimi, run_opus
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers, print_header, print_row
from matplotlib.figure import Figure

from unbraid import Codec, Tokens, audio
from unbraid.codec.loudness import estimate_normalization
from unbraid.metrics.fidelity import estimate_f0

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
load_codec = cache(Codec.load)


def load_test_clips(duration_s=20):
    return [speech[: duration_s * SAMPLE_RATE] for speech in load_speakers("test").values()]


def run_unbraid(clips, codec=None, sample_rate=SAMPLE_RATE, **options):
    """Return round trips through .sec files, and the files' bit rate."""
    codec = codec or load_codec()
    files = [codec.encode(clip, sample_rate, **options).to_bytes() for clip in clips]
    decoded = [codec.decode(Tokens.from_bytes(file, codec.model)) for file in files]
    return decoded, 8 * sum(map(len, files)) * sample_rate / sum(map(len, clips))


def run_mimi(clips, sample_rate=SAMPLE_RATE):
    return [
        decode_with_mimi(encode_with_mimi(clip, sample_rate, 8), sample_rate, len(clip))
        for clip in clips
    ]


def measure_bitrates():
    originals = load_test_clips()
    codes = [encode_with_mimi(clip, SAMPLE_RATE, 16) for clip in originals]

    def iter_systems():
        for bitrate in (550, 800, 1100, 2200):
            yield "SECodec", *run_unbraid(originals, bitrate=bitrate)
        for codebook_count in (4, 8, 16):
            decoded = [
                decode_with_mimi(c[:, :codebook_count], SAMPLE_RATE, len(originals[0]))
                for c in codes
            ]
            yield "Mimi", decoded, codebook_count * MIMI_BITS_PER_CODEBOOK
        decoded, bits = zip(*(run_opus(clip, SAMPLE_RATE, 6000) for clip in originals), strict=True)
        yield "Opus", decoded, sum(bits) * SAMPLE_RATE / sum(map(len, originals))

    print_header("Codec", "bit/s", *ALL_METRICS)
    curves, examples = {}, {"Original": originals[0]}
    for name, decoded, bitrate in iter_systems():
        scores = format_scores(decoded, originals, ALL_METRICS)
        print_row(name, f"{bitrate:.0f}", *scores)
        curves.setdefault(name, []).append([bitrate, *map(float, scores[:3])])
        if abs(bitrate - 1100) < 50:
            examples[f"{name}, 1,100 bit/s"] = decoded[0]
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    draw_curves(curves).savefig(IMAGE_DIRECTORY / "codec-rates.png", dpi=90)
    draw_examples(examples).savefig(IMAGE_DIRECTORY / "codec-spectrograms.jpg", dpi=90)


def draw_curves(curves):
    figure = Figure((10, 3.2), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 3), 1):
        for name, points in curves.items():
            axes.plot(*np.array(points)[:, [0, column]].T, "o-", label=name)
        axes.set(xscale="log", xlabel="bit/s", title=[*ALL_METRICS][column - 1])
        axes.set_xticks(ticks := [550, 1100, 2200, 6000], map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    axes.legend()
    return figure


def draw_examples(examples, duration_s=5):
    figure = Figure((10, 7), layout="constrained")
    *spectrogram_axes, f0_axes = figure.subplots(len(examples) + 1, sharex=True)
    for axes, (name, clip) in zip(spectrogram_axes, examples.items(), strict=True):
        axes.specgram(
            clip[: duration_s * SAMPLE_RATE],
            NFFT=512,
            Fs=SAMPLE_RATE,
            noverlap=448,
            vmin=-110,
            vmax=-40,
        )
        axes.set(title=name, ylabel="Hz")
        f0 = estimate_f0(clip)[: 50 * duration_s]
        f0_axes.plot(np.arange(len(f0)) / 50, f0, label=name)
    f0_axes.set(title="F0", xlabel="s", ylabel="Hz")
    f0_axes.legend()
    return figure


def measure_ablations():
    """Enable one technique at a time."""
    originals = load_test_clips()
    print_header("System", "bit/s", *BASIC_METRICS)

    def print_scores(name, decoded, bitrate):
        print_row(name, f"{bitrate:.0f}", *format_scores(decoded, originals))

    normalized = [
        estimate_normalization([clip[None]], SAMPLE_RATE).apply(clip[None])[0] for clip in originals
    ]
    print_scores("Mimi, 8 codebooks, with our loudness normalisation", run_mimi(normalized), 1100)
    raw_bitrate = np.log2(load_codec().model.codeword_counts[:9]).sum() * load_codec().frame_rate
    decoded, _ = run_unbraid(originals, load_codec(beam=1), levels=9)
    print_scores(
        "Our codebooks, 9 levels, nearest codeword, no entropy coding", decoded, raw_bitrate
    )
    decoded, coded_bitrate = run_unbraid(originals, levels=9)
    print_scores("and beam search", decoded, raw_bitrate)
    print_scores("and entropy coding, header included", decoded, coded_bitrate)
    print_scores(
        "and levels that vary by frame, at that rate",
        *run_unbraid(originals, bitrate=coded_bitrate),
    )
    print_scores(
        "The default, in float32 throughout",
        *run_unbraid(originals, load_codec(precision="float32")),
    )
    print_scores(
        "The default, in bfloat16 throughout",
        *run_unbraid(originals, load_codec(precision="bfloat16")),
    )
    print_scores(
        "The default, without loudness normalisation", *run_unbraid(originals, normalise=False)
    )


def measure_conditions():
    """Score out-of-domain speech at 1,100 bit/s. The input is the reference."""

    def load_directory(name):
        chunks, rates = zip(*map(audio.read, audio.find_audio(DATA_DIRECTORY / name)), strict=True)
        return np.array_split(audio.join(chunks)[: 40 * rates[0]], 4), rates[0]

    def add_noise(clip, noise):
        return clip + noise * clip.std() / noise.std() / 10 ** (10 / 20)

    speech = load_test_clips(5)
    kitchen = audio.read(audio.find_audio(DATA_DIRECTORY / "noise/speech-commands")[0])[0]
    cases = {
        "Mandarin (AISHELL-1)": load_directory("other/aishell"),
        "22 kHz (LJ Speech)": load_directory("other/ljspeech"),
        "Kitchen noise at 10 dB": (
            [*map(add_noise, speech, kitchen[: 40 * SAMPLE_RATE].reshape(8, -1))],
            SAMPLE_RATE,
        ),
        "30 dB quieter": ([clip / 10**1.5 for clip in speech], SAMPLE_RATE),
        "20 dB louder, clipped": ([np.clip(10 * clip, -1, 1) for clip in speech], SAMPLE_RATE),
    }
    print_header("Speech", "SECodec PESQ", "STOI", "Mimi PESQ", "STOI")
    for name, (originals, sample_rate) in cases.items():
        references, *outputs = (
            [audio.resample(clip, sample_rate, SAMPLE_RATE) for clip in group]
            for group in (
                originals,
                run_unbraid(originals, sample_rate=sample_rate)[0],
                run_mimi(originals, sample_rate),
            )
        )
        print_row(
            name, *(score for decoded in outputs for score in format_scores(decoded, references))
        )


def measure_dynamics():
    """Score quiet speech beside a loud sound, with one gain for the file and with the default."""
    speech = [
        clip[: 6 * SAMPLE_RATE] / clip[: 6 * SAMPLE_RATE].std()
        for clip in load_speakers("dev").values()
    ]
    times_s = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 0.5, len(times_s))
    bump = (np.sin(2 * np.pi * 60 * times_s) + noise) * np.exp(-15 * times_s)
    near = [0.1 * clip[: 4 * SAMPLE_RATE] for clip in speech[1:] + speech[:1]]
    # Each case has the sound that precedes each clip, and the clip's level in dBFS.
    cases = {
        "Speech alone": ([np.zeros(0)] * len(speech), -20),
        "A full-scale bump, then speech at -45 dBFS": ([bump / abs(bump).max()] * len(speech), -45),
        "A click, then speech at -45 dBFS": (
            [np.r_[np.ones(8), np.zeros(3000)]] * len(speech),
            -45,
        ),
        "A second speaker 12 dB quieter": (near, -32),
        "A second speaker 25 dB quieter": (near, -45),
        "A fade of 40 dB": ([np.zeros(0)] * len(speech), np.linspace(-20, -60, 6 * SAMPLE_RATE)),
    }

    def round_trip_with_one_gain(clip):
        curve = estimate_normalization([clip[None]], SAMPLE_RATE, constant=True).curve
        gain = 10 ** (curve.gains_db[0] / 20)
        return run_unbraid([gain * clip], normalise=False)[0][0] / gain

    print_header("Recording", "One gain: PESQ", "STOI", "Default: PESQ", "STOI")
    for name, (prefixes, level_db) in cases.items():
        gain = 10 ** (level_db / 20)
        inputs = [np.r_[prefix, gain * clip] for prefix, clip in zip(prefixes, speech, strict=True)]
        scores = []
        for decoded in (map(round_trip_with_one_gain, inputs), run_unbraid(inputs)[0]):
            scores += format_scores([clip[-6 * SAMPLE_RATE :] / gain for clip in decoded], speech)
        print_row(name, *scores)


if __name__ == "__main__":
    benchmarks = {
        "rates": measure_bitrates,
        "gains": measure_ablations,
        "conditions": measure_conditions,
        "dynamics": measure_dynamics,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
