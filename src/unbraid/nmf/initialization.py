"""The estimator's initial factors, in scikit-learn's orientation: X ≈ W @ H.

For the same `random_state` they equal scikit-learn's, up to rounding.
"""

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.extmath import randomized_svd

from ..errors import UnbraidError
from .problem import Matrix, compute_mean

type RandomState = int | np.random.RandomState | None

_NNDSVD_THRESHOLD = 1e-6  # smaller entries count as zeros, for X with a maximum of at least 1


def initialize_factors(
    X: Matrix, component_count: int, method: str | None, random_state: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return W (samples, components) and H (components, features) for the `init` `method`."""
    has_enough_singular_vectors = component_count <= min(X.shape)
    method = method or ("nndsvda" if has_enough_singular_vectors else "random")
    mean = compute_mean(X)
    if method == "random":
        rng = check_random_state(random_state)
        H, W = (
            np.abs(rng.standard_normal(shape).astype(X.dtype)) * (mean / component_count) ** 0.5
            for shape in [(component_count, X.shape[1]), (X.shape[0], component_count)]
        )
        return W, H
    if not has_enough_singular_vectors:
        raise UnbraidError(
            f"init={method!r} requires n_components <= {min(X.shape)} for X of shape {X.shape}, "
            f"got {component_count}; pass init='random'."
        )
    W, H = _compute_nndsvd(X, component_count, random_state)
    rng = check_random_state(random_state)
    for factor in (W, H):
        is_zero = factor < _NNDSVD_THRESHOLD * min(float(X.max()), 1) ** 0.5
        if method == "nndsvdar":
            factor[is_zero] = np.abs(rng.standard_normal(is_zero.sum())) * mean / 100
        else:
            factor[is_zero] = mean if method == "nndsvda" else 0
    return W, H


def _compute_nndsvd(
    X: Matrix, component_count: int, random_state: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative double SVD of `X` (Boutsidis and Gallopoulos, 2008).

    Each pair of singular vectors is replaced by its positive or its negative parts, whichever
    have the larger product of norms.
    """
    U, singular_values, Vt = randomized_svd(X, component_count, random_state=random_state)
    vectors = [U.T, Vt]

    def compute_norms(signs: np.ndarray | int) -> np.ndarray:
        return np.array([np.linalg.norm(np.maximum(signs * x, 0), axis=1) for x in vectors])

    is_positive = compute_norms(1).prod(axis=0) > compute_norms(-1).prod(axis=0)
    signs = np.where(is_positive, 1, -1).astype(X.dtype)[:, None]
    norms = compute_norms(signs)
    scales = np.sqrt(singular_values * norms.prod(axis=0)) / np.where(norms > 0, norms, 1)
    Wt, H = (np.maximum(signs * x, 0) * s[:, None] for x, s in zip(vectors, scales, strict=True))
    return Wt.T, H
