"""The interface through which solvers evaluate the β-divergence and its gradient.

With Λ = WH, P = V·Λ^(β−2) and Q = Λ^(β−1), the gradient for H is WᵀQ − WᵀP and the gradient for
W is QHᵀ − PHᵀ. The P term is the numerator of the multiplicative update, and the Q term its
denominator.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import numpy as np

from .. import parallel
from .problem import ACTIVATIONS, Problem

Step = Callable[[slice, np.ndarray, np.ndarray], None]
"""Receives rows of a factor, their numerator and their denominator, which may be a single row."""

type Terms = tuple[np.ndarray, np.ndarray, float]
"""A block's numerator, its denominator and its divergence."""


class Divergence(ABC):
    """Evaluates `problem` on blocks of rows of one factor, in parallel if `thread_count` > 1."""

    def __init__(self, problem: Problem, thread_count: int) -> None:
        self._problem = problem
        self._map: Callable[..., Iterable] = parallel.map_shares if thread_count > 1 else map
        self._blocks = [split_range(size, thread_count) for size in problem.V.shape]
        self._constant_cost = 0.0

    def sweep(self, axis: int, step: Step, *, with_cost: bool) -> float:
        """Call `step` on each block of factor `axis`, with the terms of its updated columns.

        Return the cost before the update, which is valid only if `with_cost` is true.
        """
        penalty = self._problem.compute_penalty() if with_cost else 0
        atom_count = self._problem.get_updated_columns(axis).shape[1]

        def process_block(index: int) -> float:
            numerator, denominator, cost = self._compute_terms(axis, index, atom_count, with_cost)
            step(self._blocks[axis][index], numerator, denominator)
            return cost

        cost = sum(self._map(process_block, range(len(self._blocks[axis]))))
        return max(cost + self._constant_cost, 0) + penalty

    def compute_cost(self) -> float:
        """Return the divergence plus the penalties."""
        return self.sweep(ACTIVATIONS, lambda rows, numerator, denominator: None, with_cost=True)

    @abstractmethod
    def _compute_terms(self, axis: int, index: int, atom_count: int, with_cost: bool) -> Terms:
        """Return the terms of block `index` of factor `axis`, for its first `atom_count` atoms.

        The divergence excludes `_constant_cost`.
        """


def split_range(size: int, block_count: int) -> list[slice]:
    """Split `range(size)` into at most `block_count` non-empty slices of nearly equal length."""
    block_count = min(size, block_count)
    edges = [size * index // block_count for index in range(block_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def compute_kl_denominator(
    factor: np.ndarray, other: np.ndarray, with_cost: bool
) -> tuple[np.ndarray, float]:
    """Return the denominator for `factor` at β = 1, where Q is all ones, and ΣΛ if `with_cost`."""
    totals = np.ones(len(other), other.dtype) @ other
    return totals, float((factor @ totals).sum(dtype=np.float64)) if with_cost else 0.0
