"""Two-microphone separation and live enhancement, beside pyroomacoustics' FastMNMF2.

python benchmarks/stereo.py quality | count | panned | conversation | live | speed | length
"""

import itertools
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
from common import (
    DATA_DIRECTORY,
    SAMPLE_RATE,
    measure_best_time,
    measure_command,
    print_header,
    print_row,
)
from stereo_rooms import (
    STANDARD_ROOMS,
    draw_excerpts,
    draw_noisy_scene,
    draw_random_room,
    load_noise_clips,
)
from threadpoolctl import threadpool_limits

from unbraid import audio, metrics
from unbraid.separation.stereo import LiveEnhancer, locate, separate_stereo
from unbraid.separation.stereo.panning import Panning

PEER_START_COUNT = 3


def separate_with_unbraid(mixture, speaker_count, spacing_m=None, preset="default"):
    recording = audio.Recording.from_array(mixture, SAMPLE_RATE)
    scene = locate(recording, sources=speaker_count, spacing_m=spacing_m, preset=preset)
    return audio.join(separate_stereo(recording, scene, preset=preset))[:, 0]


def separate_with_fastmnmf2(
    mixture, speaker_count, seed=0, n_fft=6144, stages=((2, 40), (8, 50)), dtype=np.complex128
):
    """Run FastMNMF2 for each (basis count, iteration count) of `stages`.

    The defaults scored best on the development speakers. A first stage with two bases is the
    paper's gradual initialization; without it, frequency bands are often permuted between sources.
    """
    stft = audio.Stft.hann(n_fft, n_fft // 4)
    np.random.seed(seed)  # noqa: NPY002 (the peer draws from the global generator)
    spectra = np.ascontiguousarray(stft.transform(mixture).T, dtype).swapaxes(0, 1)
    diagonalizer = np.tile(np.eye(2, dtype=dtype), (stft.bin_count, 1, 1))  # updated in place
    for basis_count, iteration_count in stages:
        images = pra.bss.fastmnmf2(
            spectra, speaker_count, iteration_count, basis_count, W0=diagonalizer
        )
    return stft.inverse(images.transpose(2, 0, 1), mixture.shape[1])


def compute_mean_sdr(estimates, images):
    return np.mean(
        [speaker.values["sdr"] for speaker in metrics.score(estimates, images[:, 0], SAMPLE_RATE)]
    )


def format_decibels(scores):
    return ["" if np.isnan(score) else f"{score:z.1f}" for score in scores]


def iter_room_images(rooms, rng):
    for room in rooms:
        yield (
            room,
            room.simulate_normalized_images(draw_excerpts(rng, "test", len(room.angles_deg))),
        )


def print_quality():
    """Print the SDR table. The published preset is omitted under 20 cm, where its peaks merge."""

    def evaluate_scene(name, images, spacing_m):
        mixture, speaker_count = images.sum(axis=0), len(images)
        evaluate = partial(compute_mean_sdr, images=images)
        peer_scores = [
            evaluate(separate_with_fastmnmf2(mixture, speaker_count, seed))
            for seed in range(PEER_START_COUNT)
        ]
        separate = partial(separate_with_unbraid, mixture, speaker_count)
        scores = [
            evaluate([mixture[0]] * speaker_count),
            np.mean(peer_scores),
            max(peer_scores),
            evaluate(separate(spacing_m, "published")) if spacing_m >= 0.2 else np.nan,
            evaluate(separate()),
        ]
        print_row(name, *format_decibels(scores))
        return scores

    print_header("Scene", "Mixture", "FastMNMF2, mean", "FastMNMF2, best", "published", "default")
    sisec = [
        audio.read(path)[0] for path in sorted((DATA_DIRECTORY / "stereo").glob("*_sim_*.wav"))
    ]
    evaluate_scene("SiSEC live recording", np.array(sisec), 1.0)
    rng = np.random.default_rng(0)
    random_rooms = [
        draw_random_room(rng, n, spacing) for spacing in (0.08, 0.15, 0.3, 0.7) for n in (2, 3, 4)
    ]
    for name, rooms in [("standard rooms", STANDARD_ROOMS), ("random rooms", random_rooms)]:
        scores = [
            evaluate_scene(room, images, room.spacing_m)
            for room, images in iter_room_images(rooms, rng)
        ]
        print_row(f"**Mean, {name}**", *format_decibels(np.mean(scores, axis=0)))


def print_count_accuracy():
    rng = np.random.default_rng(1)
    groups = {"standard, 20 cm and more": STANDARD_ROOMS[:4] * 3} | {
        f"random, {n} speaker(s)": [
            draw_random_room(rng, n, m) for m in [0.2, 0.25, 0.4, 0.7, 1] * 4
        ]
        for n in (1, 2, 3, 4)
    }
    print_header("Rooms", "Correct count", "Worst direction error when correct")
    for name, rooms in groups.items():
        errors = []
        for room, images in iter_room_images(rooms, rng):
            delays = locate(audio.Recording.from_array(images.sum(axis=0), SAMPLE_RATE)).delays_s
            if len(delays) == len(images):
                pair = np.array([delays, np.sort(room.compute_delays_s())]) * 343 / room.spacing_m
                errors.append(np.ptp(np.degrees(np.arcsin(pair.clip(-1, 1))), axis=0).max())
        print_row(name, f"{len(errors)} of {len(rooms)}", f"{max(errors):.1f}°")


def print_panned_quality():
    """Evaluate ten scenes of each kind that has no delays between the channels."""

    def simulate_mixer(speaker_count):
        speech = draw_excerpts(rng, "test", speaker_count)
        offsets = np.sort(rng.uniform(0, 2 - 0.4 * (speaker_count - 1), speaker_count))
        gains = Panning(offsets + 0.4 * np.arange(speaker_count) - 1, is_exact=True).gains
        return gains[..., None] * (0.05 * speech / speech.std(axis=1, keepdims=True))[:, None]

    def simulate_xy_pair(speaker_count):
        room = replace(draw_random_room(rng, speaker_count, 0), is_xy_pair=True)
        return room.simulate_normalized_images(draw_excerpts(rng, "test", speaker_count))

    rng = np.random.default_rng(4)
    print_header("Scene", "Correct count", "SDR with the count given")
    simulators = {"mixer": simulate_mixer, "XY pair": simulate_xy_pair}
    for name, speaker_count in itertools.product(simulators, (2, 3)):
        scenes = [simulators[name](speaker_count) for _ in range(10)]
        estimates = [
            locate(audio.Recording.from_array(images.sum(axis=0), SAMPLE_RATE)) for images in scenes
        ]
        correct_count = sum(len(scene.delays_s) == speaker_count for scene in estimates)
        score = np.mean(
            [
                compute_mean_sdr(separate_with_unbraid(images.sum(axis=0), speaker_count), images)
                for images in scenes
            ]
        )
        print_row(f"{name}, {speaker_count} speakers", f"{correct_count} of 10", f"{score:.1f}")


def print_conversation_quality():
    """Evaluate 48 s of turns by three speakers, one of whom has only 5 s. They may move twice."""
    rng = np.random.default_rng(2)
    times = np.arange(48 * SAMPLE_RATE) / SAMPLE_RATE
    is_speaking = np.array([times % 22 < 12, (times + 12) % 24 < 15, abs(times - 37) < 2.5])
    print_header("Spacing", "Speakers move by up to", "SDR")
    for spacing_m in (0.2, 1.0):
        room = replace(draw_random_room(rng, 3, spacing_m), rt60_s=0.25)
        speech = draw_excerpts(rng, "test", 3, 48)
        speech *= is_speaking / speech.std(axis=1, keepdims=True)
        for shift_deg in (0, 2):
            images = 0
            for part in (times < 13, (times >= 13) & (times < 33), times >= 33):
                angles = room.angles_deg + shift_deg * rng.uniform(-1, 1, 3)
                images += replace(room, angles_deg=angles).simulate_images(speech * part)
            score = compute_mean_sdr(separate_with_unbraid(images.sum(axis=0), 3), images)
            print_row(f"{spacing_m} m", f"{shift_deg}°", f"{score:.1f}")


def print_live_quality():
    rng = np.random.default_rng(3)
    scenes = [
        draw_noisy_scene(rng, "test", spacing_m, load_noise_clips(noise), sources, snr_db)
        for noise in ("speech-commands", "esc10/rain", "esc10/helicopter")
        for spacing_m, sources, snr_db in [(0.1, 1, 0), (0.2, 4, 0), (0.2, 1, 5), (0.5, 4, 5)]
    ]
    print_header("Preset", "Given", "SI-SDRi", "Worst SI-SDRi", "STOI in", "STOI out")
    for preset, has_direction in [("published", True), ("default", True), ("default", False)]:
        scores = []
        for room, speech, noise in scenes:
            direction_options = {
                "spacing_m": room.spacing_m,
                "direction_deg": 90 - room.angles_deg[0],
            }
            enhancer = LiveEnhancer(
                SAMPLE_RATE, preset=preset, **direction_options if has_direction else {}
            )
            output = audio.join([enhancer.push(speech + noise), enhancer.flush()])
            pair = [speech[0] + noise[0], output[0, enhancer.latency_samples :]]
            gain = np.diff(metrics.si_sdr(pair, speech[0]))[0]
            scores.append(
                [gain, *(metrics.stoi(signal, speech[0], SAMPLE_RATE) for signal in pair)]
            )
        gains, before, after = np.transpose(scores)
        cells = [f"{gains.mean():.1f}", f"{gains.min():.1f}", f"{before.mean():.2f}"]
        print_row(
            preset, "direction" if has_direction else "nothing", *cells, f"{after.mean():.2f}"
        )


def print_speed():
    print_header("Scene", "Threads", "FastMNMF2 in complex64, s", "default, s")
    for room, images in iter_room_images(STANDARD_ROOMS[2:4], np.random.default_rng(0)):
        scene = images.sum(axis=0), len(images)
        calls = [
            partial(
                separate_with_fastmnmf2, *scene, n_fft=2048, stages=[(8, 50)], dtype=np.complex64
            ),
            partial(separate_with_unbraid, *scene),
        ]
        for threads in (1, 2):
            with threadpool_limits(threads):
                print_row(room, threads, *(f"{measure_best_time(call, 2):.2f}" for call in calls))

    print_header("Live: sample rate", "Latency, ms", "Fraction of one core")
    for sample_rate, latency_ms in [(16_000, 8), (48_000, 8), (16_000, 4), (16_000, 2)]:
        enhancer = LiveEnhancer(sample_rate, latency_ms=latency_ms)
        stream = audio.resample(scene[0], SAMPLE_RATE, sample_rate)[:, : 4 * sample_rate]
        with threadpool_limits(1):
            start = time.process_time()
            for block in np.split(stream, 8000 // latency_ms, axis=1):  # one hop each
                enhancer.push(block)
            print_row(sample_rate, latency_ms, f"{(time.process_time() - start) / 4:.0%}")


def print_command_costs():
    """Time `unbraid separate` on a recording that is repeated to several durations."""
    mixture, _ = audio.read(next((DATA_DIRECTORY / "stereo").glob("*_mix.wav")))
    print_header("Recording", "Seconds", "Peak memory, MB")
    for sample_rate, repeats in [(16_000, 1), (16_000, 6), (16_000, 60), (48_000, 6)]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "mix.wav")
            audio.write(
                path,
                np.tile(audio.resample(mixture, SAMPLE_RATE, sample_rate), repeats),
                sample_rate,
            )
            seconds, megabytes = measure_command("separate", path, "-o", Path(directory, "out"))
        print_row(f"{10 * repeats} s at {sample_rate} Hz", f"{seconds:.1f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    {
        "quality": print_quality,
        "count": print_count_accuracy,
        "panned": print_panned_quality,
        "conversation": print_conversation_quality,
        "live": print_live_quality,
        "speed": print_speed,
        "length": print_command_costs,
    }[sys.argv[1]]()
