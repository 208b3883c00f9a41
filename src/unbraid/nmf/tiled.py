"""Any β-divergence of a dense V, computed with NumPy on tiles that stay in cache."""

import numpy as np

from .divergence import Divergence, Terms, compute_kl_denominator, split_range
from .problem import ACTIVATIONS, Problem, compute_inner_product

_TILE_EDGE = 1000


class TiledDivergence(Divergence):
    """`floor` is the lower bound on V, and `estimate_floor` that on Λ.

    V and Λ are both set to 1 at missing entries, where their divergence is then 0.
    """

    def __init__(
        self, problem: Problem, thread_count: int, floor: float, estimate_floor: float
    ) -> None:
        super().__init__(problem, thread_count)
        self._estimate_floor = estimate_floor
        V = problem.V if problem.is_missing is None else np.where(problem.is_missing, 1, problem.V)
        self._blocks = [
            split_range(size, thread_count * -(-size // (thread_count * _TILE_EDGE)))
            for size in V.shape
        ]
        bin_blocks, frame_blocks = self._blocks

        def split_tiles(frames: slice) -> list[np.ndarray]:
            return [np.maximum(V[bins, frames].T, floor, order="C") for bins in bin_blocks]

        tiles = list(self._map(split_tiles, frame_blocks))
        self._tiles = [[tile.T for tile in column] for column in zip(*tiles, strict=True)], tiles
        self._constant_cost = sum(
            _compute_constant_cost(tile, problem.beta) for row in tiles for tile in row
        )

    def _compute_terms(self, axis: int, index: int, atom_count: int, with_cost: bool) -> Terms:
        problem, beta, rows = self._problem, self._problem.beta, self._blocks[axis][index]
        factor, other = problem.factors[axis][rows], problem.factors[1 - axis]
        numerator = np.zeros((len(factor), atom_count), factor.dtype)
        is_plain_kl = beta == 1 and problem.is_missing is None
        denominator, cost = np.zeros_like(numerator), 0.0
        if is_plain_kl:
            denominator, cost = compute_kl_denominator(factor, other, with_cost)
        for tile, columns in zip(self._tiles[axis][index], self._blocks[1 - axis], strict=True):
            estimate = np.matmul(factor, other[columns].T, out=np.empty_like(tile))
            if self._estimate_floor:
                np.maximum(estimate, self._estimate_floor, out=estimate)
            other_atoms = other[columns, :atom_count]
            if is_plain_kl:
                P = Q = np.divide(tile, estimate, out=estimate)  # Q is not used
                numerator += P @ other_atoms
            elif problem.is_missing is None:
                P, Q = _compute_p_and_q(tile, estimate, beta)
                numerator += P @ other_atoms
                denominator += Q @ other_atoms
            else:
                mask = problem.is_missing.T if axis == ACTIVATIONS else problem.is_missing
                is_missing = mask[rows, columns]
                np.copyto(estimate, 1, where=is_missing)
                P, Q = _compute_p_and_q(tile, estimate, beta)
                numerator += np.where(is_missing, 0, P) @ other_atoms
                denominator += np.where(is_missing, 0, Q) @ other_atoms
                cost += float(estimate.sum()) if beta == 1 else 0
            if with_cost:
                cost += _compute_variable_cost(tile, estimate, P, Q, beta)
        return numerator, denominator[..., :atom_count], cost


def _compute_p_and_q(
    V: np.ndarray, estimate: np.ndarray, beta: float
) -> tuple[np.ndarray, np.ndarray]:
    if beta == 2:
        return V, estimate
    P = V / estimate
    Q = estimate ** (beta - 1)
    P *= Q
    return P, Q


def _compute_variable_cost(
    V: np.ndarray, estimate: np.ndarray, P: np.ndarray, Q: np.ndarray, beta: float
) -> float:
    """Return a tile's divergence, less its constant and, for β = 1, ΣΛ. May overwrite Λ and P."""
    if beta == 1:
        return compute_inner_product(V, np.log(P, out=P))
    if beta == 2:
        estimate -= V
        return compute_inner_product(estimate, estimate) / 2
    if beta == 0:
        ratio = np.multiply(V, Q, out=estimate)
        return compute_inner_product(V, Q) - float(np.log(ratio, out=ratio).sum())
    return compute_inner_product(Q, estimate) / beta - compute_inner_product(V, Q) / (beta - 1)


def _compute_constant_cost(V: np.ndarray, beta: float) -> float:
    if beta == 0:
        return -V.size
    if beta == 1:
        return -float(V.sum())
    return 0 if beta == 2 else float((V**beta).sum()) / (beta * (beta - 1))
