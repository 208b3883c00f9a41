"""Generalised cross-correlation, and GCC-NMF's masks (Wood et al., TASLP 2017).

Spectra are (2, frames, bins). A delay is how much later a sound reaches the left microphone than
the right one, so it is positive for a speaker on the right.
"""

from typing import get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...audio import Stft, find_fast_fft_length
from ...errors import UnbraidError
from ...nmf import factorize
from ..recipe import Preset

SPEED_OF_SOUND = 343.0  # m/s
MAX_SPACING_M = 4.0
DEFAULT_MAX_SPACING_M = 2.0  # search range when the spacing is not given
MAX_SPEECH_FREQUENCY_HZ = 8000  # makes the search cost independent of the sample rate
TDOA_TOLERANCE = 0.1  # fraction of the largest speaker delay: about 6° of movement
PEAK_THRESHOLD = 4.5  # standard deviations of the correlation of unrelated channels
TINY = 1e-30


class NoDirectionsError(UnbraidError):
    """The recording has no spatial cues that distinguish speakers."""


def check_channels(channel_count: int, name: str) -> None:
    if channel_count != 2:
        raise NoDirectionsError(
            f"Localization requires 2 channels, but {name} has {channel_count} channel(s); "
            "give a stereo recording, or learn a voice and pass it as `voices`."
        )


def check_preset(preset: Preset) -> None:
    if preset not in get_args(Preset):
        raise UnbraidError(f'`preset` must be "default" or "published", got {preset!r}.')


def compute_max_delay(spacing_m: float) -> float:
    """Return the TDOA in seconds of an endfire source for microphones `spacing_m` apart."""
    if not 0 < spacing_m <= MAX_SPACING_M:
        raise UnbraidError(
            f"The microphone spacing must be above 0 and at most {MAX_SPACING_M:g} metres, "
            f"got {spacing_m:g}."
        )
    return spacing_m / SPEED_OF_SOUND


def make_stft(sample_rate: int, hop_s: float, overlap: int, exponent: float = 1.0) -> Stft:
    """Return a Hann STFT with a hop of about `hop_s` and a window of `overlap` hops."""
    hop = find_fast_fft_length(hop_s * sample_rate)
    return Stft.hann(overlap * hop, hop, exponent)


def make_published_stft(sample_rate: int) -> Stft:
    """Return the paper's STFT: 1,024 samples with a hop of 128 at 16 kHz."""
    return make_stft(sample_rate, 0.008, 8)


def compute_power(spectra: np.ndarray) -> np.ndarray:
    return np.square(spectra.real) + np.square(spectra.imag)


def compute_coherence(spectra: np.ndarray) -> np.ndarray:
    """Return the inter-channel phase differences as unit phasors (frames, bins); 0 in silence."""
    cross = spectra[0] * spectra[1].conj()
    return cross * (1 / (np.abs(cross) + TINY))


def compute_steering_vectors(delays_s: np.ndarray, frequencies_hz: np.ndarray) -> np.ndarray:
    """Return phasors (delays, bins) that cancel the phase difference of each of `delays_s`."""
    return np.exp(2j * np.pi * np.outer(delays_s, frequencies_hz)).astype(np.complex64)


def estimate_speaker_activity(
    spectra: np.ndarray, steering_vectors: np.ndarray, tolerance_vectors: np.ndarray
) -> np.ndarray:
    """Return weights (speakers, frames) that are low without a GCC peak near a speaker's delay.

    `tolerance_vectors` are the steering vectors of the accepted delay offsets. Without these
    weights, a silent speaker's output would absorb the model error of a speaker who has moved.
    """
    phasors = compute_coherence(spectra) * (2 / spectra.shape[-1]) ** 0.5
    heights = np.array(
        [(phasors @ (tolerance_vectors * vector).T).real.max(axis=1) for vector in steering_vectors]
    )
    is_detected = (heights > np.maximum(PEAK_THRESHOLD, heights.max(axis=0) / 2)).astype(np.float32)
    padded = np.pad(is_detected, [(0, 0), (8, 8)], mode="edge")
    local_activity = sliding_window_view(padded, 17, axis=1).mean(axis=-1)
    mean_activity = is_detected.mean(axis=1, keepdims=True)
    # Both factors saturate early, because a quiet speaker is detected in few frames.
    return np.sqrt(
        np.minimum(0.1 + 10 * local_activity, 1) * np.minimum(0.04 + 20 * mean_activity, 1)
    )


def compute_atom_masks(
    spectra: np.ndarray,
    phasors: np.ndarray,
    steering_vectors: np.ndarray,
    atom_count: int,
    iteration_count: int,
) -> np.ndarray:
    """Return masks (speakers, 2, frames, bins) that sum to 1 over speakers.

    In each frame, each NMF atom is assigned to the speaker whose steering vector best matches the
    atom-weighted `phasors`.
    """
    _, frame_count, bin_count = spectra.shape
    fit = factorize(
        np.abs(spectra).reshape(-1, bin_count).T,
        atom_count,
        max_iter=iteration_count,
        tol=0,
        jit=False,
    )
    speaker_indices = np.argmax(
        [(phasors * vector).real @ fit.W for vector in steering_vectors], axis=0
    )
    is_assigned = speaker_indices == np.arange(len(steering_vectors))[:, None, None, None]
    estimates = (fit.H.T.reshape(2, frame_count, atom_count) * is_assigned) @ fit.W.T + TINY
    return estimates / estimates.sum(axis=0)
