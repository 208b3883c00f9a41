"""Bit allocation: levels go to the frames whose distortion they reduce most."""

import math

import numpy as np

from ..errors import UnbraidError
from . import secfile
from .model import Model
from .prior import count_depth_bits

DEFAULT_BITRATE = 1100
MAX_DEPTH_RATIO = 1.4  # a frame's maximum number of levels, over the average
_MAX_FRAME_BITS = 48  # of a frame with one level


class BitAllocator:
    """Chooses the codes of one recording, a window of frames at a time."""

    def __init__(self, model: Model, bitrate: float | None, channel_count: int) -> None:
        level_bits = np.log2(model.vocabulary_sizes).cumsum()
        min_bitrate = channel_count * math.ceil((level_bits[0] + 4) * model.frame_rate / 50) * 50
        if bitrate is None:
            bitrate = max(DEFAULT_BITRATE, min_bitrate)
        if not min_bitrate <= bitrate < math.inf:
            raise UnbraidError(
                f"`bitrate` is {bitrate} for {channel_count} channel(s); "
                f"give at least {min_bitrate} bit/s."
            )
        average_levels = np.searchsorted(level_bits, bitrate / model.frame_rate / channel_count) + 1
        self.max_level_count = min(model.level_count, round(MAX_DEPTH_RATIO * int(average_levels)))
        self._level_bits = level_bits[self.max_level_count - 1] / self.max_level_count
        self._prior, self._bitrate = model.prior, bitrate
        self._spent_bits = float(secfile.count_overhead_bits(channel_count))
        self._last_frame = np.zeros((channel_count, self.max_level_count), np.int32)

    def allocate_bits(
        self,
        codes_by_depth: np.ndarray,
        errors: np.ndarray,
        end_s: float,
        last: bool,
        side_bits: int = 0,
    ) -> np.ndarray:
        """Return the best codes (channels, levels, frames) within the bit budget up to `end_s`.

        `codes_by_depth` (channels, frames, depths, levels) and `errors`
        (channels, frames, depths) are from an `RvqSearchResult`. Each frame gets at least one
        level, even if that exceeds the bit rate.
        `side_bits` is the size of the gain changes up to `end_s`.
        """
        channel_count, frame_count, _ = errors.shape
        # The recording may end just after a frame starts, which adds almost nothing to the budget.
        reserved_bits = 0 if last else channel_count * _MAX_FRAME_BITS
        available_bits = self._bitrate * end_s - self._spent_bits - reserved_bits - side_bits
        depths_bits = channel_count * frame_count * count_depth_bits(self.max_level_count)
        upgrades = rank_by_distortion_reduction(errors.reshape(-1, self.max_level_count))

        def apply_upgrades(upgrade_count: int) -> tuple[np.ndarray, float]:
            depths = np.bincount(upgrades[:upgrade_count], minlength=channel_count * frame_count)
            selected_codes = np.take_along_axis(
                codes_by_depth, depths.reshape(channel_count, frame_count, 1, 1), axis=2
            )
            codes = selected_codes[:, :, 0].swapaxes(1, 2)
            return codes, depths_bits + sum(map(self._prior.count_bits, codes, self._last_frame))

        # A code's cost depends on its neighbours, so the upgrade count is corrected iteratively.
        upgrade_count = (
            int((available_bits - depths_bits) / self._level_bits) - channel_count * frame_count
        )
        correction_count = 2
        while True:
            upgrade_count = min(max(upgrade_count, 0), len(upgrades))
            codes, bits = apply_upgrades(upgrade_count)
            step = math.floor((available_bits - bits) / self._level_bits)
            is_at_limit = upgrade_count == (0 if step < 0 else len(upgrades))
            if step == 0 or is_at_limit or (step > 0 and correction_count <= 0):
                break
            upgrade_count, correction_count = upgrade_count + step, correction_count - 1
        self._spent_bits += bits
        self._last_frame = codes[..., -1]
        return codes


def rank_by_distortion_reduction(errors: np.ndarray) -> np.ndarray:
    """Return frame indices in the order in which to give each one more level.

    `errors` is (frames, depths). A level ranks by the slope of its frame's lower convex hull, so a
    level with a small gain is ranked together with a following level that has a large one.
    """
    depths = np.arange(errors.shape[1])
    spans = depths - depths[:, None]
    gains = (errors[:, :, None] - errors[:, None, :]) / np.maximum(spans, 1)  # (frames, from, to)
    gains[:, spans <= 0] = -np.inf
    max_later_gains = np.maximum.accumulate(gains[..., ::-1], axis=2)[..., ::-1]
    slopes = np.where(spans > 0, max_later_gains, np.inf).min(1)[:, 1:]
    return np.argsort(-slopes, axis=None, kind="stable") // max(1, slopes.shape[1])
