"""Sample rate conversion."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from .recording import to_array


def resample(audio: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Return `audio`, (samples,) or (channels, samples), resampled from `rate` to `new_rate`."""
    audio = to_array(audio)
    return audio if rate == new_rate else soxr.resample(audio.T, rate, new_rate).T


def resample_blocks(
    blocks: Iterable[np.ndarray], sample_rate: int, new_sample_rate: int
) -> Iterator[np.ndarray]:
    """Resample a stream of float32 (channels, samples), with the same result as `resample`."""
    if sample_rate == new_sample_rate:
        yield from blocks
        return
    stream = None
    for block in blocks:
        stream = stream or soxr.ResampleStream(sample_rate, new_sample_rate, len(block))
        yield stream.resample_chunk(np.ascontiguousarray(block.T)).T
    if stream:
        yield stream.resample_chunk(np.zeros((0, len(block)), np.float32), last=True).T
