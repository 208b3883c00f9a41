"""Choosing utterances among the spans between pauses, by dynamic programming."""

import numpy as np

from ..spans import contains_times
from .criteria import UtteranceCriteria
from .frames import FrameMeasures
from .pauses import FRAME_S

_PADDING_S = 0.2
_MAX_INNER_PAUSE_S = 1.0
_CUT_COST_S2, _CUT_COST_OFFSET_S = 0.01, 0.1  # a cut costs more in a shorter pause
_FAILURE_COST_S = 4.0
"""The speech that is worth losing to avoid one utterance whose true SDR is below the minimum."""
_SDR_UNCERTAINTY_DB = 2.8  # the scale of the logistic distribution of the estimate's error


def select_utterances(
    measures: FrameMeasures, is_speech: np.ndarray, criteria: UtteranceCriteria, frame_s: float
) -> list[tuple[int, int]]:
    """Return the start and end frames of disjoint utterances that satisfy `criteria`.

    Each starts and ends in a pause. Together they maximize the expected duration of clean speech
    among the frames `is_speech`, less the costs of cuts and of the risk of a bad utterance.
    """
    pauses, frame_count = measures.pauses, len(is_speech)
    padding = round(_PADDING_S / FRAME_S)
    centers = pauses.sum(axis=1) // 2
    starts = np.maximum(pauses[:, 1] - padding, np.where(pauses[:, 0] > 0, centers, 0))
    ends = np.minimum(
        pauses[:, 0] + padding, np.where(pauses[:, 1] < frame_count, centers, frame_count)
    )
    pause_durations_s = (pauses[:, 1] - pauses[:, 0]) * frame_s
    cut_costs_s = _CUT_COST_S2 / (pause_durations_s + _CUT_COST_OFFSET_S)
    is_sound = ~contains_times(pauses, np.arange(frame_count))
    net_speech_s = np.pad(np.cumsum(is_sound * np.where(is_speech, frame_s, -frame_s)), (1, 0))

    # totals[j] is the best value up to pause j. An utterance ending there starts at origins[j].
    totals, origins = np.zeros(len(pauses)), np.full(len(pauses), -1)
    first = 0
    for last in range(1, len(pauses)):
        if pause_durations_s[last - 1] > _MAX_INNER_PAUSE_S:
            first = last - 1
        start, end = starts[first:last], ends[last]
        duration_s, sdr_db = (end - start) * frame_s, measures.estimate_sdr_db(start, end)
        is_valid = (criteria.min_duration_s <= duration_s) & (duration_s <= criteria.max_duration_s)
        is_valid &= sdr_db >= criteria.min_sdr_db
        is_valid &= measures.estimate_snr_db(start, end) >= criteria.min_snr_db
        risk = (1 - np.tanh((sdr_db - criteria.min_sdr_db) / (2 * _SDR_UNCERTAINTY_DB))) / 2
        values = (1 - risk) * (net_speech_s[end] - net_speech_s[start]) - risk * _FAILURE_COST_S
        values += totals[first:last] - cut_costs_s[first:last] - cut_costs_s[last]
        values[~is_valid] = -np.inf
        totals[last] = max(totals[last - 1], values.max())
        if totals[last] > totals[last - 1]:
            origins[last] = first + values.argmax()

    utterances, last = [], len(pauses) - 1
    while last > 0:
        if origins[last] < 0:
            last -= 1
        else:
            utterances.append((int(starts[origins[last]]), int(ends[last])))
            last = origins[last]
    return utterances[::-1]


def classify_rejection(
    measures: FrameMeasures, start: int, end: int, criteria: UtteranceCriteria
) -> str:
    """Return the key in `DROP_REASONS` that explains why frames `start` to `end` were not kept."""
    is_risky = measures.estimate_sdr_db(start, end) < criteria.min_sdr_db + 2 * _SDR_UNCERTAINTY_DB
    overlap, confusion = (
        error[end] - error[start] for error in (measures.overlap_error, measures.confusion_error)
    )
    if is_risky and overlap > confusion:
        return "overlap"
    if measures.estimate_snr_db(start, end) < criteria.min_snr_db:
        return "noise"
    return "uncertain_speaker" if is_risky else "duration"
