"""The Kullback-Leibler divergence (β = 1), in compiled kernels that never store Λ."""

from abc import abstractmethod
from typing import Any

import numpy as np

from . import kernels
from .divergence import Divergence, Terms, compute_kl_denominator
from .problem import Problem


class _CompiledDivergence(Divergence):
    def __init__(self, problem: Problem, thread_count: int, estimate_floor: float) -> None:
        super().__init__(problem, thread_count)
        self._estimate_floor = problem.W.dtype.type(estimate_floor)
        V = problem.V
        self._constant_cost = -float((V if isinstance(V, np.ndarray) else V.data).sum())

    def _compute_terms(self, axis: int, index: int, atom_count: int, with_cost: bool) -> Terms:
        factors = self._problem.factors
        factor, other = factors[axis][self._blocks[axis][index]], factors[1 - axis]
        numerator = np.empty_like(factor)
        log_term = self._run_kernel(
            axis, index, factor, other, numerator, self._estimate_floor, with_cost
        )
        denominator, estimate_sum = compute_kl_denominator(factor, other, with_cost)
        return numerator[:, :atom_count], denominator[:atom_count], log_term + estimate_sum

    @abstractmethod
    def _run_kernel(self, axis: int, index: int, *arguments: Any) -> float:
        """Call the kernel on block `index` of V along `axis`, followed by `arguments`."""


class DenseKlDivergence(_CompiledDivergence):
    """Holds one copy of V for each updated factor, in the kernel's panel layout."""

    def __init__(self, problem: Problem, thread_count: int, estimate_floor: float) -> None:
        super().__init__(problem, thread_count, estimate_floor)
        self._panels = {}
        for axis in problem.update_order:
            V = problem.V.T if axis else problem.V
            blocks = [V[rows] for rows in self._blocks[axis]]
            self._panels[axis] = list(self._map(kernels.pack_panels, blocks))

    def _run_kernel(self, axis: int, index: int, *arguments: Any) -> float:
        return kernels.compute_dense_kl_terms(self._panels[axis][index], *arguments)


class SparseKlDivergence(_CompiledDivergence):
    """Evaluates Λ only at the stored entries of V."""

    def __init__(self, problem: Problem, thread_count: int, estimate_floor: float) -> None:
        super().__init__(problem, thread_count, estimate_floor)
        self._matrices = kernels.get_csr_arrays(problem.V), kernels.get_csr_arrays(problem.V.T)

    def _run_kernel(self, axis: int, index: int, *arguments: Any) -> float:
        starts, columns, values = self._matrices[axis]
        first_row = self._blocks[axis][index].start
        return kernels.compute_sparse_kl_terms(starts[first_row:], columns, values, *arguments)
