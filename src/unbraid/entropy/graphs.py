"""Cosine-similarity graphs of feature vectors, built a block of rows at a time."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ..errors import UnbraidError
from ..jit import compile_kernel

_BLOCK_ENTRIES = 1 << 23  # the number of similarities in memory at once


def neighbour_graph(features: ArrayLike, neighbours: int = 10) -> scipy.sparse.csr_array:
    """Return the k-nearest-neighbour graph of `features` (nodes, dimensions), by cosine.

    An edge exists if either node is among the other's `neighbours` nearest and the cosine, which is
    its weight, is positive. Features are not centred.
    """
    unit_rows = _normalize_rows(features)
    directed = _link_nearest_neighbours(unit_rows, unit_rows, neighbours, skip_self=True)
    return directed.maximum(directed.T).tocsr()


def threshold_graph(features: ArrayLike, threshold: float = 0.2) -> scipy.sparse.csr_array:
    """Return the graph of the pairs of `features` rows whose cosine exceeds `threshold`."""
    unit_rows = _normalize_rows(features)
    blocks = []
    for rows in _iter_row_blocks(len(unit_rows), len(unit_rows)):
        similarity = unit_rows[rows] @ unit_rows[: rows.stop].T
        similarity[:, rows] = np.tril(similarity[:, rows], k=-1)
        blocks.append(_threshold_similarities(similarity, threshold, len(unit_rows)))
    lower = scipy.sparse.vstack(blocks, format="csr")
    return lower + lower.T


def neighbour_links(
    new: ArrayLike, features: ArrayLike, neighbours: int = 10
) -> scipy.sparse.csr_array:
    """Return the edges (new nodes, nodes) from each new row to its nearest rows of `features`."""
    return _link_nearest_neighbours(*_normalize_pair(new, features), neighbours, skip_self=False)


def threshold_links(
    new: ArrayLike, features: ArrayLike, threshold: float = 0.2
) -> scipy.sparse.csr_array:
    """Return the edges (new nodes, nodes) whose cosine is above `threshold`."""
    queries, unit_rows = _normalize_pair(new, features)
    blocks = _iter_row_blocks(len(queries), len(unit_rows))
    return scipy.sparse.vstack(
        [
            _threshold_similarities(queries[rows] @ unit_rows.T, threshold, len(unit_rows))
            for rows in blocks
        ],
        format="csr",
    )


def _normalize_rows(features: ArrayLike) -> np.ndarray:
    rows = np.asarray(features, np.float32)
    if rows.ndim != 2 or not rows.size:
        raise UnbraidError(f"features must have shape (nodes, dimensions), got {rows.shape}.")
    if not np.isfinite(rows).all():
        raise UnbraidError("features has NaN or infinite values; remove those rows.")
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
    return rows / np.where(norms > 0, norms, 1).astype(np.float32)


def _normalize_pair(new: ArrayLike, features: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    queries, unit_rows = _normalize_rows(new), _normalize_rows(features)
    if queries.shape[1] != unit_rows.shape[1]:
        raise UnbraidError(
            f"new has {queries.shape[1]} columns, but features has {unit_rows.shape[1]}; "
            "use the same dimensions for both."
        )
    return queries, unit_rows


def _iter_row_blocks(row_count: int, column_count: int) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // column_count, 64)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def _threshold_similarities(
    similarity: np.ndarray, threshold: float, column_count: int
) -> scipy.sparse.csr_array:
    if not threshold >= 0:
        raise UnbraidError(f"threshold must be from 0 to 1, got {threshold}.")
    row_count, width = similarity.shape
    flat_indices = np.flatnonzero(similarity > threshold)
    starts = np.searchsorted(flat_indices, width * np.arange(row_count + 1)).astype(np.int32)
    return scipy.sparse.csr_array(
        (similarity.ravel()[flat_indices], (flat_indices % width).astype(np.int32), starts),
        shape=(row_count, column_count),
    )


def _link_nearest_neighbours(
    queries: np.ndarray, unit_rows: np.ndarray, neighbours: int, *, skip_self: bool
) -> scipy.sparse.csr_array:
    if neighbours < 1:
        raise UnbraidError(f"neighbours must be at least 1, got {neighbours}.")
    neighbours = min(neighbours, len(unit_rows))
    weights = np.zeros((len(queries), neighbours), np.float32)
    columns = np.zeros(weights.shape, np.int32)
    for rows in _iter_row_blocks(len(queries), len(unit_rows)):
        similarity = queries[rows] @ unit_rows.T
        if skip_self:
            np.fill_diagonal(similarity[:, rows], 0)
        _select_largest_entries(similarity, weights[rows], columns[rows])
    starts = neighbours * np.arange(len(queries) + 1)
    links = scipy.sparse.csr_array(
        (weights.ravel(), columns.ravel(), starts), shape=(len(queries), len(unit_rows))
    )
    links.eliminate_zeros()
    return links


@compile_kernel()
def _select_largest_entries(
    similarity: np.ndarray, values: np.ndarray, columns: np.ndarray
) -> None:
    """Insert each row's largest positive entries into `values`, which is kept descending."""
    last_index = values.shape[1] - 1
    for row in range(similarity.shape[0]):
        smallest = values[row, last_index]
        for column in range(similarity.shape[1]):
            value = similarity[row, column]
            if value > smallest:
                index = last_index
                while index > 0 and values[row, index - 1] < value:
                    values[row, index] = values[row, index - 1]
                    columns[row, index] = columns[row, index - 1]
                    index -= 1
                values[row, index] = value
                columns[row, index] = column
                smallest = values[row, last_index]
