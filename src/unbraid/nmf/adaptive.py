"""Multiplicative updates with a gain for each entry: the fast solver for β ≠ 2.

A multiplicative update moves most entries by a small step in the same direction for hundreds of
iterations. So each entry's step is multiplied by a gain, which grows while the direction persists
and shrinks when it reverses. The amplified steps of a row would overshoot together and oscillate;
rescaling the row to the total that the plain update gives it prevents that.

The constants come from searches for the fewest iterations on spectrograms of development speakers.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from .divergence import Divergence
from .problem import DICTIONARY, TINY, Problem

_MAX_GAIN = 8.0
_MIN_DAMPING = 1 / 32
_FLOOR = 1e-7  # of the row's mean: a smaller entry would need too many iterations to recover


class AdaptiveSolver:
    def __init__(self, problem: Problem, divergence: Divergence, jit: bool) -> None:
        self._problem = problem
        self._divergence = divergence
        for factor in problem.factors:  # keeps Λ positive without a pass over it
            np.maximum(factor, TINY, out=factor)
        updater_class = _CompiledUpdater if jit else _NumpyUpdater
        self._updaters = {axis: updater_class(problem, axis) for axis in problem.update_order}
        self._iteration = 0
        self._damping = 1.0  # multiplies the gain limit and the momentum
        self._last_cost = np.inf

    def iterate(self) -> float:
        """Update both factors, and return the cost before the update."""
        problem = self._problem
        costs: list[float] = []
        for axis, updater in self._updaters.items():
            step = partial(
                updater.update_rows,
                l2_weights=problem.compute_l2_weights(axis),
                iteration=self._iteration,
                damping=self._damping,
            )
            costs.append(self._divergence.sweep(axis, step, with_cost=not costs))
            if axis == DICTIONARY and problem.has_sparsity:
                problem.normalize_atoms(problem.learned_count)
            elif axis == DICTIONARY:
                problem.balance_penalties()
        if costs[0] > self._last_cost:
            self._damping = max(self._damping / 2, _MIN_DAMPING)
        else:
            self._damping = min(self._damping * 1.1, 1)
        self._last_cost = costs[0]
        self._iteration += 1
        return costs[0]


class _Updater(ABC):
    """Updates factor `axis` in place, storing each entry's gain, direction and relative change."""

    def __init__(self, problem: Problem, axis: int, first_gain: float) -> None:
        self._factor = problem.get_updated_columns(axis)
        self._l1 = problem.penalties[axis].l1
        # Below β = 1 a full step against a penalty overshoots (Févotte and Idier, 2011).
        is_penalized = any(map(any, problem.penalties))
        self._exponent = 1 / (2 - problem.beta) if problem.beta < 1 and is_penalized else 1.0
        self._gains = np.full(self._factor.shape, first_gain, self._factor.dtype)
        self._directions = np.zeros(self._factor.shape, self._factor.dtype)
        self._changes = np.zeros(self._factor.shape, self._factor.dtype)

    def update_rows(
        self,
        rows: slice,
        numerator: np.ndarray,
        denominator: np.ndarray,
        *,
        l2_weights: np.ndarray,
        iteration: int,
        damping: float,
    ) -> None:
        """Update `rows`. Iteration 0 takes the plain step, which corrects any initial scale."""
        values = self._factor[rows]
        denominator = denominator + (self._l1 + TINY**2)
        if l2_weights.any():
            denominator = denominator + values * l2_weights
        if iteration:
            self._take_amplified_step(rows, numerator, denominator, iteration, damping)
        else:
            np.maximum(values * (numerator / denominator) ** self._exponent, TINY, out=values)

    @abstractmethod
    def _take_amplified_step(
        self,
        rows: slice,
        numerator: np.ndarray,
        denominator: np.ndarray,
        iteration: int,
        damping: float,
    ) -> None: ...


