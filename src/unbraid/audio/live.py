"""The base class of real-time STFT filters."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UnbraidError
from .blocks import join
from .recording import to_channels_first, to_float32, validate_channel_count
from .stft import Stft, StreamingIstft, StreamingStft

_MIN_LATENCY_MS, _MAX_LATENCY_MS = 2, 32
_MAX_FRAMES = 32  # at a time, so that a long block needs no more memory than a short one


def compute_latency_hop(sample_rate: int, latency_ms: float) -> int:
    """Return the longest hop at which `Stft.low_latency` stays within `latency_ms`."""
    if not _MIN_LATENCY_MS <= latency_ms <= _MAX_LATENCY_MS:
        raise UnbraidError(
            f"The latency must be {_MIN_LATENCY_MS} to {_MAX_LATENCY_MS} ms, got {latency_ms:g}."
        )
    return int(sample_rate * latency_ms / 2000)


class LiveFilter(ABC):
    """A streaming filter that returns one output sample per input sample.

    Subclasses implement `_filter` on spectra.
    """

    def __init__(self, stft: Stft, channel_count: int, output_shape: tuple[int, ...]) -> None:
        validate_channel_count(channel_count)
        self.latency_samples = stft.delay + stft.hop
        """Output sample n + latency_samples belongs to input sample n."""
        self.channels = channel_count
        self.hop = stft.hop
        """Samples between frames: the block length that adds no latency."""
        self._step = _MAX_FRAMES * stft.hop
        self._streaming_stft = StreamingStft(stft, channel_count)
        self._streaming_istft = StreamingIstft(stft)
        self._output_buffer = np.zeros((*output_shape, stft.hop), np.float32)

    def push(self, block: ArrayLike) -> np.ndarray:
        """Filter `block`, (channels, samples) or mono (samples,), and return as many samples."""
        audio = to_float32(to_channels_first(block, "The block"), "The block")
        if len(audio) != self.channels:
            raise UnbraidError(
                f"The block has {len(audio)} channel(s), but this stream takes {self.channels}; "
                "give (channels, samples)."
            )
        outputs, sample_count = [self._output_buffer], audio.shape[1]
        for start in range(0, sample_count, self._step):
            spectra = self._streaming_stft.push(audio[:, start : start + self._step])
            if spectra.size:
                output = self._streaming_istft.push(self._filter(spectra))
                outputs.append(output.reshape(*self._output_buffer.shape[:-1], -1))
        output = join(outputs)
        self._output_buffer = output[..., sample_count:].copy()
        return output[..., :sample_count]

    def flush(self) -> np.ndarray:
        """Return the last `latency_samples` of the stream."""
        return self.push(np.zeros((self.channels, self.latency_samples), np.float32))

    @abstractmethod
    def _filter(self, spectra: np.ndarray) -> np.ndarray:
        """Return the output spectra (..., frames, bins) for `spectra` (channels, frames, bins)."""
