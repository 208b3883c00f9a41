"""Finding the silences of speech that lie between words."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..spans import find_runs, merge_spans

FRAME_S = 0.01

# Stop closures and weak fricatives are also quiet, so a pause must be either deep or long.
_DEEP_PAUSE_DB, _DEEP_PAUSE_S = 30, 0.09
_LONG_PAUSE_DB, _LONG_PAUSE_S = 22, 0.2
_MIN_DEPTH_DB = 10
_FLOOR_MARGIN_DB = 5
_PEAK_RADIUS_S = 1.0


def compute_running_max(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum of the `values` within `radius` indices of each."""
    return sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1).max(axis=1)


def find_pauses(power: np.ndarray, noise_power: np.ndarray) -> np.ndarray:
    """Return the (pauses, 2) runs of frames whose `power` is far below that of the nearby speech.

    In noise, a long run near `noise_power` also counts. A run at either end may be of any length.
    """
    peak = np.maximum(compute_running_max(power, round(_PEAK_RADIUS_S / FRAME_S)), power.mean())
    long_threshold = np.clip(
        noise_power * 10 ** (_FLOOR_MARGIN_DB / 10),
        peak * 10 ** (-_LONG_PAUSE_DB / 10),
        peak * 10 ** (-_MIN_DEPTH_DB / 10),
    )
    deep = find_runs(power <= peak * 10 ** (-_DEEP_PAUSE_DB / 10))
    long = find_runs(power <= long_threshold)
    is_deep = deep[:, 1] - deep[:, 0] >= round(_DEEP_PAUSE_S / FRAME_S)
    is_long = long[:, 1] - long[:, 0] >= round(_LONG_PAUSE_S / FRAME_S)
    is_at_end = (long[:, 0] == 0) | (long[:, 1] == len(power))
    return merge_spans(np.concatenate([deep[is_deep], long[is_long | is_at_end]]))
