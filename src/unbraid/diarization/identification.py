"""Matching the speakers of a recording to known voices, by their embeddings."""

import numpy as np

from .clustering import assign_cells, cluster_speakers, compute_centroids
from .pipeline import Diarization, build_diarization
from .windows import WindowAnalysis

_MIN_COSINE = 0.42
"""For the speaker who is nearest to a voice, which may be from another room and microphone."""
_MIN_FURTHER_COSINE = 0.55
"""For other speakers, who are then parts of one person that the clustering has split."""
_MAX_FURTHER_SHORTFALL = 0.12
"""Where strangers are expected, such a part must also match about as well as the best one."""
_MIN_SEEDED_S = 2.0


def identify_speakers(
    analysis: WindowAnalysis,
    voice_embeddings: np.ndarray,
    recording_name: str,
    *,
    is_open_set: bool,
) -> tuple[Diarization, list[int | None]]:
    """Return the diarization of `analysis`, and its speakers' result of `match_voices`.

    A voice that matches no cluster seeds one of its own, in case its speaker was taken for another.
    """
    labels = cluster_speakers(analysis)
    for voice, embedding in enumerate(voice_embeddings):
        centroids = compute_centroids(analysis, labels)
        matches = match_voices(centroids, voice_embeddings, is_open_set)
        if voice in matches:
            continue
        seeds = [
            c if m is None else voice_embeddings[m] for c, m in zip(centroids, matches, strict=True)
        ]
        trial = assign_cells(analysis, np.stack([*seeds, embedding]))
        trial = assign_cells(analysis, compute_centroids(analysis, trial))
        cosines = voice_embeddings @ compute_centroids(analysis, trial)[-1]
        is_match = cosines.argmax() == voice and cosines[voice] > _MIN_FURTHER_COSINE
        duration_s = analysis.cell_weights[trial == len(seeds)].sum()
        if is_match and duration_s >= _MIN_SEEDED_S:
            labels = trial
    diarization = build_diarization(analysis, labels, recording_name)
    return diarization, match_voices(diarization.embeddings, voice_embeddings, is_open_set)


def match_voices(
    speaker_embeddings: np.ndarray, voice_embeddings: np.ndarray, is_open_set: bool
) -> list[int | None]:
    """Return the index of each speaker's voice, or None for a speaker who matches no voice.

    `is_open_set` says that the recording is expected to hold people besides the voices.
    """
    from scipy.optimize import linear_sum_assignment

    cosines = speaker_embeddings @ voice_embeddings.T
    is_close = cosines > _MIN_FURTHER_COSINE
    if is_open_set:
        is_close &= cosines > cosines.max(axis=0) - _MAX_FURTHER_SHORTFALL
    matches = [
        voice if is_close[speaker, voice] else None
        for speaker, voice in enumerate(cosines.argmax(axis=1).tolist())
    ]
    gains = np.maximum(cosines - _MIN_COSINE, 0)
    for speaker, voice in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[speaker, voice] > 0:
            matches[speaker] = int(voice)
    return matches
