"""The state that all solvers share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array, sparray, spmatrix

type Matrix = np.ndarray | csr_array | csc_array
type MatrixLike = ArrayLike | sparray | spmatrix
Variant = Literal["snmf", "nmf+s"]

TINY = 1e-12
DICTIONARY, ACTIVATIONS = 0, 1
"""Each factor's index in `Problem.factors`, which is also the axis of V that its rows follow."""


class Penalty(NamedTuple):
    """The cost l1·Σx + l2·Σx²/2 on the entries x of a factor."""

    l1: float = 0.0
    l2: float = 0.0


@dataclass
class Problem:
    """V ≈ W @ Ht.T. Both factors have atoms as columns, so one routine can update either.

    Solvers update `W` and `Ht` in place. Both are C-contiguous, with the dtype of `V`.
    """

    V: Matrix
    W: np.ndarray
    Ht: np.ndarray
    learned_count: int
    """The first `learned_count` atoms are learned; the others are fixed."""
    beta: float
    penalties: tuple[Penalty, Penalty]
    """On W and on Ht."""
    variant: Variant | None
    """How atoms are kept at unit norm; None leaves their norms free."""
    first_axis: int = ACTIVATIONS
    """The factor that each iteration updates first."""
    is_missing: np.ndarray | None = None
    """Marks the entries of V that the cost excludes."""
    shuffle_rng: np.random.RandomState | None = None
    """If given, coordinate descent visits the atoms in random order."""

    @property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.W, self.Ht

    @property
    def update_order(self) -> tuple[int, ...]:
        return (self.first_axis, 1 - self.first_axis) if self.learned_count else (ACTIVATIONS,)

    @property
    def has_sparsity(self) -> bool:
        """Whether the cost depends on atoms being normalized after each update."""
        return bool(self.variant and self.penalties[ACTIVATIONS].l1)

    def get_updated_columns(self, axis: int) -> np.ndarray:
        """Return a view of the columns of factor `axis` that solvers may change."""
        return self.W[:, : self.learned_count] if axis == DICTIONARY else self.Ht

    def compute_penalty(self) -> float:
        """Return the sum of both factors' penalties."""
        total = 0.0
        for factor, (l1, l2) in zip(self.factors, self.penalties, strict=True):
            total += l1 * float(factor.sum(dtype=np.float64)) if l1 else 0
            total += l2 * compute_inner_product(factor, factor) / 2 if l2 else 0
        return total

    def compute_l2_weights(self, axis: int) -> np.ndarray:
        """Return the L2 penalty's weight for each updated column of factor `axis`.

        SNMF's penalty is μ·Σ‖w‖·Σh, which at ‖w‖ = 1 has the gradient of an L2 weight of μ·Σh.
        """
        atom_count = self.get_updated_columns(axis).shape[1]
        weights = np.full(atom_count, self.penalties[axis].l2, self.W.dtype)
        sparsity = self.penalties[ACTIVATIONS].l1
        if axis == DICTIONARY and self.variant == "snmf" and sparsity:
            weights += sparsity * self.Ht[:, :atom_count].sum(axis=0)
        return weights

    def normalize_atoms(self, atom_count: int) -> None:
        """Scale the first `atom_count` atoms to unit norm, leaving W @ Ht.T unchanged."""
        if self.variant is None:
            return
        norms = np.ones_like(self.W[0])
        norms[:atom_count] = compute_column_norms(self.W[:, :atom_count])
        self.W /= norms
        self.Ht *= norms

    def balance_penalties(self) -> None:
        """Lower the penalties by moving scale between each atom and its activations.

        It leaves W @ Ht.T unchanged. Updates of one factor at a time would take hundreds of
        iterations to do this. There is no optimal scale unless both factors are penalized.
        """
        if not all(map(any, self.penalties)):
            return
        # The derivative of each penalty by the logarithm of a column's scale.
        W_slopes, H_slopes = (
            (factor * (l1 + l2 * factor)).sum(axis=0) + TINY
            for factor, (l1, l2) in zip(self.factors, self.penalties, strict=True)
        )
        scales = (H_slopes / W_slopes) ** 0.25  # optimal for L2; for L1, half of the optimal step
        self.W *= scales
        self.Ht /= scales


def compute_column_norms(atoms: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of each column of `atoms`, or 1 for a column of zeros."""
    norms = np.sqrt(np.einsum("fk,fk->k", atoms, atoms))
    return np.where(norms > 0, norms, 1)


def compute_inner_product(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of `first * second`, which must both be in C order or both in F order."""
    return float(first.ravel("K") @ second.ravel("K"))


def compute_mean(V: Matrix) -> float:
    """Return the mean of all entries of `V`, without overflow in float32."""
    if not isinstance(V, np.ndarray):
        return float(V.data.sum(dtype=np.float64)) / V.shape[0] / V.shape[1]
    return float(V.mean(dtype=np.float64))
