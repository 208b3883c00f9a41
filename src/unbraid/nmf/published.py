"""The multiplicative updates of Le Roux, Weninger and Hershey (MERL TR2015-023), step for step."""

import numpy as np

from .divergence import Divergence
from .problem import ACTIVATIONS, DICTIONARY, Problem, compute_column_norms

FLOOR = 1e-9
"""The lower bound on V, Λ and the denominators, relative to the mean of V."""


class PublishedSolver:
    def __init__(self, problem: Problem, divergence: Divergence) -> None:
        self._problem = problem
        self._divergence = divergence

    def iterate(self) -> float:
        """Update H, then W, and return the cost before the update."""
        cost = self._divergence.sweep(ACTIVATIONS, self._step_activations, with_cost=True)
        if self._problem.learned_count:
            self._step_dictionary()
        return cost

    def _step_activations(
        self, frames: slice, numerator: np.ndarray, denominator: np.ndarray
    ) -> None:
        Ht = self._problem.Ht[frames]
        l1, l2 = self._problem.penalties[ACTIVATIONS]
        Ht *= numerator / np.maximum(denominator + (l1 + l2 * Ht if l2 else l1), FLOOR)

    def _step_dictionary(self) -> None:
        problem = self._problem
        W = problem.get_updated_columns(DICTIONARY)
        a, b = np.empty_like(W), np.empty_like(W)  # the report's names for the two terms

        def store_terms(bins: slice, numerator: np.ndarray, denominator: np.ndarray) -> None:
            a[bins], b[bins] = numerator, denominator

        self._divergence.sweep(DICTIONARY, store_terms, with_cost=False)
        if problem.variant == "snmf":
            W *= (a + W * (W * b).sum(axis=0)) / np.maximum(b + W * (W * a).sum(axis=0), FLOOR)
            W /= compute_column_norms(W)
        else:
            l1, l2 = problem.penalties[DICTIONARY]
            W *= a / np.maximum(b + l1 + l2 * W, FLOOR)
            problem.normalize_atoms(problem.learned_count)
