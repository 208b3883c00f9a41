"""Turning the cells' labels and the windows' activities into each speaker's spans."""

import numpy as np

from ..spans import find_runs, merge_spans
from .windows import CELL_FRAME_COUNT, FRAME_S, WINDOW_FRAME_COUNT, WINDOW_TAPER, WindowAnalysis

_SPEECH_THRESHOLD = 0.4
_OVERLAP_THRESHOLD = 0.25
_VOTE_DECAY_S = 0.25
_NEIGHBOR_WEIGHT = 0.6
_EMBEDDING_WEIGHT = 0.6
_MAX_PAUSE_S = 0.5
_MIN_TURN_S = 0.15
_MAX_MONOLOGUE_PAUSE_S, _MONOLOGUE_PAUSE_FRACTION = 1.5, 0.5


def stitch_turns(
    analysis: WindowAnalysis, labels: np.ndarray, centroids: np.ndarray
) -> list[np.ndarray]:
    """Return the (spans, 2) in seconds of each of `centroids`, to which `labels` refer.

    The segmentation decides how many speakers a frame has. Each active local speaker votes for the
    clusters of its nearest solo frames, which also names the speakers of an overlap.
    """
    frame_labels = labels.repeat(CELL_FRAME_COUNT)
    window_frames = analysis.get_window_frames()
    distances_s = np.abs(np.subtract.outer(*[np.arange(WINDOW_FRAME_COUNT)] * 2)) * FRAME_S
    kernel = ((1 + distances_s / _VOTE_DECAY_S) ** -3).astype(np.float32)
    clusters = np.arange(len(centroids))[:, None]
    votes = _EMBEDDING_WEIGHT * (centroids @ analysis.embeddings.T).repeat(CELL_FRAME_COUNT, axis=1)
    for frames, activities, solos in zip(
        window_frames, analysis.activities, analysis.solo_activities, strict=True
    ):
        evidence = (
            solos[:, None].astype(np.float32) ** 2 * (frame_labels[frames] == clusters)
        ) @ kernel
        shares = evidence / (evidence.sum(axis=1, keepdims=True) + 1e-3)
        nearby = evidence.sum(axis=0)
        nearby = np.sqrt(nearby / (nearby.sum(axis=0) + 1e-3))
        votes[:, frames] += WINDOW_TAPER * (
            (activities[:, None] * shares).sum(axis=0) + _NEIGHBOR_WEIGHT * nearby
        )

    is_active = np.zeros(votes.shape, bool)
    indices = np.arange(votes.shape[1])
    for is_accepted in analysis.speech > _SPEECH_THRESHOLD, analysis.overlap > _OVERLAP_THRESHOLD:
        strongest = votes.argmax(axis=0)
        is_active[strongest, indices] |= is_accepted
        votes[strongest, indices] = -np.inf
    speech_times_s = np.flatnonzero(is_active.any(axis=0)) * FRAME_S
    speaker_spans = (_convert_to_spans(row, analysis.duration_s) for row in is_active)
    return [fill_monologue_pauses(spans, speech_times_s) for spans in speaker_spans]


def fill_monologue_pauses(spans: np.ndarray, speech_times_s: np.ndarray) -> np.ndarray:
    """Return one speaker's `spans`, joined across pauses that are short beside both neighbours.

    `speech_times_s` are the sorted frames in which anyone speaks; a pause with speech stays.
    """
    pauses = spans.ravel()[1:-1].reshape(-1, 2)
    durations_s = spans[:, 1] - spans[:, 0]
    limits_s = _MONOLOGUE_PAUSE_FRACTION * np.minimum(durations_s[:-1], durations_s[1:])
    is_short = pauses[:, 1] - pauses[:, 0] < limits_s.clip(max=_MAX_MONOLOGUE_PAUSE_S)
    is_silent = np.diff(speech_times_s.searchsorted(pauses))[:, 0] * FRAME_S < _MIN_TURN_S
    return merge_spans(np.concatenate([spans, pauses[is_short & is_silent]]))


def _convert_to_spans(is_active: np.ndarray, duration_s: float) -> np.ndarray:
    spans = (find_runs(is_active) * FRAME_S).round(3).clip(max=duration_s)
    spans = merge_spans(spans, _MAX_PAUSE_S)
    return spans[spans[:, 1] - spans[:, 0] >= _MIN_TURN_S]
