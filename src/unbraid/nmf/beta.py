"""The names of β-divergences."""

from numbers import Real

import numpy as np

from ..errors import UnbraidError

BETA_NAMES = {"itakura-saito": 0.0, "kullback-leibler": 1.0, "frobenius": 2.0}
"""The values that scikit-learn's `beta_loss` accepts."""


def resolve_beta(beta: float | str) -> float:
    """Return the exponent for `beta`, which is a finite number or a key of `BETA_NAMES`."""
    if isinstance(beta, str) and beta in BETA_NAMES:
        return BETA_NAMES[beta]
    if isinstance(beta, Real) and np.isfinite(float(beta)):
        return float(beta)
    names = ", ".join(map(repr, BETA_NAMES))
    raise UnbraidError(f"beta is {beta!r}; pass a finite number, or one of {names}.")
