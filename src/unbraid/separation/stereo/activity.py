"""Comparing the directions of a stereo recording with the speakers that diarization finds."""

from collections.abc import Sequence

import numpy as np

from ...audio import Recording, StreamingStft
from ...diarization import Turn
from ...diarization.turns import group_turns
from ...spans import find_runs, merge_spans
from . import gcc
from .images import make_spatial_cue
from .localization import Scene

_HOP_S = 0.032
_SMOOTHING_FRAME_COUNT = 17
_MAX_PAUSE_S, _MIN_TURN_S = 0.3, 0.15
_MIN_SPEAKER_S = 3.0


def find_direction_spans(
    recording: Recording, scene: Scene, turns: Sequence[Turn]
) -> tuple[list[np.ndarray], bool]:
    """Return each direction's spans of speech, and whether two speakers share a direction.

    Where `turns` have n speakers, the n directions with the most energy are active.
    """
    scores, frame_s = _compute_direction_scores(recording, scene)
    times_s = np.arange(scores.shape[1]) * frame_s
    is_speaking = np.array(
        [np.ravel(spans).searchsorted(times_s) % 2 == 1 for spans in group_turns(turns).values()]
    )
    speaker_counts = is_speaking.sum(axis=0)
    ranks = (-scores).argsort(axis=0).argsort(axis=0)
    direction_spans = []
    for is_active in ranks < speaker_counts:
        spans = merge_spans((find_runs(is_active) * frame_s).round(3), _MAX_PAUSE_S)
        spans = spans.clip(max=max(turn.end for turn in turns))
        direction_spans.append(spans[spans[:, 1] - spans[:, 0] >= _MIN_TURN_S])
    solo_s = (is_speaking & (speaker_counts == 1)) @ ((ranks == 0).T * frame_s)
    directions = solo_s[solo_s.sum(axis=1) >= _MIN_SPEAKER_S].argmax(axis=1)
    return direction_spans, len(set(directions)) < len(directions)


def _compute_direction_scores(recording: Recording, scene: Scene) -> tuple[np.ndarray, float]:
    """Return the smoothed (directions, frames) magnitude nearest to each direction, and the hop."""
    stft = gcc.make_stft(recording.rate, _HOP_S, 2)
    frequencies_hz = np.fft.rfftfreq(stft.n_fft, 1 / recording.rate)
    cue = make_spatial_cue(scene, frequencies_hz[frequencies_hz <= gcc.MAX_SPEECH_FREQUENCY_HZ])
    streaming_stft = StreamingStft(stft, 2)
    columns = []
    for block in recording.blocks("Matching directions"):
        spectra = streaming_stft.push(block)[..., : cue.steering_vectors.shape[1]]
        similarities = (cue.compute_phasors(spectra) * cue.steering_vectors[:, None]).real
        weights = gcc.compute_power(spectra).sum(axis=0) ** 0.25
        columns.append(((similarities == similarities.max(axis=0)) * weights).sum(axis=-1))
    scores = np.pad(np.hstack(columns), [(0, 0), (_SMOOTHING_FRAME_COUNT // 2,) * 2])
    window = np.hanning(_SMOOTHING_FRAME_COUNT)
    smoothed = np.array([np.convolve(row, window, "valid") for row in scores])
    return smoothed, stft.hop / recording.rate
