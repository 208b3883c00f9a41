"""SI-SDR (Le Roux et al., 2019) and BSS-eval's SDR, SIR and SAR (Vincent et al., 2006).

Every ratio follows from correlations, which are accumulated block by block. BSS-eval libraries
need whole signals in memory.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..audio import iter_chunks
from ..audio.recording import to_array

FILTER_TAPS = 512
LIMIT_DB = 120.0  # ratios are clipped to this, so that a perfect estimate has a finite score
_N_FFT = 1 << 14


class Correlations(NamedTuple):
    lagged: np.ndarray
    """(channels, references, signals, lags): Σ_t reference[t] · signal[t + lag]."""
    energy: np.ndarray
    """(channels, signals)"""


def si_sdr(estimate: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Return the scale-invariant SDR of `estimate` in dB, along the last axis."""
    x, s = (np.asarray(to_array(audio), np.float64) for audio in (estimate, reference))
    target = np.vecdot(x, s) ** 2 / np.vecdot(s, s)
    return _compute_ratio_db(target, np.vecdot(x, x) - target)


def compute_correlations(blocks: Iterable[np.ndarray], reference_count: int) -> Correlations:
    """Accumulate `blocks` of (signals, channels, samples), whose first signals are references."""
    stream = iter(blocks)
    first = next(stream)
    zero = np.zeros_like(first[..., :1])  # repeated by `iter_chunks` to fill the last margin
    step = _N_FFT - 2 * FILTER_TAPS
    cross: np.ndarray = np.zeros(())
    energy: np.ndarray = np.zeros(())
    for chunk in iter_chunks(itertools.chain([first], stream, [zero]), step, FILTER_TAPS):
        extended = chunk[..., FILTER_TAPS:].astype(np.float64).swapaxes(0, 1)
        core = extended[..., :-FILTER_TAPS]
        reference_spectra = np.fft.rfft(core[:, :reference_count, None], _N_FFT)
        cross = cross + reference_spectra.conj() * np.fft.rfft(extended[:, None], _N_FFT)
        energy = energy + np.vecdot(core, core)
    return Correlations(np.fft.irfft(cross)[..., :FILTER_TAPS], energy)


def compute_ratios(lagged: np.ndarray, energy: np.ndarray) -> dict[str, np.ndarray]:
    """Score every signal against every reference, in one channel of `Correlations`.

    Returns (references, other signals) in dB for each ratio, with NaN where it is undefined.
    """
    from scipy.linalg import toeplitz

    reference_count = len(lagged)
    nonsilent_indices = np.flatnonzero(energy[:reference_count])
    scaled_energy, filtered_energy = np.full(
        (2, reference_count, len(energy) - reference_count), np.nan
    )
    projected_energy = np.zeros(len(energy) - reference_count)
    if len(nonsilent_indices):
        grams = [
            [toeplitz(lagged[i, j], lagged[j, i]) for j in nonsilent_indices]
            for i in nonsilent_indices
        ]
        products = [lagged[i, reference_count:].T for i in nonsilent_indices]
        projected_energy = _compute_projected_energy(np.block(grams), np.vstack(products))
        for row, i in enumerate(nonsilent_indices):
            scaled_energy[i] = lagged[i, reference_count:, 0] ** 2 / energy[i]
            filtered_energy[i] = _compute_projected_energy(grams[row][row], products[row])
    total = energy[reference_count:]
    # Interference is what the other references explain, so it is undefined without any.
    sir = _compute_ratio_db(
        filtered_energy,
        projected_energy - filtered_energy
        if len(nonsilent_indices) > 1
        else filtered_energy * np.nan,
    )
    return {
        "si_sdr": _compute_ratio_db(scaled_energy, total - scaled_energy),
        "sdr": _compute_ratio_db(filtered_energy, total - filtered_energy),
        "sir": sir,
        "sar": np.where(
            np.isnan(filtered_energy),
            np.nan,
            _compute_ratio_db(projected_energy, total - projected_energy),
        ),
    }


def _compute_projected_energy(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Return the energy of each signal's projection onto the span of the delayed references."""
    from scipy.linalg import cholesky, solve_triangular

    # Diagonal loading keeps the matrix positive definite for tones and duplicate references.
    factor = cholesky(gram + np.diag(1e-12 * gram.diagonal()), lower=True, check_finite=False)
    return np.square(solve_triangular(factor, products, lower=True, check_finite=False)).sum(0)


def _compute_ratio_db(signal_energy: np.ndarray, error_energy: np.ndarray) -> np.ndarray:
    limit = 10 ** (LIMIT_DB / 10)
    ratio = signal_energy / np.maximum(
        error_energy, np.maximum(signal_energy / limit, np.finfo(float).tiny)
    )
    return 10 * np.log10(np.maximum(ratio, 1 / limit))