class _CompiledUpdater(_Updater):
    """Raises the gain limit and the momentum gradually.

    The first iterations determine the local minimum. With small steps there, the solver reaches
    that of the plain update. The more atoms there are, the less the minima differ in cost, and the
    higher the gain limit starts.
    """

    _MIN_FIRST_LIMIT, _ATOMS_PER_FIRST_LIMIT, _LIMIT_GROWTH = 1.5, 16, 1.15
    _MOMENTUM, _MOMENTUM_WARM_UP_ITERATIONS = 0.28, 18

    def __init__(self, problem: Problem, axis: int) -> None:
        super().__init__(problem, axis, first_gain=5)
        self._first_limit = max(
            self._MIN_FIRST_LIMIT, problem.W.shape[1] / self._ATOMS_PER_FIRST_LIMIT
        )

    def _take_amplified_step(
        self,
        rows: slice,
        numerator: np.ndarray,
        denominator: np.ndarray,
        iteration: int,
        damping: float,
    ) -> None:
        from .kernels import take_amplified_step

        warm_up = min(iteration, self._MOMENTUM_WARM_UP_ITERATIONS)
        max_gain = min(self._first_limit * self._LIMIT_GROWTH ** (warm_up - 1), _MAX_GAIN)
        momentum = self._MOMENTUM * warm_up / self._MOMENTUM_WARM_UP_ITERATIONS
        values = np.ascontiguousarray(self._factor[rows])  # a copy only if some atoms are fixed
        take_amplified_step(
            values,
            np.ascontiguousarray(numerator),
            np.atleast_2d(denominator),
            self._gains[rows],
            self._directions[rows],
            self._changes[rows],
            *np.array(
                [damping * max_gain, damping * momentum, self._exponent, _FLOOR], values.dtype
            ),
        )
        self._factor[rows] = values


class _NumpyUpdater(_Updater):
    """Takes long steps from the second iteration, which suits runs of 10 to 20 iterations.

    The separation networks are trained on its activations, so its constants must not change.
    """

    _MIN_GAIN, _FIRST_GAIN = 0.85, 3.6
    _GAIN_DRIFT, _GAIN_RESPONSE = 0.95, 0.68
    _MAX_DECREASE, _MAX_INCREASE = 0.3, 3.5
    _DICTIONARY_MOMENTUM = 0.4

    def __init__(self, problem: Problem, axis: int) -> None:
        super().__init__(problem, axis, self._FIRST_GAIN)
        self._momentum = self._DICTIONARY_MOMENTUM if axis == DICTIONARY else 0

    def _take_amplified_step(
        self,
        rows: slice,
        numerator: np.ndarray,
        denominator: np.ndarray,
        iteration: int,
        damping: float,
    ) -> None:
        values, gain, last = self._factor[rows], self._gains[rows], self._directions[rows]
        total = np.vecdot(values, numerator)
        if self._exponent != 1:
            total = total**self._exponent * np.vecdot(values, denominator) ** (1 - self._exponent)
        direction = np.divide(numerator, denominator, out=numerator)
        direction -= 1
        np.minimum(direction, 1, out=direction)

        # From −1/2 (reversed) to 1/2 (unchanged); smooth, so that it is insensitive to rounding.
        agreement = direction * last
        last *= last
        last += np.square(direction)
        last += 1e-10
        agreement /= last
        last[...] = direction
        gain *= self._GAIN_DRIFT + self._GAIN_RESPONSE * agreement
        max_gain = damping * _MAX_GAIN
        gain.clip(min(self._MIN_GAIN, max_gain), max_gain, out=gain)

        direction *= gain
        if momentum := self._momentum * damping:
            direction += self._changes[rows] * (momentum + 3 * momentum * agreement)
        direction.clip(-self._MAX_DECREASE, self._MAX_INCREASE, out=direction)
        direction += 1
        values *= direction
        scale = total / (np.vecdot(values, denominator) + TINY**3)
        values *= scale[:, None]
        if momentum:
            self._changes[rows] = direction * scale[:, None] - 1
        floor = values @ np.full_like(values[0], _FLOOR / values.shape[1]) + TINY
        np.maximum(values, floor[:, None], out=values)
