"""Estimation of the number of speakers in a stereo recording and of their directions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from ...audio import Recording, Stft, StreamingStft, iter_chunks
from ...errors import UnbraidError
from ..recipe import Preset
from . import gcc
from .panning import Panning, find_pans
from .tdoa_histogram import MAX_SOURCES, TdoaHistogram, compute_onset_weights, find_peaks

_CHUNK_S = 10
_LAGS_PER_FRAME = 3072  # about 16 µs apart
_MAX_COLUMNS = 1024
_PUBLISHED_DELAYS = 128


@dataclass(frozen=True, eq=False)
class Scene:
    """The delays and directions of the speakers in a stereo recording, from left to right."""

    delays_s: np.ndarray
    """(speakers,): how much later each reaches the left microphone than the right one."""
    directions_deg: np.ndarray | None
    """(speakers,): 0 is straight ahead, −90 left and 90 right. None without the spacing."""
    spectrogram: np.ndarray
    """(delays, times): GCC-PHAT, with at most 1,024 columns however long the recording is."""
    delay_axis_s: np.ndarray
    time_axis_s: np.ndarray
    polarity: int = 1
    """−1 if one microphone is wired in reverse."""
    panning: Panning | None = None
    """Set if level differences distinguish the speakers. The delays are then 0."""

    def select_speakers(self, indices: np.ndarray) -> Scene:
        """Return the scene of the speakers at `indices`."""
        return replace(
            self,
            delays_s=self.delays_s[indices],
            directions_deg=None if self.directions_deg is None else self.directions_deg[indices],
            panning=self.panning and self.panning._replace(pans=self.panning.pans[indices]),
        )


def locate(
    recording: Recording,
    *,
    sources: int | None = None,
    spacing_m: float | None = None,
    preset: Preset = "default",
    delays_s: np.ndarray | None = None,
) -> Scene:
    """Estimate the number and the directions of the speakers in the stereo `recording`.

    Parameters
    ----------
    sources : int, optional
        The number of speakers, if known.
    spacing_m : float, optional
        The distance between the microphones. It narrows the search and gives directions.
    preset : "default" or "published"
        The default takes the peaks of a histogram of the onsets' delays. If it finds no second
        speaker and `spacing_m` is None, it tries level differences. The published method takes the
        peaks of the mean GCC-PHAT, and without `sources` keeps the higher of two clusters of them.
    delays_s : array, optional
        The speakers' delays, if known. They replace the estimates, and keep their order.
    """
    gcc.check_channels(recording.channels, recording.name)
    gcc.check_preset(preset)
    max_delay_s = validate_search_options(sources, spacing_m)
    panning = None
    if preset == "published":
        delays, axis, accumulator, polarity = _estimate_tdoas_from_mean_gcc(
            recording, sources, max_delay_s, spacing_m is not None
        )
    else:
        (delays, axis, accumulator, polarity), has_multiple_speakers = (
            _estimate_tdoas_from_histogram(recording, sources, max_delay_s)
        )
        if spacing_m is None and delays_s is None and not has_multiple_speakers:
            chunks = _iter_chunk_spectra(recording, _make_histogram_stft(recording.rate))
            if panning := find_pans(chunks, polarity, sources):
                delays = np.zeros_like(panning.pans)

    if delays_s is not None:
        delays = np.asarray(delays_s, float)
    directions = None
    if spacing_m is None:
        max_delay_s = max(1.5 * np.abs(delays).max(), 5e-4)
    else:
        directions = np.degrees(np.arcsin(np.clip(delays / max_delay_s, -1, 1)))
    is_displayed = np.abs(axis) <= max(1.1 * max_delay_s, 1e-4)
    columns, times = accumulator.finish()
    spectrogram = polarity * columns.T[is_displayed]
    return Scene(delays, directions, spectrogram, axis[is_displayed], times, polarity, panning)


def validate_search_options(sources: int | None, spacing_m: float | None) -> float:
    """Validate `sources` and `spacing_m`, and return the maximum delay to search, in seconds."""
    if sources is not None and not (isinstance(sources, Integral) and 1 <= sources <= MAX_SOURCES):
        raise UnbraidError(f"`sources` must be an integer from 1 to {MAX_SOURCES}, got {sources}.")
    return gcc.compute_max_delay(gcc.DEFAULT_MAX_SPACING_M if spacing_m is None else spacing_m)


def validate_delays(
    delays_ms: Sequence[float], sources: int | None, spacing_m: float | None
) -> None:
    """Check that `delays_ms` are those of 2 or more speakers, and fit `sources` and `spacing_m`."""
    max_delay_ms = 1000 * gcc.compute_max_delay(spacing_m or gcc.MAX_SPACING_M)
    if not 2 <= len(set(delays_ms)) == len(delays_ms) == (sources or len(delays_ms)) <= MAX_SOURCES:
        raise UnbraidError(
            f"`delays_ms` is {list(delays_ms)}; give a different delay for each of "
            f"{sources or f'2 to {MAX_SOURCES}'} speakers."
        )
    if not all(abs(delay_ms) <= max_delay_ms for delay_ms in delays_ms):
        raise UnbraidError(
            f"`delays_ms` is {list(delays_ms)}; the microphone spacing allows only "
            f"±{max_delay_ms:.2f} ms."
        )


class AngularSpectrogramAccumulator:
    """Average GCC frames into at most `_MAX_COLUMNS` columns, halving the resolution when full."""

    def __init__(self, delay_count: int, frame_s: float) -> None:
        self.sums = np.zeros((_MAX_COLUMNS, delay_count), np.float32)
        self._frame_s = frame_s
        self._frame_count = 0
        self._frames_per_column = 1

    def add(self, correlation: np.ndarray) -> None:
        frames = self._frame_count + np.arange(len(correlation))
        self._frame_count += len(correlation)
        while self._frame_count > self._frames_per_column * _MAX_COLUMNS:
            halved = self.sums[::2] + self.sums[1::2]
            self.sums = np.concatenate([halved, np.zeros_like(halved)])
            self._frames_per_column *= 2
        columns, starts = np.unique(frames // self._frames_per_column, return_index=True)
        self.sums[columns] += np.add.reduceat(correlation, starts)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns (times, delays) and the time of each."""
        starts = np.arange(0, self._frame_count, self._frames_per_column)
        counts = np.minimum(self._frame_count - starts, self._frames_per_column)
        means = self.sums[: len(starts)] / counts[:, None].astype(np.float32)
        return means, (starts + counts / 2) * self._frame_s


