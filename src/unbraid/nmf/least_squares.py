"""Over-relaxed hierarchical alternating least squares: the fast solver for β = 2.

Each column of a factor is solved for exactly with the others fixed (Cichocki and Phan, 2009), and
the step is multiplied by a relaxation factor below 2, which still cannot raise the cost.
"""

from collections.abc import Callable

import numpy as np

from .problem import DICTIONARY, TINY, Problem
from .squared_error import SquaredErrorDivergence

_RELAXATION = 1.75
# Long steps in the first iterations lead to other local minima than plain steps do.
_PLAIN_ITERATIONS, _WARM_UP_ITERATIONS = 4, 6


class LeastSquaresSolver:
    def __init__(self, problem: Problem, divergence: SquaredErrorDivergence, jit: bool) -> None:
        self._problem = problem
        self._divergence = divergence
        self._iteration = 0
        # With sparsity, an atom that reached zero would lose its activations and never recover.
        self._floor = TINY if problem.has_sparsity else 0.0
        self._update_columns: Callable[..., None] = update_columns
        if jit:
            from . import kernels

            self._update_columns = kernels.update_columns

    def iterate(self) -> float:
        """Update both factors, and return the cost before the update."""
        problem = self._problem
        cost = self._divergence.compute_gram_cost()
        relaxation = 1.0
        if problem.learned_count:  # over-relaxation helps only when both factors are updated
            progress = (self._iteration - _PLAIN_ITERATIONS) / _WARM_UP_ITERATIONS
            relaxation += (_RELAXATION - 1) * min(max(progress, 0), 1)
        for axis in problem.update_order:
            self._update_factor(axis, relaxation)
            if axis == DICTIONARY and problem.has_sparsity:
                problem.normalize_atoms(problem.learned_count)
            if axis == DICTIONARY and relaxation > 1:
                problem.balance_penalties()
        self._iteration += 1
        return cost

    def _update_factor(self, axis: int, relaxation: float) -> None:
        problem = self._problem
        gram, targets = self._divergence.compute_products(axis)
        l2_weights = problem.compute_l2_weights(axis)
        atoms = np.arange(len(l2_weights))
        if l2_weights.any():
            gram = gram + np.diag(np.pad(l2_weights, (0, len(gram) - len(atoms))))
        if l1 := problem.penalties[axis].l1:
            targets = targets - l1
        if problem.shuffle_rng:
            problem.shuffle_rng.shuffle(atoms)
        step_sizes = relaxation / np.maximum(gram.diagonal(), TINY**2)
        self._update_columns(problem.factors[axis], gram, targets, step_sizes, atoms, self._floor)


def update_columns(
    factor: np.ndarray,
    gram: np.ndarray,
    targets: np.ndarray,
    step_sizes: np.ndarray,
    atoms: np.ndarray,
    floor: float,
) -> None:
    """Move the columns `atoms` of `factor`, in that order, towards `factor @ gram = targets`."""
    columns = np.ascontiguousarray(factor.T)
    for atom in atoms:
        change = step_sizes[atom] * (targets[:, atom] - gram[atom] @ columns)
        np.maximum(columns[atom] + change, floor, out=columns[atom])
    factor[:] = columns.T
