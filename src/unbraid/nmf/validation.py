"""Validation of the matrices that users pass."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import UnbraidError
from .problem import Matrix


def split_mask(matrix: Any) -> tuple[Any, np.ndarray | None]:
    """Return `matrix` with its masked entries set to 0, and its mask, or None if it has none."""
    # numpy.ma is imported on first access, which a plain array does not need.
    if type(matrix) is np.ndarray or not isinstance(matrix, np.ma.MaskedArray):
        return matrix, None
    return matrix.filled(0), np.ma.getmaskarray(matrix) if np.ma.is_masked(matrix) else None


def validate_data_matrix(V: Any) -> Matrix:
    """Return `V` as a valid floating-point array, or as a canonical CSR array if it is sparse."""
    if not hasattr(V, "tocsr"):
        return validate_matrix(V, "V")
    import scipy.sparse

    _check_shape(V.shape, "V")
    V = scipy.sparse.csr_array(V, dtype=_select_dtype(V.dtype, "V"))
    if not V.has_canonical_format:
        V = V.copy()
        V.sum_duplicates()
    _check_values(V.data, "V")
    return V


def validate_matrix(matrix: ArrayLike, name: str, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return the dense, finite, non-negative `matrix` as `dtype`, or as float32 or float64."""
    matrix, mask = split_mask(matrix)
    if mask is not None:
        raise UnbraidError(f"{name} has masked entries; replace them with {name}.filled(value).")
    if hasattr(matrix, "tocsr"):
        raise UnbraidError(f"{name} is sparse, but must be dense; pass {name}.toarray().")
    array = np.asarray(matrix)
    _check_shape(array.shape, name)
    default_dtype = _select_dtype(array.dtype, name)
    array = array.astype(dtype or default_dtype, copy=False)
    _check_values(array, name)
    return array


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise UnbraidError(f"{name} has shape {shape}; pass a non-empty two-dimensional matrix.")


def _select_dtype(dtype: np.dtype, name: str) -> DTypeLike:
    if dtype.kind not in "fiub":
        raise UnbraidError(f"{name} has dtype {dtype}; for a complex STFT, pass np.abs({name}).")
    return np.float32 if dtype == np.float32 else np.float64


def _check_values(values: np.ndarray, name: str) -> None:
    minimum, maximum = values.min(initial=0), values.max(initial=0)
    if not (np.isfinite(minimum) and np.isfinite(maximum)):
        raise UnbraidError(f"{name} has NaN or infinite entries; replace them.")
    if minimum < 0:
        raise UnbraidError(f"{name} has negative entries; pass magnitudes or powers, not decibels.")
