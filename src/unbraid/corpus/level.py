"""The active speech level of ITU-T P.56, with the filters and constants that VOICEBOX uses."""

import itertools
from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording

_TAIL_S, _SMOOTHING_S, _HANGOVER_S = 0.35, 0.03, 0.2
_MARGIN_DB = 15.9
_THRESHOLD_COUNT = 20  # 3 dB apart, down from the loudest
_EXPONENT_BIAS = 1100  # makes every float64 exponent a histogram index


class ActiveLevel(NamedTuple):
    db: float
    """Power while speech is active, relative to full scale; minus infinity for silence."""
    activity: float
    """The fraction of the time that it is active."""


def active_level(audio: ArrayLike, rate: int) -> ActiveLevel:
    """Return the active level of (samples,) or (channels, samples) `audio`, averaging channels."""
    recording = Recording.from_array(audio, rate)
    return measure_active_level(recording.blocks(), recording.rate, recording.channels)


def measure_active_level(
    blocks: Iterable[np.ndarray], sample_rate: int, channel_count: int
) -> ActiveLevel:
    """Return the `active_level` of a stream of `blocks`."""
    from scipy.ndimage import maximum_filter1d
    from scipy.signal import lfilter, sosfilt

    band = _design_speech_band_filter(sample_rate)
    pole = np.exp(-1 / (sample_rate * _SMOOTHING_S))
    hangover_count = ceil(_HANGOVER_S * sample_rate)
    band_state, envelope_state = np.zeros((len(band), channel_count, 2)), np.zeros(2)
    exponent_buffer = np.zeros(hangover_count, np.int32)
    histogram = np.zeros(2 * _EXPONENT_BIAS)
    energy = 0.0
    tail = np.zeros((channel_count, ceil(_TAIL_S * sample_rate)))
    for block in filter(np.size, itertools.chain(blocks, [tail])):
        filtered, band_state = sosfilt(band, block, zi=band_state)
        power = np.square(filtered).mean(axis=0)
        energy += power.sum()
        envelope, envelope_state = lfilter(
            [(1 - pole) ** 2], [1, -2 * pole, pole**2], np.sqrt(power), zi=envelope_state
        )
        exponents = np.frexp(np.square(envelope) + 1e-300)[1] + _EXPONENT_BIAS
        exponent_buffer = np.concatenate([exponent_buffer[-hangover_count:], exponents])
        extended = maximum_filter1d(
            exponent_buffer, hangover_count + 1, origin=hangover_count // 2
        )[hangover_count:]
        histogram += np.bincount(extended, minlength=len(histogram))
    if not energy:
        return ActiveLevel(-np.inf, 0.0)

    loudest = np.flatnonzero(histogram)[-1]
    active_sample_counts = np.cumsum(histogram[loudest::-1])[:_THRESHOLD_COUNT]
    levels = 10 * np.log10(energy / active_sample_counts)
    thresholds = 10 * np.log10(2) * (loudest - _EXPONENT_BIAS - 1 - np.arange(len(levels)))
    excess = levels - thresholds - _MARGIN_DB
    crossings = np.flatnonzero((excess[:-1] < 0) & (excess[1:] >= 0))
    if len(crossings):
        pair = slice(crossings[0], crossings[0] + 2)
        level = np.interp(0, excess[pair], levels[pair])
    else:
        level = levels[-1 if excess[-1] <= 0 else 0]
    return ActiveLevel(float(level), float(energy / histogram.sum() / 10 ** (level / 10)))


@cache
def _design_speech_band_filter(sample_rate: int) -> np.ndarray:
    """Return fifth-order Chebyshev II sections: −0.25 dB at 200 Hz and 5.5 kHz, −50 dB beyond."""
    from scipy.signal import cheby2

    # SciPy takes the stopband edge, which after prewarping is this factor from the passband edge.
    edge_ratio = np.cosh(np.arccosh(np.sqrt((10**5 - 1) / (10**0.025 - 1))) / 5)
    edges = [(200, 1 / edge_ratio, "highpass")] + [(5500, edge_ratio, "lowpass")] * (
        sample_rate >= 12_100
    )
    sections = []
    for frequency_hz, factor, kind in edges:
        stop = 2 / np.pi * np.arctan(np.tan(np.pi * frequency_hz / sample_rate) * factor)
        sections.append(cheby2(5, 50, stop, kind, output="sos"))
    return np.vstack(sections)
