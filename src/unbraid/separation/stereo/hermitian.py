"""2 × 2 Hermitian matrices packed as four reals: M₀₀, M₁₁, Re M₀₁ and Im M₀₁.

Sums and traces of products over millions of them then become real matrix products. The four
are the last axis, except in `outer` and `multiply`.
"""

import numpy as np

from .gcc import TINY, compute_power

IDENTITY = np.array([1, 1, 0, 0], np.float32)
TRACE_WEIGHTS = np.array([1, 1, 2, 2], np.float32)
"""tr(AB) is (A * TRACE_WEIGHTS) @ B."""
_ADJUGATE = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]], np.float32)


def outer(vectors: np.ndarray) -> np.ndarray:
    """Return the packed x xᴴ (m, 4, n) of `vectors` (m, 2, n)."""
    cross = vectors[:, :1] * vectors[:, 1:].conj()
    return np.concatenate([compute_power(vectors), cross.real, cross.imag], axis=1)


def multiply(packed: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return M x for matrices (m, 4, n) and vectors (m, 2, n)."""
    cross = packed[:, 2] + 1j * packed[:, 3]
    product = packed[:, :2] * vectors
    product[:, 0] += cross * vectors[:, 1]
    product[:, 1] += cross.conj() * vectors[:, 0]
    return product


def unpack(packed: np.ndarray) -> np.ndarray:
    a, b, real, imag = np.moveaxis(packed, -1, 0)
    entries = [a, real + 1j * imag, real - 1j * imag, b]
    return np.stack(entries, axis=-1).reshape(*a.shape, 2, 2)


def determinant(packed: np.ndarray) -> np.ndarray:
    """Return the determinants of `packed` as (..., 1), floored at the smallest normal float."""
    a, b, real, imag = (packed[..., entry, None] for entry in range(4))
    return np.maximum(a * b - real**2 - imag**2, np.finfo(packed.dtype).tiny)


def trace(packed: np.ndarray) -> np.ndarray:
    """Return the traces of `packed` as (..., 1)."""
    return packed[..., :1] + packed[..., 1:2]


def apply_diagonal_loading(packed: np.ndarray) -> np.ndarray:
    """Return `packed` with enough added to its diagonal that inversion is stable in float32."""
    return packed + (1e-4 * trace(packed) + TINY) * IDENTITY


def adjugate(packed: np.ndarray) -> np.ndarray:
    return packed @ _ADJUGATE


def inverse(packed: np.ndarray) -> np.ndarray:
    return adjugate(packed) / determinant(packed)


def compute_congruence(outer_factor: np.ndarray, inner_factor: np.ndarray) -> np.ndarray:
    """Return A B A, by the Cayley-Hamilton identity A B A = tr(AB) A − det(A) adj(B)."""
    product_trace = (outer_factor * inner_factor * TRACE_WEIGHTS).sum(axis=-1, keepdims=True)
    return product_trace * outer_factor - determinant(outer_factor) * adjugate(inner_factor)


def geometric_mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the positive definite X with X A⁻¹ X = B, where A is `first` and B is `second`."""
    a, b = np.sqrt(determinant(first)), np.sqrt(determinant(second))
    middle = first / a + second / b
    return middle * np.sqrt(a * b / determinant(middle))
