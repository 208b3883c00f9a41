"""The pass over a recording: segment its sliding windows, and embed its cells.

A frame lasts 40 ms, a cell 5 frames and a window 10 s. A window starts every 7.6 s, and has up to
three local speakers, whose order means nothing in any other window.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import parallel
from ..audio import Recording, iter_chunks_with_context, resample_blocks
from .embedding import FRAME_SAMPLE_COUNT, encode_audio
from .network import EMBEDDING_SIZE, SAMPLE_RATE
from .segmentation import LOCAL_SPEAKER_COUNT, Segmenter

FRAME_S = FRAME_SAMPLE_COUNT / SAMPLE_RATE
CELL_FRAME_COUNT = 5
CELL_S = CELL_FRAME_COUNT * FRAME_S
WINDOW_FRAME_COUNT = 250
STEP_FRAME_COUNT = 190
WINDOW_TAPER = np.hanning(WINDOW_FRAME_COUNT + 2)[1:-1] ** 0.5

_STEP_SAMPLE_COUNT = STEP_FRAME_COUNT * FRAME_SAMPLE_COUNT
_WINDOW_SAMPLE_COUNT = WINDOW_FRAME_COUNT * FRAME_SAMPLE_COUNT
_OVERLAP_SAMPLE_COUNT = _WINDOW_SAMPLE_COUNT - _STEP_SAMPLE_COUNT
_WINDOWS_PER_CHUNK = 4
_POOLING_RADIUS_S = 0.9
_SPEECH_PRESENCE = 0.2
_MIN_CELL_WEIGHT_S = 0.3 * CELL_S


@dataclass(frozen=True, eq=False)
class WindowAnalysis:
    """All that clustering needs of a recording, in about 10 MB an hour."""

    activities: np.ndarray
    """(windows, local speakers, frames) probabilities, as float16."""
    overlaps: np.ndarray
    """(windows, frames) probabilities that two speakers are active, as float16."""
    embeddings: np.ndarray
    """(cells, size) unit embeddings of the speaker around each cell, as float16."""
    duration_s: float

    @cached_property
    def solo_activities(self) -> np.ndarray:
        """Return `activities`, without the frames of overlaps."""
        return compute_solo_activities(self.activities, self.overlaps)

    @cached_property
    def speech(self) -> np.ndarray:
        """Return each frame's probability that anyone speaks."""
        return self.stitch(self.activities.sum(axis=1, dtype=np.float32) - self.overlaps)

    @cached_property
    def overlap(self) -> np.ndarray:
        """Return each frame's probability that two speak."""
        return self.stitch(self.overlaps)

    @cached_property
    def cell_weights(self) -> np.ndarray:
        """Return the seconds of each cell in which one speaker is alone."""
        solo = (self.speech - self.overlap).clip(0, 1) ** 2
        return solo.reshape(-1, CELL_FRAME_COUNT).sum(axis=1) * np.float32(FRAME_S)

    @cached_property
    def solo_cells(self) -> np.ndarray:
        """Return the indices of the cells in which one speaker is alone for long enough."""
        return np.flatnonzero(self.cell_weights >= min(_MIN_CELL_WEIGHT_S, self.cell_weights.max()))

    @cached_property
    def change_probabilities(self) -> np.ndarray:
        """Return the probability that the local speaker changes before each of `solo_cells`."""
        cells, window_cells = self.solo_cells, self.get_window_cells()
        solos = self.sum_cell_activities()
        previous = np.full(len(self.cell_weights), -1)
        previous[cells[1:]] = cells[:-1]
        offsets = (previous[window_cells] - window_cells[:, :1])[:, None]
        earlier = np.take_along_axis(solos, offsets.clip(0), axis=2) * (offsets >= 0)
        same, total = (
            np.bincount(window_cells.ravel(), values.ravel())[cells]
            for values in ((solos * earlier).sum(axis=1), solos.sum(axis=1) * earlier.sum(axis=1))
        )
        return (total - same + 1e-6) / (total + 2e-6)

    def sum_cell_activities(self, windows: slice = slice(None)) -> np.ndarray:
        """Return the (windows, local speakers, cells) seconds that each speaks alone."""
        solos = self.solo_activities[windows]
        cells = solos.reshape(*solos.shape[:2], -1, CELL_FRAME_COUNT)
        return cells.sum(axis=-1, dtype=np.float32) * np.float32(FRAME_S)

    def stitch(self, values: np.ndarray) -> np.ndarray:
        """Return the tapered mean over windows of (windows, frames) `values`, for each frame."""
        frames = self.get_window_frames().ravel()
        sums = np.bincount(frames, (values * WINDOW_TAPER).ravel())
        return (sums / np.bincount(frames, np.tile(WINDOW_TAPER, len(values)))).astype(np.float32)

    def get_window_frames(self) -> np.ndarray:
        """Return the (windows, frames) indices of the windows' frames in the recording."""
        starts = np.arange(len(self.activities)) * STEP_FRAME_COUNT
        return np.add.outer(starts, np.arange(WINDOW_FRAME_COUNT))

    def get_window_cells(self) -> np.ndarray:
        """Return the (windows, cells) indices of the windows' cells in the recording."""
        return self.get_window_frames()[:, ::CELL_FRAME_COUNT] // CELL_FRAME_COUNT


