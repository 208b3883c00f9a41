"""PESQ and STOI, from the libraries of the `eval` extra."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from ..audio import resample
from ..errors import require_extra

CHUNK_S = 20  # the PESQ library crashes on long audio, so recordings are scored in chunks

Measure = Callable[[np.ndarray, np.ndarray, int], float]
"""A function of a mono estimate, its reference and their sample rate."""


def pesq(estimate: np.ndarray, reference: np.ndarray, rate: int) -> float:
    """Return PESQ for up to `CHUNK_S` seconds of mono: wide-band if `rate` is at least 16 kHz.

    The result is NaN if either signal is silent or shorter than a quarter of a second.
    """
    with require_extra("eval"):
        import pesq as library

    if not (estimate.any() and reference.any()):
        return np.nan
    pesq_rate, mode = (16_000, "wb") if rate >= 16_000 else (8_000, "nb")
    pair = (resample(signal, rate, pesq_rate) for signal in (reference, estimate))
    value = library.pesq(pesq_rate, *pair, mode, on_error=library.PesqError.RETURN_VALUES)
    return float(value) if value > 0 else np.nan


def stoi(estimate: np.ndarray, reference: np.ndarray, rate: int) -> float:
    """Return the short-time objective intelligibility of mono, or NaN with too little speech."""
    with require_extra("eval"):
        import pystoi

    if len(reference) < 0.4 * rate or not reference.any():
        return np.nan
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", RuntimeWarning)
        value = pystoi.stoi(reference, estimate, rate)
    return np.nan if caught_warnings else float(value)


def find_installed_measures() -> dict[str, Measure]:
    """Return those of PESQ and STOI whose libraries are installed, by name."""
    measures = {"pesq": pesq, "pystoi": stoi}
    return {measure.__name__: measure for name, measure in measures.items() if find_spec(name)}
