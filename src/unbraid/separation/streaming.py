"""Chunked, multithreaded STFT-domain separation of a recording of any length."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import parallel
from ..audio import (
    Recording,
    Stft,
    StreamingIstft,
    StreamingStft,
    iter_chunks,
    iter_chunks_with_context,
)
from ..audio.blocks import BLOCK_SAMPLES

_OFFSET_RADIUS = 2  # half-second frames on each side
_SYNTHESIS_FRAMES = 48  # few enough to stay in cache


def iter_local_offsets(recording: Recording, progress_label: str) -> Iterator[np.ndarray]:
    """Yield (2, channels, samples) blocks: `recording` without its DC offset, and that offset.

    The offset is a running median of short means, so it follows a fade and ignores an impulse.
    """
    size, radius = recording.rate // 2, _OFFSET_RADIUS
    blocks = recording.blocks(progress_label)
    for chunk, core in iter_chunks_with_context(blocks, 8 * radius * size, 2 * radius * size):
        starts = np.arange(0, chunk.shape[1], size)
        counts = np.diff(starts, append=chunk.shape[1])
        means = np.add.reduceat(chunk, starts, axis=1, dtype=np.float64) / counts
        padded = np.pad(means, [(0, 0), (radius, radius)], "reflect")
        medians = np.median(sliding_window_view(padded, 2 * radius + 1, axis=1), axis=-1)
        positions = np.arange(core.start, core.stop)
        offset = np.array(
            [np.interp(positions, starts + size / 2, row) for row in medians], np.float32
        )
        yield np.stack([chunk[:, core] - offset, offset])


def separate_without_offset(
    recording: Recording,
    separate: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]],
    dc_fractions: np.ndarray,
    progress_label: str,
) -> Iterator[np.ndarray]:
    """Yield the stems that `separate` makes of the centred blocks, plus `dc_fractions` of the DC.

    An offset would leak into the low bins and cause a discontinuity at both ends.
    """
    first_copy, second_copy = itertools.tee(iter_local_offsets(recording, progress_label))
    blocks = iter_chunks(separate(centred for centred, _ in first_copy), BLOCK_SAMPLES)
    offsets = iter_chunks((offset for _, offset in second_copy), BLOCK_SAMPLES)
    for stems, offset in zip(blocks, offsets, strict=True):
        yield stems + dc_fractions[:, None, None] * offset


def separate_channels(
    separate: Callable[[np.ndarray], np.ndarray], spectra: np.ndarray
) -> np.ndarray:
    """Return (stems, channels, frames, bins), calling `separate` on each distinct channel."""
    stems: list[np.ndarray] = []
    for index, channel in enumerate(spectra):
        duplicates = (n for n in range(index) if np.array_equal(spectra[n], channel))
        duplicate = next(duplicates, None)
        stems.append(separate(channel) if duplicate is None else stems[duplicate])
    return np.stack(stems, axis=1)


def stream_stems(
    blocks: Iterable[np.ndarray],
    stft: Stft,
    estimate: Callable[[np.ndarray], np.ndarray],
    reconstruct: Callable[[np.ndarray, np.ndarray], np.ndarray],
    chunk_frames: int,
    context_frames: int = 0,
) -> Iterator[np.ndarray]:
    """Yield (stems, channels, samples) blocks with the same total length as `blocks`.

    `estimate` maps a chunk's spectra (channels, frames, bins) to a compact array with the same
    frames, and runs on worker threads. `reconstruct` maps a few frames of that array and of the
    mixture to the stems' spectra.
    """
    pending_sample_count = 0  # read but not yet yielded

    def iter_spectra() -> Iterator[np.ndarray]:
        nonlocal pending_sample_count
        streaming_stft = None
        for block in blocks:
            streaming_stft = streaming_stft or StreamingStft(stft, len(block))
            pending_sample_count += block.shape[1]
            yield streaming_stft.push(block).mT
        if streaming_stft:
            yield streaming_stft.push(np.zeros((len(block), stft.n_fft - 1), np.float32)).mT

    def process_chunk(chunk: tuple[np.ndarray, slice]) -> tuple[np.ndarray, np.ndarray]:
        frames, core = np.ascontiguousarray(chunk[0].mT), chunk[1]
        return estimate(frames)[..., core, :], frames[:, core]

    streaming_istft = StreamingIstft(stft)
    delay_to_trim = stft.delay
    for estimates, frames in parallel.imap(
        process_chunk, iter_chunks_with_context(iter_spectra(), chunk_frames, context_frames)
    ):
        for start in range(0, frames.shape[1], _SYNTHESIS_FRAMES):
            frame_slice = slice(start, start + _SYNTHESIS_FRAMES)
            audio = streaming_istft.push(
                reconstruct(estimates[..., frame_slice, :], frames[:, frame_slice])
            )
            stems = audio[..., delay_to_trim : delay_to_trim + pending_sample_count]
            delay_to_trim, pending_sample_count = 0, pending_sample_count - stems.shape[-1]
            yield stems
