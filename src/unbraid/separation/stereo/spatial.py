"""A full-rank spatial model: each speaker has a 2 × 2 covariance R in each frequency bin.

From GCC-NMF's masks, a mixture of complex angular Gaussians (Ito et al., 2016) learns R, assuming
one speaker per time-frequency point. That initializes the local Gaussian model (Duong et al., 2010)
with the mixture covariance Σ = Σ_s v_s R_s, which gives a multichannel Wiener filter.

Internal arrays are (bins, channels or speakers, frames). Each bin is whitened, so that float32 is
precise enough even where the two channels are almost identical.
"""

from dataclasses import dataclass

import numpy as np

from ...parallel import imap
from . import hermitian
from .gcc import TINY
from .hermitian import IDENTITY, TRACE_WEIGHTS

_EM_ITERATIONS = 20
_ADAPT_ITERATIONS = 6
_WIENER_ITERATIONS = 10
_ACTIVITY_BINS = 30  # about 120 Hz to either side, over which a speaker's activity is pooled
_ACTIVITY_STEP = 16  # bins that share one estimate of it
_MASK_WEIGHT = 0.1  # of the GCC-NMF masks in the mixture weights; prevents permutations
_BAND_BINS = 64  # so that a band's arrays stay in the cache
_VARIANCE_BINS = 4  # to either side
_VARIANCE_SMOOTHING = 0.7
_PRIOR_FRAMES = 10.0  # prior weight of the whole recording's covariances in one chunk
_EXACT_FRAMES = 1000.0  # prior weight of covariances that are computed from exact pans
_FLOOR = 1e-7


@dataclass(frozen=True, eq=False)
class SpatialModel:
    dewhitening_matrix: np.ndarray
    """(bins, 2, 2): maps whitened vectors to microphone signals."""
    covariances: np.ndarray
    """(bins, speakers, 4): whitened, packed, with a trace of 1."""
    frame_count: float = 0.0
    """The weight of `covariances` as a prior, in frames."""


def fit_model(
    spectra: np.ndarray, speaker_activity: np.ndarray, masks: np.ndarray
) -> tuple[SpatialModel, np.ndarray]:
    """Return a model fitted to `spectra` (2, frames, bins), and the speakers' images.

    `masks` (speakers, frames, bins) initialize the fit, and `speaker_activity` (speakers, frames)
    is each speaker's prior weight. The images are (speakers, 2, frames, bins).
    """
    dewhitening_matrix = _compute_dewhitening_matrix(spectra)
    uninformative_prior = SpatialModel(
        dewhitening_matrix, np.zeros((len(dewhitening_matrix), len(masks), 4), np.float32)
    )
    return _estimate_images(
        spectra,
        speaker_activity,
        uninformative_prior,
        np.ascontiguousarray(masks.transpose(2, 0, 1)),
    )


def build_panned_model(spectra: np.ndarray, gains: np.ndarray) -> SpatialModel:
    """Return a model of speakers with the same `gains` (speakers, 2) at every frequency."""
    dewhitening_matrix = _compute_dewhitening_matrix(spectra)
    covariances = hermitian.outer(np.linalg.solve(dewhitening_matrix, gains.T)).mT
    return SpatialModel(
        dewhitening_matrix, _normalize_covariances(covariances).astype(np.float32), _EXACT_FRAMES
    )


def apply_model(
    model: SpatialModel, spectra: np.ndarray, speaker_activity: np.ndarray
) -> np.ndarray:
    """Return the images of one chunk's `spectra`, after adapting `model` to them."""
    return _estimate_images(spectra, speaker_activity, model, None)[1]


def _compute_dewhitening_matrix(spectra: np.ndarray) -> np.ndarray:
    vectors = spectra.transpose(2, 0, 1).astype(np.complex128, order="C")
    covariance = hermitian.outer(vectors).mean(axis=-1)
    level = hermitian.trace(covariance)
    covariance += (_FLOOR * level + 1e-12 * level.max() + TINY) * IDENTITY
    return np.linalg.cholesky(hermitian.unpack(covariance))


def _estimate_images(
    spectra: np.ndarray, speaker_activity: np.ndarray, prior: SpatialModel, masks: np.ndarray | None
) -> tuple[SpatialModel, np.ndarray]:
    vectors = np.ascontiguousarray(spectra.transpose(2, 0, 1))
    whitened_spectra = np.linalg.inv(prior.dewhitening_matrix).astype(np.complex64) @ vectors
    covariances, variances = _run_em(whitened_spectra, speaker_activity, prior, masks)
    images = np.empty((covariances.shape[1], *spectra.shape), np.complex64)

    def filter_band(band: slice) -> np.ndarray:
        refined, powers = _refine_parameters(
            whitened_spectra[band],
            prior.frame_count * prior.covariances[band],
            covariances[band],
            variances[band],
        )
        filters = (prior.dewhitening_matrix[band, None] @ hermitian.unpack(refined)).astype(
            np.complex64
        )
        filtered = _apply_mixture_precision(whitened_spectra[band], refined, powers)[1]
        images[..., band] = (powers[:, :, None] * (filters @ filtered[:, None])).transpose(
            1, 2, 3, 0
        )
        return refined

    bands = (
        slice(start, start + _BAND_BINS) for start in range(0, len(whitened_spectra), _BAND_BINS)
    )
    learned = np.concatenate(list(imap(filter_band, bands)))
    return SpatialModel(prior.dewhitening_matrix, learned, _PRIOR_FRAMES), images


