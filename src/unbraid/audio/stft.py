"""The short-time Fourier transform, whole or streamed.

Spectra are (..., frames, bins), so that any run of frames is contiguous in memory. They are
scaled by 1 / sqrt(n_fft): NumPy computes unscaled transforms in float64, five times as slowly.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


@dataclass(frozen=True, eq=False)
class Stft:
    """An STFT with perfect reconstruction. Frame t ends at sample (t + 1) * hop."""

    analysis_window: np.ndarray
    synthesis_window: np.ndarray
    """Covers the end of the frame; its length is a multiple of the hop."""
    hop: int

    @classmethod
    def hann(cls, n_fft: int, hop: int, exponent: float = 1.0, padding: int = 0) -> Stft:
        """Return an STFT with a Hann window raised to `exponent`; `hop` must divide `n_fft`.

        The first `padding` of the window's `n_fft` samples are zeros.
        """
        analysis_window = np.pad(_make_hann_window(n_fft - padding) ** exponent, (padding, 0))
        overlap = np.square(analysis_window).reshape(-1, hop).sum(axis=0)
        synthesis_window = analysis_window / np.tile(overlap, n_fft // hop)
        return cls(analysis_window.astype(np.float32), synthesis_window.astype(np.float32), hop)

    @classmethod
    def low_latency(cls, n_fft: int, hop: int) -> Stft:
        """Return an STFT with `n_fft` samples of resolution and `2 * hop` of latency.

        The windows are Wood and Rouat's asymmetric pair (arXiv 1904.03130). Their product is a Hann
        window on the last `2 * hop` samples.
        """
        product = _make_hann_window(2 * hop)
        analysis_window = np.sqrt(
            np.concatenate([_make_hann_window(2 * (n_fft - hop))[: n_fft - hop], product[hop:]])
        )
        synthesis_window = product / np.maximum(analysis_window[-2 * hop :], 1e-12)
        return cls(analysis_window.astype(np.float32), synthesis_window.astype(np.float32), hop)

    @property
    def n_fft(self) -> int:
        return len(self.analysis_window)

    @property
    def bin_count(self) -> int:
        return self.n_fft // 2 + 1

    @property
    def delay(self) -> int:
        """Return the delay, in samples, from `StreamingStft` input to `StreamingIstft` output."""
        return len(self.synthesis_window) - self.hop

    def transform_frames(self, audio: np.ndarray) -> np.ndarray:
        """Return the spectra of the complete frames of `audio` (..., samples), without padding."""
        if audio.shape[-1] < self.n_fft:
            return np.zeros((*audio.shape[:-1], 0, self.bin_count), np.complex64)
        frames = sliding_window_view(audio, self.n_fft, axis=-1)[..., :: self.hop, :]
        return np.fft.rfft(frames * self.analysis_window, norm="ortho")

    def transform(self, audio: np.ndarray) -> np.ndarray:
        """Return the spectra of `audio` (..., samples), padded so that `inverse` is exact."""
        end_padding = self.delay + -audio.shape[-1] % self.hop
        padding = [(0, 0)] * (audio.ndim - 1) + [(self.n_fft - self.hop, end_padding)]
        return self.transform_frames(np.pad(audio, padding))

    def inverse(self, spectra: np.ndarray, sample_count: int) -> np.ndarray:
        """Return the `sample_count` samples of audio for which `transform` gave `spectra`."""
        return self.overlap_add(spectra)[..., self.delay : self.delay + sample_count]

    def overlap_add(self, spectra: np.ndarray) -> np.ndarray:
        """Return frames * hop + delay samples, of which `delay` at each end are incomplete."""
        windowed_frames = np.fft.irfft(spectra, self.n_fft, norm="ortho")[
            ..., -len(self.synthesis_window) :
        ]
        windowed_frames *= self.synthesis_window
        *batch_shape, frame_count, _ = windowed_frames.shape
        overlap = len(self.synthesis_window) // self.hop
        audio = np.zeros((*batch_shape, frame_count + overlap - 1, self.hop), windowed_frames.dtype)
        for hop_index in range(overlap):
            start = hop_index * self.hop
            audio[..., hop_index : hop_index + frame_count, :] += windowed_frames[
                ..., start : start + self.hop
            ]
        return audio.reshape(*batch_shape, -1)


class StreamingStft:
    """A forward STFT that accepts blocks of any length and returns the completed frames."""

    def __init__(self, stft: Stft, channel_count: int) -> None:
        self._stft = stft
        self._buffer = np.zeros((channel_count, stft.n_fft - stft.hop), np.float32)

    def push(self, block: np.ndarray) -> np.ndarray:
        """Return the (channels, frames, bins) that `block` completes; frames may be 0."""
        audio = np.concatenate([self._buffer, block], axis=-1)
        spectra = self._stft.transform_frames(audio)
        self._buffer = audio[:, spectra.shape[-2] * self._stft.hop :]
        return spectra


class StreamingIstft:
    """An inverse STFT that returns one hop of audio per frame, delayed by `stft.delay`."""

    def __init__(self, stft: Stft) -> None:
        self._stft = stft
        self._tail: np.ndarray | float = 0.0

    def push(self, spectra: np.ndarray) -> np.ndarray:
        """Return (..., frames * hop) samples for `spectra` (..., frames, bins)."""
        audio = self._stft.overlap_add(spectra)
        delay = self._stft.delay
        audio[..., :delay] += self._tail
        self._tail = audio[..., -delay:]
        return audio[..., :-delay]


def find_fast_fft_length(target_length: float) -> int:
    """Return the nearest 11-smooth integer within 0.5% of `target_length`, else the nearest one."""
    candidates = sorted(
        range(round(target_length * 0.995), round(target_length * 1.005) + 1),
        key=lambda n: abs(n - target_length),
    )
    return next((n for n in candidates if pow(2 * 3 * 5 * 7 * 11, 32, n) == 0), candidates[0])


def _make_hann_window(n_fft: int) -> np.ndarray:
    return np.sin(np.pi * np.arange(n_fft) / n_fft) ** 2
