"""The phonemes and F0 of each frame of tokens."""

import numpy as np

from .acoustics import FEATURE_FRAME_RATE

SLOT_COUNT = 4  # per frame, since an 80 ms frame often holds two or three phonemes
UNKNOWN_PHONEME = -1
TYPICAL_PHONEME_DURATION = 8  # in feature frames


def build_timeline(
    durations: np.ndarray,
    log_f0: np.ndarray,
    frame_count: int,
    frame_rate: float,
    delay: float = 0.0,
) -> np.ndarray:
    """Return (frame_count, SLOT_COUNT, 4) for speech that starts `delay` frames late.

    Each slot holds its phoneme's index, the elapsed fraction of that phoneme, the phoneme's log
    duration, and `log_f0` at that time. With empty `durations`, the index is UNKNOWN_PHONEME.
    """
    slot_times = (np.arange(frame_count * SLOT_COUNT) + 0.5) / SLOT_COUNT - delay
    feature_frames = slot_times * FEATURE_FRAME_RATE / frame_rate
    slots = np.zeros((len(feature_frames), 4), np.float32)
    slots[:, 0] = UNKNOWN_PHONEME
    slots[:, 3] = np.interp(feature_frames, np.arange(len(log_f0)) + 0.5, log_f0)
    if len(durations):
        ends = np.cumsum(durations)
        indices = np.searchsorted(ends, feature_frames).clip(max=len(ends) - 1)
        slots[:, 0] = indices
        slots[:, 1] = (1 - (ends[indices] - feature_frames) / durations[indices]).clip(0, 1)
        slots[:, 2] = np.log(durations[indices] / TYPICAL_PHONEME_DURATION)
    return slots.reshape(frame_count, SLOT_COUNT, 4)


def compute_voiced_fractions(
    f0_hz: np.ndarray, frame_count: int, frame_rate: float, delay: float = 0.0
) -> np.ndarray:
    """Return the fraction of each frame that is voiced."""
    return build_timeline(np.zeros(0), f0_hz > 0, frame_count, frame_rate, delay)[..., 3].mean(1)
