"""Separation guided by turns: one speaker gets all of a segment, and only overlaps are masked."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import parallel
from ..audio import Recording, iter_excerpts
from ..audio.blocks import BLOCK_SAMPLES
from ..spans import Span, tabulate_spans
from .estimators import MaskEstimator

_GRID_S = 0.04
"""Segments start at multiples of this, and cross-fade over this duration."""
_TURN_MARGINS_S = (-0.3, 0.4)  # an overlap often starts earlier and ends later than it is detected
_CONTEXT_S = 0.4
_MAX_SEGMENT_S = 12


class Segment(NamedTuple):
    """A span with constant `speakers`, which lasts until the next segment's start."""

    start_s: float
    speakers: tuple[int, ...]


def plan_segments(
    speaker_spans: Sequence[Sequence[Span]], *, fill_pauses: bool
) -> tuple[Segment, ...]:
    """Return the segments of the speakers' spans, from time 0 on.

    With `fill_pauses`, the speakers before and after a pause each get the nearer half of it.
    """
    padded = [np.reshape(spans, (-1, 2)) + _TURN_MARGINS_S for spans in speaker_spans]
    boundaries, is_active = tabulate_spans(np.round(spans / _GRID_S).clip(0) for spans in padded)
    intervals = [
        (start, end, tuple(np.flatnonzero(column).tolist()))
        for (start, end), column in zip(itertools.pairwise(boundaries), is_active.T, strict=True)
        if column.any()
    ]
    segments: list[Segment] = []
    previous_end = 0.0
    for start, end, speakers in intervals:
        if fill_pauses:
            start = (previous_end + start) // 2 if segments else 0
        elif start > previous_end:
            segments.append(Segment(previous_end * _GRID_S, ()))
        segments.append(Segment(start * _GRID_S, speakers))
        previous_end = end
    if not (fill_pauses and segments):
        segments.append(Segment(previous_end * _GRID_S, ()))
    return tuple(next(group) for _, group in itertools.groupby(segments, lambda s: s.speakers))


def iter_segment_stems(
    recording: Recording,
    segments: Sequence[Segment],
    estimator: MaskEstimator,
    stem_indices: Sequence[int],
) -> Iterator[np.ndarray]:
    """Yield (stems, channels, samples) blocks that sum to `recording`.

    `stem_indices` gives each speaker's stem, then any for `estimator`'s residual and for
    segments without a speaker. A stem is exactly 0 outside the segments of its speakers.
    """
    speaker_count, stem_count = len(estimator.speaker_dictionaries), max(stem_indices) + 1
    half_fade = max(int(_GRID_S * recording.rate) // 2 - 1, 1)
    fade_in = np.sin(np.linspace(0, np.pi / 2, 2 * half_fade, dtype=np.float32)) ** 2
    margin = half_fade + round(_CONTEXT_S * recording.rate)

    def separate_excerpt(job: tuple[_Chunk, np.ndarray]) -> tuple[_Chunk, list[int], np.ndarray]:
        chunk, excerpt = job
        stems = [stem_indices[speaker] for speaker in chunk.speakers]
        if len(estimator.dc_fractions) > speaker_count or not stems:
            stems += stem_indices[speaker_count:]
        if len(set(stems)) == 1:
            stems, sources = stems[:1], excerpt[None]
        else:
            dictionaries = [estimator.speaker_dictionaries[s] for s in chunk.speakers]
            subset = replace(estimator, speaker_dictionaries=dictionaries)
            sources = _mask_excerpt(subset, excerpt, recording.rate)
        offset = max(chunk.start - margin, 0)
        kept = slice(max(chunk.start - half_fade, 0) - offset, chunk.end + half_fade - offset)
        return chunk, stems, sources[..., kept]

    def sum_into_stems(stems: list[int], sources: np.ndarray) -> np.ndarray:
        block = np.zeros((stem_count, *sources.shape[1:]), np.float32)
        for stem, source in zip(stems, sources, strict=True):
            block[stem] += source
        return block

    chunks, planned = itertools.tee(_iter_chunks(segments, recording.rate))
    spans = ((max(chunk.start - margin, 0), chunk.end + margin) for chunk in planned)
    jobs = zip(chunks, iter_excerpts(recording.blocks("Separating"), spans), strict=False)
    tail = np.zeros((stem_count, recording.channels, 0), np.float32)
    for chunk, stems, sources in parallel.imap(separate_excerpt, jobs):
        tail_start = chunk.end - half_fade - max(chunk.start - half_fade, 0)
        head, body, next_tail = np.split(sources, [tail.shape[-1], tail_start], axis=-1)
        if head.size:
            yield tail + fade_in[: head.shape[-1]] * (sum_into_stems(stems, head) - tail)
        for start in range(0, body.shape[-1], BLOCK_SAMPLES):
            yield sum_into_stems(stems, body[..., start : start + BLOCK_SAMPLES])
        tail = sum_into_stems(stems, next_tail)


class _Chunk(NamedTuple):
    """A segment, or a part of a long one, in samples."""

    start: int
    end: int
    speakers: tuple[int, ...]


def _iter_chunks(segments: Sequence[Segment], sample_rate: int) -> Iterator[_Chunk]:
    """Yield chunks without end, since the recording's length is known only when it is read."""
    max_count = _MAX_SEGMENT_S * sample_rate
    starts = [round(segment.start_s * sample_rate) for segment in segments]
    for segment, (start, end) in zip(segments, itertools.pairwise(starts), strict=False):
        boundaries = np.linspace(start, end, (end - start) // max_count + 2).round().astype(int)
        for chunk_start, chunk_end in itertools.pairwise(boundaries.tolist()):
            yield _Chunk(chunk_start, chunk_end, segment.speakers)
    for start in itertools.count(starts[-1], max_count):
        yield _Chunk(start, start + max_count, segments[-1].speakers)


def _mask_excerpt(estimator: MaskEstimator, excerpt: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the (masks, channels, samples) sources of `excerpt`, which sum to it."""
    offset = excerpt.mean(axis=1, keepdims=True)
    stft = estimator.make_stft(sample_rate)
    spectra = stft.transform(excerpt - offset)
    sources = stft.inverse(estimator.estimate_spectra(spectra, sample_rate), excerpt.shape[1])
    return sources + estimator.dc_fractions[:, None, None] * offset
