"""The model's representation of a clip of speech, for training and for prompts."""

from typing import NamedTuple

import numpy as np

from ..audio import resample
from ..codec.api import Codec
from ..codec.loudness import estimate_normalization
from ..errors import UnbraidError
from . import timeline
from .acoustics import FEATURE_FRAME_RATE, estimate_f0, interpolate_log_f0

MIN_VOICED_S = 0.3
NO_PHONEMES, NO_DURATIONS = np.zeros((0, 3), np.uint8), np.zeros(0, int)


class Clip(NamedTuple):
    codes: np.ndarray
    """(phases, levels, frames). In phase n, the speech is delayed by n / phases of a frame."""
    f0_hz: np.ndarray
    """The F0 at each feature frame, or 0 where unvoiced."""
    phonemes: np.ndarray
    """(phonemes, 3). Empty if there is no transcript."""
    durations: np.ndarray
    """Of each phoneme, in feature frames. Empty if the clip is not aligned."""

    def build_timeline(self, frame_rate: float, phase: int = 0) -> np.ndarray:
        phase_count, _, frame_count = self.codes.shape
        log_f0, delay = interpolate_log_f0(self.f0_hz), phase / phase_count
        return timeline.build_timeline(self.durations, log_f0, frame_count, frame_rate, delay)

    def compute_voiced_fractions(self, frame_rate: float, phase: int = 0) -> np.ndarray:
        phase_count, _, frame_count = self.codes.shape
        delay = phase / phase_count
        return timeline.compute_voiced_fractions(self.f0_hz, frame_count, frame_rate, delay)


def select_loudest_channel(audio: np.ndarray) -> np.ndarray:
    """Map (channels, samples) to (samples,)."""
    return audio[audio.std(1, dtype=float).argmax()]


def normalize_speech(
    speech: np.ndarray, sample_rate: int, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return `speech` (samples,) at the codec's standard loudness, and its F0 in Hz."""
    speech = estimate_normalization([speech[None]], sample_rate).apply(speech[None])[0]
    is_long_enough = len(speech) >= MIN_VOICED_S * sample_rate
    f0_hz = estimate_f0(speech - speech.mean(), sample_rate) if is_long_enough else np.zeros(0)
    if np.count_nonzero(f0_hz) < MIN_VOICED_S * FEATURE_FRAME_RATE:
        raise UnbraidError(f"{name} is silent or has no voice in it; give some seconds of speech.")
    return speech, f0_hz


def encode_speech(
    codec: Codec, speech: np.ndarray, sample_rate: int, level_count: int
) -> np.ndarray:
    """Return the `Clip.codes` of normalized `speech` (samples,)."""
    return codec.encode_phases(resample(speech, sample_rate, codec.rate), level_count)
