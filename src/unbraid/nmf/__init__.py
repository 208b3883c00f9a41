"""Non-negative matrix factorisation, V ≈ WH, under any β-divergence.

The scikit-learn estimator `NMF` is imported on first use. It is not in `__all__`, so that
`from unbraid.nmf import *` works without scikit-learn.
"""

from typing import TYPE_CHECKING, Any

from ..errors import require_extra
from .engine import Factorization
from .factorization import exemplars, factorize

if TYPE_CHECKING:
    from .estimator import NMF as NMF

__all__ = ["Factorization", "exemplars", "factorize"]


def __getattr__(name: str) -> Any:
    if name != "NMF":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with require_extra("sklearn"):
        from .estimator import NMF
    return NMF
