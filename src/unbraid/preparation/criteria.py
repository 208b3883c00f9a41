"""The settings that decide which utterances are kept."""

import math
from dataclasses import dataclass

from ..errors import UnbraidError
from ..separation.options import validate_range

MAX_RATIO_DB = 60
"""The upper limit of the estimated ratios."""

_MAX_DURATION_LIMIT_S = 300


@dataclass(frozen=True)
class UtteranceCriteria:
    """What an utterance must satisfy. Construction validates it."""

    min_duration_s: float = 1.0
    max_duration_s: float = 30.0
    min_sdr_db: float = 15.0
    """The minimum estimated ratio of the speech to other speakers and to separation errors."""
    min_snr_db: float = 13.0
    """The minimum estimated ratio of the speech to the background."""

    def __post_init__(self) -> None:
        validate_range("`min_duration_s`", self.min_duration_s, 0, _MAX_DURATION_LIMIT_S)
        validate_range("`max_duration_s`", self.max_duration_s, 0.5, _MAX_DURATION_LIMIT_S)
        validate_range("`min_sdr_db`", self.min_sdr_db, -math.inf, MAX_RATIO_DB)
        validate_range("`min_snr_db`", self.min_snr_db, -math.inf, MAX_RATIO_DB)
        if self.min_duration_s >= self.max_duration_s:
            raise UnbraidError(
                f"`min_duration_s` is {self.min_duration_s:g}; give less than `max_duration_s`, "
                f"which is {self.max_duration_s:g}."
            )
