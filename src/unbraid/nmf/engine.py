"""Solving a `Problem`: scaling, the choice of divergence and solver, and the stopping rule."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .. import parallel
from .adaptive import AdaptiveSolver
from .divergence import Divergence
from .least_squares import LeastSquaresSolver
from .problem import TINY, Penalty, Problem, compute_mean
from .published import FLOOR, PublishedSolver
from .squared_error import SquaredErrorDivergence
from .tiled import TiledDivergence

Solver = Literal["fast", "mu"]

_CONVERGENCE_ITERATIONS = 3
# Below these sizes, waking Python's threads takes longer than they save.
_MIN_THREADED_TILED_ENTRIES = 500_000
_MIN_THREADED_KERNEL_WORK = 7_000_000  # stored entries × atoms, for dense V
_SPARSE_WORK_FACTOR = 10  # the time for a stored entry of sparse V, relative to dense V


@dataclass(frozen=True)
class Factorization:
    W: np.ndarray
    """(bins, atoms)"""
    H: np.ndarray
    """(atoms, frames)"""
    costs: np.ndarray
    """Divergence plus sparsity penalty, at the start and after each iteration."""

    @property
    def iterations(self) -> int:
        return len(self.costs) - 1


def solve_problem(
    problem: Problem, solver: Solver, max_iter: int, tol: float, *, jit: bool = True
) -> Factorization:
    """Return the factors that `solver` reaches from those of `problem`, which is not modified."""
    # Solvers work on V and W near 1, so that their floors do not depend on the input's scale.
    V_scale = compute_mean(problem.V) or 1.0
    W_scale = 1.0 if problem.variant else float(problem.W.max()) or 1.0
    scaled = _exclude_zeros(_scale_problem(problem, V_scale, W_scale))
    if scaled.is_missing is not None:  # no term of the cost would update these entries
        scaled.W[scaled.is_missing.all(axis=1), : scaled.learned_count] = 0
    if scaled.variant == "snmf":
        scaled.normalize_atoms(scaled.W.shape[1])
    fixed_atoms = scaled.W[:, scaled.learned_count :].copy()
    costs = _iterate(scaled, solver, max_iter, tol, jit)
    if max_iter:
        scaled.normalize_atoms(scaled.learned_count)
    scaled.W[:, scaled.learned_count :] = fixed_atoms  # as they were before any solver's floor
    return Factorization(
        scaled.W * W_scale, scaled.Ht.T * (V_scale / W_scale), costs * V_scale**problem.beta
    )


def _scale_problem(problem: Problem, V_scale: float, W_scale: float) -> Problem:
    """Return an equivalent copy of `problem`, with V divided by `V_scale` and W by `W_scale`."""
    scales, cost_scale = (W_scale, V_scale / W_scale), V_scale**problem.beta
    W, Ht = (
        np.divide(x, scale, order="C") for x, scale in zip(problem.factors, scales, strict=True)
    )
    W_penalty, H_penalty = (
        Penalty(l1 * scale / cost_scale, l2 * scale**2 / cost_scale)
        for (l1, l2), scale in zip(problem.penalties, scales, strict=True)
    )
    V = problem.V
    if not isinstance(V, np.ndarray) and problem.beta not in (1, 2):
        V = V.toarray()  # other divergences need every entry of Λ
    V = (V / V_scale).astype(W.dtype, copy=False)
    return replace(problem, V=V, W=W, Ht=Ht, penalties=(W_penalty, H_penalty))


def _exclude_zeros(problem: Problem) -> Problem:
    """Mark the zeros of V as missing if β ≤ 0, where their divergence is infinite for every Λ."""
    if problem.beta > 0 or problem.V.min() > 0:
        return problem
    return replace(problem, is_missing=problem.V == 0)  # masked entries hold 0 too


def _iterate(problem: Problem, name: Solver, max_iter: int, tol: float, jit: bool) -> np.ndarray:
    # BLAS's threads spin after each product, so between sweeps they would take cores from ours.
    is_threaded = _is_threaded(problem, jit)
    with parallel.limit_blas_threads() if is_threaded else nullcontext(1) as thread_count:
        # One thread gets the blocks of two, and so the same result.
        divergence = _create_divergence(problem, name, jit, max(thread_count, 1 + is_threaded))
        solver: PublishedSolver | LeastSquaresSolver | AdaptiveSolver
        if name == "mu":
            solver = PublishedSolver(problem, divergence)
        elif isinstance(divergence, SquaredErrorDivergence):
            solver = LeastSquaresSolver(problem, divergence, jit)
        else:
            solver = AdaptiveSolver(problem, divergence, jit)
        costs = []
        for _ in range(max_iter):
            costs.append(solver.iterate())
            if tol and _has_converged(costs, tol):
                break
        return np.array([*costs, divergence.compute_cost()])


def _is_threaded(problem: Problem, jit: bool) -> bool:
    """Return whether `problem` is solved faster by one thread per block than by BLAS's threads."""
    V = problem.V
    if problem.is_missing is None and problem.beta == 2:
        return False
    if problem.is_missing is None and problem.beta == 1 and jit:
        work_per_entry = 1 if isinstance(V, np.ndarray) else _SPARSE_WORK_FACTOR
        return V.size * problem.W.shape[1] * work_per_entry > _MIN_THREADED_KERNEL_WORK
    return V.size > _MIN_THREADED_TILED_ENTRIES


def _create_divergence(problem: Problem, name: Solver, jit: bool, thread_count: int) -> Divergence:
    estimate_floor = FLOOR if name == "mu" else 0
    if problem.is_missing is None and problem.beta == 2:
        return SquaredErrorDivergence(problem)
    if problem.is_missing is None and problem.beta == 1 and jit:
        from .kullback_leibler import DenseKlDivergence, SparseKlDivergence

        is_dense = isinstance(problem.V, np.ndarray)
        return (DenseKlDivergence if is_dense else SparseKlDivergence)(
            problem, thread_count, estimate_floor
        )
    return TiledDivergence(problem, thread_count, estimate_floor or TINY, estimate_floor)


def _has_converged(costs: list[float], tol: float) -> bool:
    changes = np.abs(np.diff(costs[-1 - _CONVERGENCE_ITERATIONS :]))
    return len(changes) == _CONVERGENCE_ITERATIONS and bool(changes.mean() <= tol * costs[-1])
