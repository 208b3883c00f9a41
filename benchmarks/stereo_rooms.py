"""Simulated two-microphone recordings for the stereo benchmarks."""

from dataclasses import dataclass, replace

import numpy as np
import pyroomacoustics as pra
import scipy.signal
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers
from pyroomacoustics.directivities import Cardioid, DirectionVector

from unbraid import audio

DURATION_S = 8
HEIGHT_M = 1.3


@dataclass(frozen=True)
class Room:
    """Angles are from the axis that points from the left microphone to the right one."""

    spacing_m: float
    rt60_s: float
    angles_deg: tuple
    distances_m: tuple = (1.3, 1.3, 1.3)
    gains_db: tuple = (0, 0, 0)
    size_m: tuple = (5, 4, 2.6)
    centre_m: tuple = (2.5, 1.5)
    is_xy_pair: bool = False
    """Cardioids that point 45° to either side, as in an XY pair."""

    def __str__(self):
        return (
            f"{len(self.angles_deg)} speakers, {100 * self.spacing_m:.0f} cm, {self.rt60_s:.2f} s"
        )

    def compute_microphone_positions(self):
        return np.array([[*self.centre_m, HEIGHT_M]]) + np.outer(
            [-0.5, 0.5], [self.spacing_m, 0, 0]
        )

    def compute_speaker_positions(self):
        angles = np.radians(self.angles_deg)
        offsets = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
        return [*self.centre_m, HEIGHT_M] + offsets * np.vstack(self.distances_m[: len(angles)])

    def compute_delays_s(self):
        """Return how much later each speaker reaches the left microphone than the right."""
        left, right = (
            np.linalg.norm(self.compute_speaker_positions() - position, axis=1)
            for position in self.compute_microphone_positions()
        )
        return (left - right) / pra.constants.get("c")

    def simulate_normalized_images(self, signals):
        """Return the images of `signals`, after normalizing them and applying `gains_db`."""
        gains = 0.05 * 10 ** (np.vstack(self.gains_db[: len(signals)]) / 20)
        return self.simulate_images(signals * gains / np.std(signals, axis=1, keepdims=True))

    def simulate_images(self, signals):
        """Return the images (speakers, 2, samples) of signals (speakers, samples)."""
        absorption, order = pra.inverse_sabine(self.rt60_s, self.size_m)
        room = pra.ShoeBox(
            self.size_m, SAMPLE_RATE, materials=pra.Material(absorption), max_order=order
        )
        directivities = [Cardioid(DirectionVector(azimuth, 90)) for azimuth in (135, 45)]
        room.add_microphone_array(
            self.compute_microphone_positions().T,
            directivity=directivities if self.is_xy_pair else None,
        )
        for position in self.compute_speaker_positions():
            room.add_source(position)
        room.compute_rir()
        images = np.zeros((len(signals), 2, len(signals[0])), np.float32)
        for speaker, signal in enumerate(signals):
            for channel in range(2):
                image = scipy.signal.fftconvolve(signal, room.rir[channel][speaker])
                images[speaker, channel] = image[: len(signal)]
        return images


TWO_ANGLES_DEG, THREE_ANGLES_DEG = (45, 125), (45, 125, 85)
STANDARD_ROOMS = [
    Room(1.0, 0.15, TWO_ANGLES_DEG),
    Room(1.0, 0.25, THREE_ANGLES_DEG),
    Room(0.2, 0.25, TWO_ANGLES_DEG),
    Room(0.2, 0.15, THREE_ANGLES_DEG),
    Room(0.05, 0.15, TWO_ANGLES_DEG),
    Room(0.05, 0.15, THREE_ANGLES_DEG),
]


def draw_random_room(rng, speaker_count, spacing_m):
    """Return a random room, with speakers at least 25° apart and within 6 dB of each other."""
    size = rng.uniform([4.5, 4, 2.5], [8, 6, 3.2])
    offsets_deg = np.sort(rng.uniform(0, 130 - 25 * (speaker_count - 1), speaker_count))
    return Room(
        spacing_m,
        rt60_s=rng.uniform(0.15, 0.45),
        angles_deg=tuple(25 + offsets_deg + 25 * np.arange(speaker_count)),
        distances_m=tuple(rng.uniform(1, 1.8, speaker_count)),
        gains_db=tuple(rng.uniform(-3, 3, speaker_count)),
        size_m=tuple(size),
        centre_m=(rng.uniform(2, size[0] - 2), rng.uniform(1, size[1] - 2.2)),
    )


def draw_excerpts(rng, split, speaker_count, duration_s=DURATION_S):
    """Return (speaker_count, samples) of speech, each row from a different speaker of `split`."""
    voices = list(load_speakers(split).values())
    chosen = [voices[index] for index in rng.permutation(len(voices))[:speaker_count]]
    sample_count = duration_s * SAMPLE_RATE
    return np.stack(
        [voice[rng.integers(len(voice) - sample_count) :][:sample_count] for voice in chosen]
    )


def draw_noisy_scene(rng, split, spacing_m, noise, noise_source_count, snr_db):
    """Return a room, and the images (2, samples) of one speaker and of the summed noise sources."""
    room = draw_random_room(rng, 1 + noise_source_count, spacing_m)
    room = replace(room, angles_deg=tuple(rng.permutation(room.angles_deg)))
    looped = np.resize(noise, max(len(noise), 2 * DURATION_S * SAMPLE_RATE))
    starts = rng.integers(len(looped) - DURATION_S * SAMPLE_RATE, size=noise_source_count)
    noises = [looped[start : start + DURATION_S * SAMPLE_RATE] for start in starts]
    speech, *rest = room.simulate_normalized_images([*draw_excerpts(rng, split, 1), *noises])
    background = sum(rest)
    return room, speech, background * speech.std() / background.std() / 10 ** (snr_db / 20)


def load_noise_clips(name):
    """Return the clips of the directory noise/`name`, concatenated, at 16 kHz."""
    clips = (audio.read(path) for path in audio.find_audio(DATA_DIRECTORY / "noise" / name))
    return audio.join(audio.resample(clip, rate, SAMPLE_RATE) for clip, rate in clips)
