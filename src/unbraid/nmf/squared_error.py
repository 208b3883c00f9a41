"""Half the squared error (β = 2), computed from Gram matrices, for dense or sparse V."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .divergence import Divergence, Terms
from .problem import ACTIVATIONS, Problem, compute_inner_product
from .tiled import TiledDivergence

_MIN_RELATIVE_COST = 1e-3  # of ΣV²; below it the Gram formula loses too many digits in float32


class SquaredErrorDivergence(Divergence):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, thread_count=1)  # BLAS's threads share the large products
        V = problem.V
        self._multiply: list[Callable[[np.ndarray], np.ndarray]]  # by V, and by its transpose
        if isinstance(V, np.ndarray):
            self._multiply = [partial(np.matmul, x) for x in (V, V.T)]
            rows = V.T if V.flags.f_contiguous else V
            squares = np.vecdot(rows, rows)
        else:
            from .kernels import get_csr_arrays, multiply_sparse

            self._multiply = [partial(multiply_sparse, *get_csr_arrays(x)) for x in (V, V.T)]
            squares = np.square(V.data)
        self._energy = float(squares.sum(dtype=np.float64))
        self._activation_products: tuple[np.ndarray, np.ndarray] | None = None

    def compute_products(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gram matrix of the factor other than `axis`, and its product with V.

        The products for the activations are cached until those for the dictionary are requested.
        """
        if axis == ACTIVATIONS and self._activation_products:
            return self._activation_products
        other = self._problem.factors[1 - axis]
        products = other.T @ other, self._multiply[axis](other)
        self._activation_products = products if axis == ACTIVATIONS else None
        return products

    def compute_gram_cost(self) -> float:
        """Return the cost, with an absolute error proportional to ΣV²."""
        return max(self._compute_gram_divergence(), 0) + self._problem.compute_penalty()

    def compute_cost(self) -> float:
        """Return the cost, from the residual if the fit of a dense V is nearly exact."""
        cost = self.compute_gram_cost()
        if cost < _MIN_RELATIVE_COST * self._energy and isinstance(self._problem.V, np.ndarray):
            return TiledDivergence(self._problem, 1, 0, 0).compute_cost()
        return cost

    def _compute_gram_divergence(self) -> float:
        Ht = self._problem.Ht
        gram, targets = self.compute_products(ACTIVATIONS)
        estimate_energy = compute_inner_product(gram, Ht.T @ Ht)
        return (self._energy + estimate_energy) / 2 - compute_inner_product(Ht, targets)

    def _compute_terms(self, axis: int, index: int, atom_count: int, with_cost: bool) -> Terms:
        cost = self._compute_gram_divergence() if with_cost else 0
        gram, targets = self.compute_products(axis)
        return targets[:, :atom_count], self._problem.factors[axis] @ gram[:, :atom_count], cost
