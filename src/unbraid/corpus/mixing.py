"""Mixing recordings at a given signal-to-noise ratio."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording, collect_blocks, iter_chunks, resample_blocks
from ..audio.blocks import BLOCK_SAMPLES
from ..audio.recording import to_array
from ..errors import UnbraidError

Length = Literal["min", "max"]

_MAX_SNR_DB = 120


def mix(
    sources: Iterable[ArrayLike], rate: int, *, snr_db: float = 0, length: Length = "min"
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mixture, and the (sources, [channels,] samples) that sum to it.

    The first source keeps its level, and each of the others is set `snr_db` below it in power.
    `length` cuts all to the shortest ("min") or pads them to the longest ("max").
    """
    arrays = [to_array(source, "A source") for source in sources]
    recordings = [Recording.from_array(x, rate, f"Source {n}") for n, x in enumerate(arrays, 1)]
    blocks = iter_scaled_sources(recordings, rate, snr_db, length)
    lengths = [array.shape[-1] for array in arrays]
    scaled = collect_blocks(blocks, min(lengths) if length == "min" else max(lengths))
    if all(array.ndim == 1 for array in arrays):
        scaled = scaled[:, 0]
    return scaled.sum(axis=0), scaled


def iter_scaled_sources(
    recordings: Sequence[Recording], sample_rate: int, snr_db: float, length: Length
) -> Iterator[np.ndarray]:
    """Yield the sources of `mix` at `sample_rate`, in blocks of (sources, channels, samples)."""
    if len(recordings) < 2:
        raise UnbraidError(f"Mixing requires two or more recordings, got {len(recordings)}.")
    if not abs(snr_db) <= _MAX_SNR_DB:
        raise UnbraidError(f"The SNR is {snr_db} dB; give one within ±{_MAX_SNR_DB} dB.")
    if length not in ("min", "max"):
        raise UnbraidError(f'`length` is {length!r}; give "min" or "max".')
    channel_count = max(recording.channels for recording in recordings)
    for recording in recordings:
        if recording.channels not in (1, channel_count):
            raise UnbraidError(
                f"{recording.name} has {recording.channels} channels and another has "
                f"{channel_count}; convert it to match, or to mono."
            )

    def iter_stacked_blocks(label: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield stacked blocks, and each source's length without padding."""
        streams = [
            iter_chunks(
                resample_blocks(r.blocks(None if n else label), r.rate, sample_rate), BLOCK_SAMPLES
            )
            for n, r in enumerate(recordings)
        ]
        for blocks in itertools.zip_longest(*streams, fillvalue=np.zeros((1, 0), np.float32)):
            lengths = np.array([block.shape[1] for block in blocks])
            block_length = lengths.min() if length == "min" else lengths.max()
            if not block_length:
                return
            stacked = np.zeros((len(blocks), channel_count, block_length), np.float32)
            for row, block in zip(stacked, blocks, strict=True):
                row[:, : block.shape[1]] = block[:, :block_length]
            yield stacked, np.minimum(lengths, block_length)

    energy, sample_counts = np.zeros((2, len(recordings)))
    for stacked, lengths in iter_stacked_blocks("Measuring"):
        energy += np.square(stacked, dtype=np.float64).sum(axis=(1, 2))
        sample_counts += lengths
    if not energy.all():
        silent_name = recordings[int(np.argmin(energy))].name
        raise UnbraidError(f"{silent_name} is silent where it is used, so no gain can set the SNR.")
    power = energy / sample_counts
    gains = np.sqrt(power[0] / power) * 10 ** (-snr_db / 20)
    gains[0] = 1
    return (
        stacked * gains[:, None, None].astype(np.float32)
        for stacked, _ in iter_stacked_blocks("Mixing")
    )
