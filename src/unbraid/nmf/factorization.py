"""The public NMF functions: argument validation and initialization."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from ..errors import UnbraidError
from .beta import resolve_beta
from .engine import Factorization, Solver, solve_problem
from .problem import (
    ACTIVATIONS,
    DICTIONARY,
    Matrix,
    MatrixLike,
    Penalty,
    Problem,
    Variant,
    compute_column_norms,
    compute_mean,
)
from .validation import split_mask, validate_data_matrix, validate_matrix


def factorize(
    V: MatrixLike,
    rank: int | None = None,
    *,
    beta: float | str = 1,
    sparsity: float = 0,
    variant: Variant = "snmf",
    solver: Solver = "fast",
    W: MatrixLike | None = None,
    H: MatrixLike | None = None,
    update_W: bool | Sequence[bool] | np.ndarray = True,
    max_iter: int = 200,
    tol: float = 2e-4,
    seed: int = 0,
    jit: bool = True,
) -> Factorization:
    """Find non-negative W and H that minimise D_β(V | WH) + sparsity · sum(H).

    Parameters
    ----------
    V : array, masked array or SciPy sparse matrix, shape (bins, frames)
        Non-negative. The cost excludes masked entries, and zeros if `beta` ≤ 0. A sparse matrix
        stays sparse if `beta` is 1 or 2. float32 is computed in float32, all else in float64.
    rank : int
        Number of atoms. May be omitted if `W` or `H` is given.
    beta : float or str
        0 or "itakura-saito", 1 or "kullback-leibler", 2 or "frobenius" (half the squared error).
    sparsity : float
        Weight μ of the L1 penalty on H. With 0, either variant is plain NMF.
    variant : "snmf" or "nmf+s"
        SNMF has unit-length atoms inside the cost, and so scales fixed atoms to unit length too.
        NMF+S rescales the atoms that it learns after each step, which can raise the cost.
    solver : "fast" or "mu"
        "mu" is the published multiplicative update, under which zeros in W and H stay zero.
    W, H : arrays, shapes (bins, atoms) and (atoms, frames)
        The initial factors, which are not modified. Random if not given.
    update_W : bool, or one bool for each atom
        Which atoms are learned.
    max_iter, tol
        Stop when the cost changes by less than `tol` of itself per iteration. 0 never stops early.
    seed : int
        Seed of the random initial factors.
    jit : bool
        False uses only NumPy. Iterations are slower, but Numba is not loaded, which saves time in
        a process that solves a few small problems. It requires a dense `V`.
    """
    V, is_missing = split_mask(V)
    V = validate_data_matrix(V)
    W = None if W is None else validate_matrix(W, "W", V.dtype)
    H = None if H is None else validate_matrix(H, "H", V.dtype)
    rank = _validate_rank(rank, V, W, H)
    _validate_settings(sparsity, variant, solver, max_iter, tol)
    if not jit and not isinstance(V, np.ndarray):
        raise UnbraidError("jit=False requires a dense V; omit jit, or pass V.toarray().")
    is_learned = _get_learned_mask(update_W, rank, W)

    # W first, as in scikit-learn, unless H is random and would degrade W. The NumPy solver's
    # constants assume H first.
    first_axis = DICTIONARY if jit and H is not None else ACTIVATIONS
    W, H = _initialize_factors(V, rank, W, H, seed)
    order = np.argsort(~is_learned, kind="stable")
    problem = Problem(
        V,
        W.take(order, axis=1),
        H[order].T,
        learned_count=int(is_learned.sum()),
        beta=resolve_beta(beta),
        penalties=(Penalty(), Penalty(l1=float(sparsity))),
        variant=variant,
        first_axis=first_axis,
        is_missing=is_missing,
    )
    fit = solve_problem(problem, solver, max_iter, tol, jit=jit)
    inverse_order = np.argsort(order)
    return Factorization(fit.W[:, inverse_order], fit.H[inverse_order], fit.costs)


def exemplars(V: MatrixLike, rank: int, *, seed: int = 0) -> np.ndarray:
    """Return a (bins, rank) dictionary of random non-silent frames of V, at unit length."""
    V = validate_matrix(V, "V")
    nonsilent_indices = np.flatnonzero(V.any(axis=0))
    if not isinstance(rank, Integral) or not 1 <= rank <= len(nonsilent_indices):
        raise UnbraidError(
            f"rank is {rank!r}, but V has {len(nonsilent_indices)} frames that are not silent; "
            "pass an integer from 1 to that count."
        )
    atoms = V[:, np.random.default_rng(seed).choice(nonsilent_indices, rank, replace=False)]
    return atoms / compute_column_norms(atoms)


def _initialize_factors(
    V: Matrix, rank: int, W: np.ndarray | None, H: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `W` and `H`, random where they are None, so that WH has the mean of V."""
    rng = np.random.default_rng(seed)
    if W is None:
        W = rng.uniform(0.05, 1, (V.shape[0], rank)).astype(V.dtype)
    if H is None:
        H = rng.uniform(0.05, 1, (rank, V.shape[1])).astype(V.dtype)
        H *= compute_mean(V) / float(W.mean(axis=0) @ H.mean(axis=1) or 1)
    return W, H


def _validate_rank(rank: int | None, V: Matrix, W: np.ndarray | None, H: np.ndarray | None) -> int:
    if rank is None:
        rank = W.shape[1] if W is not None else len(H) if H is not None else None
    if not isinstance(rank, Integral) or rank < 1:
        raise UnbraidError(f"rank is {rank!r}; pass an integer number of atoms, 1 or more.")
    for name, factor, shape in [("W", W, (V.shape[0], rank)), ("H", H, (rank, V.shape[1]))]:
        if factor is not None and factor.shape != shape:
            raise UnbraidError(
                f"{name} has shape {factor.shape}, but V {V.shape} at rank {rank} needs {shape}."
            )
    return int(rank)


def _validate_settings(
    sparsity: float, variant: str, solver: str, max_iter: int, tol: float
) -> None:
    for name, value, valid, expected in [
        ("sparsity", sparsity, isinstance(sparsity, Real) and 0 <= sparsity < np.inf, "0 or more"),
        ("variant", variant, variant in ("snmf", "nmf+s"), '"snmf" or "nmf+s"'),
        ("solver", solver, solver in ("fast", "mu"), '"fast" or "mu"'),
        (
            "max_iter",
            max_iter,
            isinstance(max_iter, Integral) and max_iter >= 0,
            "an integer from 0",
        ),
        ("tol", tol, isinstance(tol, Real) and tol >= 0, "0 or more"),
    ]:
        if not valid:
            raise UnbraidError(f"{name} is {value!r}; pass {expected}.")


def _get_learned_mask(
    update_W: bool | Sequence[bool] | np.ndarray, rank: int, W: np.ndarray | None
) -> np.ndarray:
    is_learned = np.asarray(update_W)
    if is_learned.dtype != bool or is_learned.shape not in [(), (rank,)]:
        raise UnbraidError(
            f"update_W must be True, False, or one of those for each of {rank} atoms."
        )
    if W is None and not is_learned.all():
        raise UnbraidError("update_W marks atoms as fixed, but W is None; pass W.")
    return np.broadcast_to(is_learned, rank)
