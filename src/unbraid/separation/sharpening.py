"""Sharper masks: less of the other sources in each stem, at the cost of more distortion."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..audio import Stft, find_fast_fft_length
from .features import FRAME_S
from .streaming import stream_stems

MAX_SHARPNESS = 8

_CHUNK_FRAMES = 128


def sharpen_stems(
    blocks: Iterable[np.ndarray], sample_rate: int, channel_count: int, sharpness: float
) -> Iterator[np.ndarray]:
    """Yield the (stems, channels, samples) `blocks` after `sharpen_spectra`, with the same sum."""
    hop = find_fast_fft_length(FRAME_S * sample_rate / 4)

    def sharpen_chunk(spectra: np.ndarray) -> np.ndarray:
        return sharpen_spectra(spectra.reshape(-1, channel_count, *spectra.shape[1:]), sharpness)

    return stream_stems(
        (block.reshape(len(block) * channel_count, block.shape[-1]) for block in blocks),
        Stft.hann(4 * hop, hop),
        sharpen_chunk,
        lambda stems, _: stems,
        _CHUNK_FRAMES,
    )


def sharpen_spectra(stems: np.ndarray, sharpness: float) -> np.ndarray:
    """Raise each bin's ratio masks over `stems` (axis 0) to the power `sharpness`.

    A stem whose mask falls is attenuated, and what it loses goes to the others by their new masks.
    """
    magnitudes = np.abs(stems)
    relative = magnitudes / (magnitudes.max(axis=0) + np.float32(1e-30)) + np.float32(1e-4)
    sharpened = relative ** np.float32(sharpness)
    masks = sharpened / sharpened.sum(axis=0)
    kept = stems * np.minimum(masks * relative.sum(axis=0) / relative, 1)
    return kept + masks * (stems - kept).sum(axis=0)
