from functools import cache

import numpy as np
import pyroomacoustics as pra
import pytest
from scipy.signal import fftconvolve

from unbraid import audio, samples

SAMPLE_RATE = 16_000


@cache
def _compute_impulse_responses(direction_deg, spacing_m):
    size = [5.2, 4.4, 2.7]
    absorption, order = pra.inverse_sabine(0.2, size)
    room = pra.ShoeBox(size, SAMPLE_RATE, materials=pra.Material(absorption), max_order=order)
    room.add_microphone_array([[2.4 - spacing_m / 2, 2.4 + spacing_m / 2], [1.6] * 2, [1.2] * 2])
    angle = np.radians(direction_deg)
    room.add_source([2.4 + 1.4 * np.sin(angle), 1.6 + 1.4 * np.cos(angle), 1.2])
    room.compute_rir()
    return [responses[0] for responses in room.rir]


@pytest.fixture(scope="session")
def simulate_images():
    """Return the images (signals, 2, samples) of `signals` at `directions_deg` in a room."""

    def simulate_images(signals, directions_deg, spacing_m=0.2):
        return np.array(
            [
                [
                    fftconvolve(signal, response)[: len(signal)]
                    for response in _compute_impulse_responses(direction_deg, spacing_m)
                ]
                for signal, direction_deg in zip(signals, directions_deg, strict=False)
            ],
            np.float32,
        )

    return simulate_images


@pytest.fixture(scope="session")
def speech():
    """Five seconds (3, samples) of the bundled speakers, at equal level."""
    speakers = np.array(
        [audio.read(speaker.speech)[0][: 5 * SAMPLE_RATE] for speaker in samples.TALKERS]
    )
    return 0.05 * speakers / speakers.std(axis=1, keepdims=True)
