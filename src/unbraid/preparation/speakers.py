"""What the diarization's embeddings say about the speakers: who they are, and how surely."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..diarization.turns import remove_overlaps
from ..diarization.windows import CELL_S, WindowAnalysis
from ..spans import Span, contains_times

# Each is a logistic function's weight, midpoint and scale, chosen on development conversations.
_MARGIN_CURVE = 0.04, 0.3, -0.15
_DISTANCE_CURVE = 0.009, 2.0, 0.3
_MIN_TYPICAL_VALUE = 0.02
_MIN_VOICE_COSINE = 0.55
"""Stricter than in separation, since most recordings of a corpus do not contain a given voice."""


def match_speakers(
    windows: WindowAnalysis,
    spans_by_speaker: Mapping[str, Sequence[Span]],
    voice_embeddings: Mapping[str, np.ndarray],
) -> dict[str, str]:
    """Return the name in `voice_embeddings` of each speaker who matches one."""
    if not voice_embeddings:
        return {}
    names, voices = list(voice_embeddings), np.stack(list(voice_embeddings.values()))
    speakers = _compute_embeddings(windows, _find_solo_cells(windows, spans_by_speaker))
    return {
        speaker: names[cosines.argmax()]
        for speaker, cosines in zip(spans_by_speaker, speakers @ voices.T, strict=True)
        if cosines.max() > _MIN_VOICE_COSINE
    }


def estimate_confusion(
    windows: WindowAnalysis, spans_by_speaker: Mapping[str, Sequence[Span]]
) -> np.ndarray:
    """Return the (speakers, cells) expected fractions of a stem that are another person's speech.

    The evidence is a cell's distance from the speaker, and its margin over the next speaker. Both
    are relative to the speaker's median, so that they do not depend on the embedding's scale.
    """
    solo_cells = _find_solo_cells(windows, spans_by_speaker)
    distances = 1 - _compute_embeddings(windows, solo_cells) @ windows.embeddings.T
    fractions = np.zeros_like(distances)
    for index, cells in enumerate(solo_cells):
        evidence = [(distances[index], _DISTANCE_CURVE)]
        if len(distances) > 1:
            margins = np.delete(distances, index, axis=0).min(axis=0) - distances[index]
            evidence.append((margins, _MARGIN_CURVE))
        for values, (weight, midpoint, scale) in evidence:
            typical = max(float(np.median(values[cells])) if len(cells) else 0, _MIN_TYPICAL_VALUE)
            fractions[index] += (
                weight * (1 + np.tanh((values / typical - midpoint) / scale / 2)) / 2
            )
    return fractions


def _find_solo_cells(
    windows: WindowAnalysis, spans_by_speaker: Mapping[str, Sequence[Span]]
) -> list[np.ndarray]:
    times_s = (np.arange(len(windows.embeddings)) + 0.5) * CELL_S
    return [
        np.flatnonzero(contains_times(spans, times_s))
        for spans in remove_overlaps(spans_by_speaker).values()
    ]


def _compute_embeddings(windows: WindowAnalysis, cell_groups: list[np.ndarray]) -> np.ndarray:
    """Return the (groups, size) unit mean embeddings of the cells in `cell_groups`."""
    sums = np.stack([windows.cell_weights[c] @ windows.embeddings[c] for c in cell_groups])
    return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-20)