type _TdoaEstimate = tuple[np.ndarray, np.ndarray, AngularSpectrogramAccumulator, int]
"""The delays, the delay axis, the angular spectrogram and the polarity."""


def _make_histogram_stft(sample_rate: int) -> Stft:
    return gcc.make_stft(sample_rate, 0.016, 3)


def _estimate_tdoas_from_histogram(
    recording: Recording, sources: int | None, max_delay_s: float
) -> tuple[_TdoaEstimate, bool]:
    """Return the TDOA estimate, and whether the histogram clearly shows multiple speakers."""
    stft = _make_histogram_stft(recording.rate)
    # Search beyond `max_delay_s`, to dilute the counts of noise and detect a wrong spacing.
    search_range_s = 1.1 * max(max_delay_s, gcc.compute_max_delay(gcc.DEFAULT_MAX_SPACING_M))
    step = stft.n_fft / recording.rate / _LAGS_PER_FRAME
    lags = np.arange(-int(search_range_s / step), int(search_range_s / step) + 1)
    axis = step * lags
    accumulator = AngularSpectrogramAccumulator(len(axis), stft.hop / recording.rate)
    histograms = {1: TdoaHistogram(axis), -1: TdoaHistogram(axis)}
    for spectra in _iter_chunk_spectra(recording, stft):
        correlation = _compute_gcc(
            gcc.compute_coherence(spectra) * compute_onset_weights(spectra), lags
        )
        accumulator.add(correlation)
        for polarity, histogram in histograms.items():
            histogram.add(polarity * correlation)
    polarity = -1 if histograms[-1].peak_height_sum > 1.05 * histograms[1].peak_height_sum else 1

    is_feasible = np.abs(axis) <= 1.1 * max_delay_s + 3 * step
    counts = histograms[polarity].counts
    if counts[~is_feasible].sum() > counts[is_feasible].sum() + 10:
        raise UnbraidError(
            f"The delays in {recording.name} imply a microphone spacing above "
            f"{max_delay_s * gcc.SPEED_OF_SOUND:g} m; correct or omit the spacing."
        )
    delays = histograms[polarity].estimate_delays(sources, is_feasible)
    return (delays, axis, accumulator, polarity), histograms[polarity].has_multiple_speakers


