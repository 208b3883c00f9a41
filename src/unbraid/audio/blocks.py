"""Concatenation and rechunking of block streams. Time is the last axis."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

BLOCK_SAMPLES = 1 << 16


def join(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return `blocks` concatenated along the time axis."""
    return np.concatenate(list(blocks), axis=-1)


def collect_blocks(blocks: Iterable[np.ndarray], max_sample_count: int) -> np.ndarray:
    """Concatenate `blocks` into one preallocated array, at half the peak memory of `join`."""
    stream, filled_count = iter(blocks), 0
    first_block = next(stream)
    output = np.empty((*first_block.shape[:-1], max_sample_count), first_block.dtype)
    for block in itertools.chain([first_block], stream):
        output[..., filled_count : filled_count + block.shape[-1]] = block
        filled_count += block.shape[-1]
    return output[..., :filled_count]


def iter_chunks(blocks: Iterable[np.ndarray], step: int, margin: int = 0) -> Iterator[np.ndarray]:
    """Yield chunks of `step` samples from `blocks`, with `margin` extra samples on each side.

    The last chunk may be shorter. Margins beyond the stream's ends repeat the edge sample, so that
    a DC offset causes no discontinuity.
    """
    pending: list[np.ndarray] = []
    pending_count = 0
    for block in blocks:
        if not block.shape[-1]:
            continue
        if not pending:
            pending, pending_count = [np.repeat(block[..., :1], margin, axis=-1)], margin
        pending.append(block)
        pending_count += block.shape[-1]
        if pending_count >= step + 2 * margin:
            buffer = join(pending)
            while buffer.shape[-1] >= step + 2 * margin:
                yield buffer[..., : step + 2 * margin]
                buffer = buffer[..., step:]
            pending, pending_count = [buffer], buffer.shape[-1]
    if pending_count > margin:
        buffer = join([*pending, np.repeat(pending[-1][..., -1:], margin, axis=-1)])
        for start in range(0, pending_count - margin, step):
            yield buffer[..., start : start + step + 2 * margin]


def iter_chunks_with_context(
    blocks: Iterable[np.ndarray], step: int, margin: int
) -> Iterator[tuple[np.ndarray, slice]]:
    """Yield chunks as `iter_chunks` does, but without padding beyond the stream's ends.

    Each chunk comes with the slice that excludes its margins. `margin` must not exceed `step`.
    """
    left_context: list[np.ndarray] = []
    for chunk, next_chunk in itertools.pairwise(itertools.chain(iter_chunks(blocks, step), [None])):
        assert chunk is not None
        right_context = [] if next_chunk is None else [next_chunk[..., :margin]]
        start = margin if left_context else 0
        yield join([*left_context, chunk, *right_context]), slice(start, start + chunk.shape[-1])
        left_context = [chunk[..., chunk.shape[-1] - margin :]]


def iter_excerpts(
    blocks: Iterable[np.ndarray], spans: Iterable[tuple[int, int]]
) -> Iterator[np.ndarray]:
    """Yield the samples from the start to the end of each of `spans`, reading `blocks` once.

    Spans may overlap, but their starts must not decrease. Excerpts are cut at the stream's end,
    and the iteration stops at the first span that starts beyond it.
    """
    stream = iter(blocks)
    pending: list[np.ndarray] = []
    pending_end = 0
    for start, end in spans:
        while pending_end < end and (block := next(stream, None)) is not None:
            pending_end += block.shape[-1]
            pending = [*pending, block] if pending_end > start else []
        if pending_end <= start:
            return
        buffer = pending[0] if len(pending) == 1 else join(pending)
        pending = [buffer[..., start - pending_end :]]
        yield pending[0][..., : end - start]
