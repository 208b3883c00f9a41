"""Calibration of predicted durations and F0, and the effects of punctuation on them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import UnbraidError
from .acoustics import FEATURE_FRAME_RATE
from .model import Calibration
from .phonemes import PAUSE, PHONEMES, STRESS_MARKS, VOICELESS_CONSONANTS
from .sentences import Ending
from .timeline import TYPICAL_PHONEME_DURATION

MAX_PHONEME_S = 0.8
EDGE_PAUSE_S = 0.2  # before and after each sentence
COMMA_PAUSE_RANGE_S = 0.15, 0.25
PHRASE_LENGTHENING_S = 0.12  # by which speakers lengthen the end of a phrase
FINAL_LOG_F0 = {Ending.RISING: 0.7, Ending.CONTINUING: 0.1}
"""The F0 at which a sentence ends, in octaves above the voice's median."""
FINAL_RISE_RANGE_S = 0.3, 0.6

_VOICELESS_INDICES = [PAUSE, *map(PHONEMES.index, VOICELESS_CONSONANTS)]


@dataclass(frozen=True)
class GenerationConfig:
    temperature: float = 0.3
    """The sampling temperature of level 1; 0 selects the most probable token."""
    speed: float = 1.0
    calibration: Calibration = field(default_factory=Calibration)

    def __post_init__(self) -> None:
        if not 0 <= self.temperature <= 2:
            raise UnbraidError(f"`temperature` must be from 0 to 2, got {self.temperature}.")
        if not 0.5 <= self.speed <= 2:
            raise UnbraidError(f"`speed` must be from 0.5 to 2, got {self.speed}.")


class Prosody(NamedTuple):
    durations: np.ndarray
    """Of each phoneme, in feature frames."""
    relative_log_f0: np.ndarray
    """At each feature frame, in octaves above the voice's median."""


def plan_prosody(
    phonemes: np.ndarray,
    predicted_durations: np.ndarray,
    predicted_log_f0: np.ndarray,
    ending: Ending,
    config: GenerationConfig,
) -> Prosody:
    """Return the prosody of a sentence, from the model's predictions for each of `phonemes`."""
    calibration, is_pause = config.calibration, phonemes[:, 0] == PAUSE
    durations = predicted_durations.clip(1, MAX_PHONEME_S * FEATURE_FRAME_RATE)
    phrase_count, spoken_count = is_pause.sum() - 1, (~is_pause).sum()
    typical_duration = (
        TYPICAL_PHONEME_DURATION * spoken_count
        + PHRASE_LENGTHENING_S * FEATURE_FRAME_RATE * phrase_count
    )
    pace_factor = (typical_duration / durations[~is_pause].sum()) ** calibration.pace_normalization
    durations *= calibration.duration_scale * pace_factor
    min_pause, max_pause = np.multiply(COMMA_PAUSE_RANGE_S, FEATURE_FRAME_RATE)
    durations[is_pause] = durations[is_pause].clip(min_pause, max_pause)
    durations /= config.speed
    durations[[0, -1]] = EDGE_PAUSE_S * FEATURE_FRAME_RATE

    # Each sentence is centred on the voice's median. Sentences start high, so a short one would
    # otherwise lie wholly above it.
    log_f0 = predicted_log_f0[~is_pause]
    log_f0 = calibration.f0_contrast * (log_f0 - np.median(log_f0))
    centres = (durations.cumsum() - durations / 2)[~is_pause]
    times = np.arange(durations.sum()) + 0.5
    contour = np.interp(times, centres, log_f0)
    if ending in FINAL_LOG_F0:
        start, end = _find_final_rise(phonemes, durations)
        start_log_f0 = np.interp(start, times, contour)
        rise = np.interp(times, [start, end], [start_log_f0, FINAL_LOG_F0[ending]])
        contour = np.where(times < start, contour, rise)
    return Prosody(durations, contour - calibration.f0_bias_octaves)


def _find_final_rise(phonemes: np.ndarray, durations: np.ndarray) -> tuple[float, float]:
    """Return the feature frames from the last stressed vowel to the end of the voicing."""
    ends = durations.cumsum()
    end = ends[~np.isin(phonemes[:, 0], _VOICELESS_INDICES)].max(initial=ends[1])
    start = (ends - durations)[phonemes[:, 1] == STRESS_MARKS.index("ˈ")].max(initial=0)
    length = np.clip(end - start, *np.multiply(FINAL_RISE_RANGE_S, FEATURE_FRAME_RATE))
    return max(end - length, ends[0]), end