def analyze_windows(recording: Recording, segmenter: Segmenter) -> WindowAnalysis:
    """Segment and embed `recording`, in chunks of windows on every core."""
    sample_count = 0

    def downmix_block(block: np.ndarray) -> np.ndarray:
        nonlocal sample_count
        sample_count += block.shape[1]
        return downmix(block)[None]

    def analyze_chunk(chunk: tuple[np.ndarray, slice]) -> tuple[np.ndarray, np.ndarray] | None:
        [samples], core = chunk
        is_covered = core.start > 0 and len(samples) - core.start <= _OVERLAP_SAMPLE_COUNT
        return None if is_covered else _analyze_chunk(segmenter, samples[core.start :])

    mono = map(downmix_block, recording.blocks("Finding speakers"))
    blocks = resample_blocks(mono, recording.rate, SAMPLE_RATE)
    step = _WINDOWS_PER_CHUNK * _STEP_SAMPLE_COUNT
    chunks = iter_chunks_with_context(blocks, step, _OVERLAP_SAMPLE_COUNT)
    results = [result for result in parallel.imap(analyze_chunk, chunks) if result]
    window_parts, cell_parts = zip(
        *results or [_analyze_chunk(segmenter, np.zeros(1))], strict=True
    )
    # Adjacent chunks share some cells, of which each keeps the half that has more context.
    shared_count = (WINDOW_FRAME_COUNT - STEP_FRAME_COUNT) // CELL_FRAME_COUNT
    cuts = [(shared_count // 2, len(part) - (shared_count + 1) // 2) for part in cell_parts]
    embeddings = np.concatenate(
        [
            cell_parts[0][: cuts[0][0]],
            *(part[start:end] for part, (start, end) in zip(cell_parts, cuts, strict=True)),
            cell_parts[-1][cuts[-1][1] :],
        ]
    )
    probabilities = np.concatenate(window_parts)
    duration_s = sample_count / recording.rate
    return WindowAnalysis(probabilities[:, :-1], probabilities[:, -1], embeddings, duration_s)


def downmix(block: np.ndarray) -> np.ndarray:
    """Return the channels' sum without DC, inverting those that would cancel the loudest one."""
    centered = block - block.mean(axis=1, keepdims=True)
    if len(block) == 1:
        return centered[0]
    normalized = centered / np.abs(centered).max(initial=1e-30)
    products = normalized @ normalized.T
    energies = products.diagonal()
    loudest = energies.argmax()
    is_inverted = products[loudest] < -0.5 * np.sqrt(energies * energies[loudest])
    return np.where(is_inverted == is_inverted[0], 1, -1).astype(np.float32) @ centered


def compute_solo_activities(activities: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    return np.maximum(activities - overlaps[:, None], 0)


def _analyze_chunk(segmenter: Segmenter, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of the windows in `samples`, and the embeddings of their cells."""
    starts = range(0, max(len(samples) - _OVERLAP_SAMPLE_COUNT, 1), _STEP_SAMPLE_COUNT)
    windows = [samples[start : start + _WINDOW_SAMPLE_COUNT] for start in starts]
    probabilities = np.empty((len(starts), LOCAL_SPEAKER_COUNT + 1, WINDOW_FRAME_COUNT), np.float32)
    frame_centers = (np.arange(WINDOW_FRAME_COUNT) + 0.5) * FRAME_SAMPLE_COUNT
    for length in set(map(len, windows)):  # only the recording's last window can be shorter
        indices = [index for index, window in enumerate(windows) if len(window) == length]
        batch = np.stack([windows[index] for index in indices])
        probabilities[indices] = segmenter.segment_windows(batch, frame_centers)

    frame_count = (len(starts) - 1) * STEP_FRAME_COUNT + WINDOW_FRAME_COUNT
    embeddings = np.zeros((frame_count // CELL_FRAME_COUNT, EMBEDDING_SIZE), np.float16)
    if probabilities.max() > _SPEECH_PRESENCE:
        frames = encode_audio(samples)
        memberships = _compute_cell_memberships(probabilities, frame_count)
        embeddings[:] = frames.pool(memberships[:, : len(frames.attention)])
    return probabilities.astype(np.float16), embeddings


def _compute_cell_memberships(probabilities: np.ndarray, frame_count: int) -> np.ndarray:
    """Return (cells, frames) weights of the nearby frames in which a cell's speaker is alone."""
    activities = probabilities[:, :-1]
    solos = compute_solo_activities(activities, probabilities[:, -1])
    cell_activities = activities.reshape(*activities.shape[:2], -1, CELL_FRAME_COUNT).mean(axis=-1)
    affinities = cell_activities.mT @ (solos + 0.05 * activities) + 1e-3
    affinities *= np.hanning(affinities.shape[1] + 2)[1:-1, None]
    memberships = np.zeros((frame_count // CELL_FRAME_COUNT, frame_count), np.float32)
    for window, affinity in enumerate(affinities):
        start = window * STEP_FRAME_COUNT
        memberships[start // CELL_FRAME_COUNT :, start:][: len(affinity), :WINDOW_FRAME_COUNT] += (
            affinity
        )
    offsets_s = (np.arange(-frame_count, frame_count) - CELL_FRAME_COUNT // 2) * FRAME_S
    kernel = (1 - (offsets_s / _POOLING_RADIUS_S) ** 4).clip(0).astype(np.float32)
    memberships *= sliding_window_view(kernel, frame_count)[:0:-CELL_FRAME_COUNT]
    return memberships / memberships.max(axis=1, keepdims=True)