def _run_em(
    whitened_spectra: np.ndarray,
    speaker_activity: np.ndarray,
    prior: SpatialModel,
    masks: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return R and the variances v from EM, initialized with `masks` or else with `prior`.

    A speaker's mixture weight at each point is their mean posterior over the neighbouring bins of
    that frame, which prevents permutations between bins.
    """
    directions = hermitian.outer(whitened_spectra)
    power = directions[:, :1] + directions[:, 1:2] + _FLOOR
    directions /= power
    saturated_power = power / (power + 0.3 * np.median(power, axis=-1, keepdims=True))
    weighted_directions = np.ascontiguousarray((2 * saturated_power * directions).mT)

    bins = np.arange(len(whitened_spectra))
    gaps = bins[::_ACTIVITY_STEP, None] + _ACTIVITY_STEP / 2 - bins
    pooling = _normalize_rows(1 / (1 + (gaps / _ACTIVITY_BINS) ** 2))

    def compute_posteriors(
        covariances: np.ndarray, activity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        quadratic_forms = (hermitian.inverse(covariances) * TRACE_WEIGHTS) @ directions
        quadratic_forms += 1e-6
        activity *= speaker_activity
        activity /= hermitian.determinant(covariances)
        activity /= np.square(quadratic_forms)
        activity /= activity.sum(axis=1, keepdims=True)
        return activity, quadratic_forms

    if masks is None:
        uniform = np.ones((len(whitened_spectra), *speaker_activity.shape), np.float32)
        posteriors, quadratic_forms = compute_posteriors(prior.covariances, uniform)
    else:
        posteriors, quadratic_forms = masks, np.ones_like(masks)
    weight_floor = 1e-3 if masks is None else 1e-3 + _MASK_WEIGHT * masks
    for _ in range(_ADAPT_ITERATIONS if masks is None else _EM_ITERATIONS):
        covariances = _normalize_covariances(
            (posteriors / quadratic_forms) @ weighted_directions
            + prior.frame_count * prior.covariances
        )
        activity = np.tensordot(pooling, posteriors, 1)[bins // _ACTIVITY_STEP]
        activity += weight_floor
        posteriors, quadratic_forms = compute_posteriors(covariances, activity)
    return covariances, quadratic_forms * (power / 2) * (posteriors + 1e-3) + _FLOOR


def _refine_parameters(
    whitened_spectra: np.ndarray, prior: np.ndarray, covariances: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take majorisation steps on R and v (Sawada et al., 2013), smoothing log v over bins.

    `prior` is a `SpatialModel`'s `covariances` times its `frame_count`.
    """
    bins = np.arange(len(whitened_spectra))
    smoothing = _VARIANCE_SMOOTHING * _normalize_rows(abs(bins[:, None] - bins) <= _VARIANCE_BINS)
    smoothing[bins, bins] += 1 - _VARIANCE_SMOOTHING
    prior_frames = hermitian.trace(prior)
    for _ in range(_WIENER_ITERATIONS):
        precision, filtered = _apply_mixture_precision(whitened_spectra, covariances, variances)
        outer_products = hermitian.outer(filtered)

        current = covariances.astype(np.float64)
        expected = variances @ precision.mT + prior_frames * hermitian.inverse(current)
        observed = hermitian.compute_congruence(current, variances @ outer_products.mT) + prior
        observed += _FLOOR * (hermitian.trace(observed) + _FLOOR) * IDENTITY
        updated = hermitian.geometric_mean(hermitian.inverse(expected), observed).astype(np.float32)

        weights = covariances * TRACE_WEIGHTS
        multipliers = np.sqrt(np.abs((weights @ outer_products) / (weights @ precision)))
        log_variances = np.log(variances * multipliers * hermitian.trace(updated) + _FLOOR)
        covariances, variances = (
            _normalize_covariances(updated),
            np.exp(np.tensordot(smoothing, log_variances, 1)),
        )
    return covariances, variances


def _apply_mixture_precision(
    whitened_spectra: np.ndarray, covariances: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Σ⁻¹, packed as (bins, 4, frames), and Σ⁻¹x."""
    precision = hermitian.adjugate(covariances).mT @ variances
    precision /= hermitian.determinant(precision.mT).mT
    return precision, hermitian.multiply(precision, whitened_spectra)


def _normalize_covariances(covariances: np.ndarray) -> np.ndarray:
    definite = hermitian.apply_diagonal_loading(covariances)
    return definite / hermitian.trace(definite)


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