def _estimate_tdoas_from_mean_gcc(
    recording: Recording, sources: int | None, max_delay_s: float, has_spacing: bool
) -> _TdoaEstimate:
    stft = gcc.make_published_stft(recording.rate)
    axis = np.linspace(-max_delay_s, max_delay_s, _PUBLISHED_DELAYS * (1 if has_spacing else 6))
    accumulator = AngularSpectrogramAccumulator(len(axis), stft.hop / recording.rate)
    for spectra in _iter_chunk_spectra(recording, stft):
        frequencies_hz = np.arange(spectra.shape[-1]) * recording.rate / stft.n_fft
        accumulator.add(
            (
                gcc.compute_coherence(spectra)
                @ gcc.compute_steering_vectors(axis, frequencies_hz).T
            ).real
        )
    curve = accumulator.sums.sum(axis=0)
    if not curve.any():  # silence
        return np.zeros(sources or 1), axis, accumulator, 1
    peak_indices = find_peaks(curve)
    source_count = sources or _count_high_peaks(curve[peak_indices])
    if len(peak_indices) < source_count:
        raise UnbraidError(
            f"The mean GCC-PHAT of {recording.name} has {len(peak_indices)} peak(s), but "
            f"`sources={source_count}`; the default preset resolves closer speakers."
        )
    return np.sort(axis[peak_indices[:source_count]]), axis, accumulator, 1


def _count_high_peaks(heights: np.ndarray) -> int:
    """Return the size of the upper cluster in the optimal 2-means split of descending `heights`."""

    def compute_inertia(source_count: int) -> float:
        return sum(len(group) * group.var() for group in np.split(heights, [source_count]))

    return min(range(1, len(heights)), key=compute_inertia, default=1)


def _compute_gcc(phasors: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return the GCC of `phasors` at `lags`, as (frames, lags), by an inverse FFT."""
    correlation = np.fft.irfft(phasors, _LAGS_PER_FRAME, norm="ortho")
    return correlation.take(lags, axis=-1) * (_LAGS_PER_FRAME**0.5 / 2)


def _iter_chunk_spectra(recording: Recording, stft: Stft) -> Iterator[np.ndarray]:
    """Yield speech-band spectra, then raise if the channels carry no directional information."""
    streaming_stft = StreamingStft(stft, 2)
    bin_count = gcc.MAX_SPEECH_FREQUENCY_HZ * stft.n_fft // recording.rate + 1
    gram, frame_count = np.zeros((2, 2)), 0
    for block in iter_chunks(recording.blocks("Locating"), _CHUNK_S * recording.rate):
        spectra = streaming_stft.push(block)[..., :bin_count]
        frame_count += spectra.shape[1]
        centred = block - block.mean(axis=1, keepdims=True, dtype=np.float64)
        gram += centred @ centred.T
        if spectra.shape[1]:
            yield spectra
    if frame_count and gram.any():
        _check_channels_differ(gram, recording.name)


def _check_channels_differ(gram: np.ndarray, name: str) -> None:
    left, right = gram.diagonal()
    if min(left, right) < 1e-5 * max(left, right):
        problem = f"The {'left' if left < right else 'right'} channel of {name} is silent"
    elif gram[0, 1] ** 2 > (1 - 1e-5) * left * right:
        problem = f"Both channels of {name} contain the same signal"
    else:
        return
    raise gcc.NoDirectionsError(
        f"{problem}, so there are no directions to separate by; learn a voice and pass it as "
        "`voices`, or use denoise to remove noise."
    )
