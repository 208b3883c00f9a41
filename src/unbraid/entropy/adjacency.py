"""The validated CSR representation of a graph that all minimisers use."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ..errors import UnbraidError
from ..jit import compile_kernel

type Adjacency = ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix


class Graph(NamedTuple):
    """A symmetric CSR matrix with one set of types, so that each kernel compiles once."""

    starts: np.ndarray  # int64 (nodes + 1,)
    neighbours: np.ndarray  # uint32 (entries,); unsigned, so Numba skips its negative-index check
    weights: np.ndarray  # float64 (entries,), all positive
    degrees: np.ndarray  # (nodes,), row sums
    loops: np.ndarray  # (nodes,), the diagonal

    @classmethod
    def from_matrix(cls, matrix: scipy.sparse.csr_array) -> Graph:
        """Return a view of the float64 `matrix`, which must already be valid."""
        return cls(
            np.require(matrix.indptr, np.int64, ["C", "W"]),
            np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32),
            np.require(matrix.data, np.float64, ["C", "W"]),
            matrix @ np.ones(matrix.shape[0]),
            matrix.diagonal(),
        )

    @property
    def node_count(self) -> int:
        return len(self.degrees)

    def to_matrix(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(
            (self.weights, self.neighbours.view(np.int32), self.starts),
            shape=(self.node_count, self.node_count),
        )

    def contract(self, labels: np.ndarray) -> Graph:
        """Return the graph with one node per cluster of `labels`, consecutive from 0.

        Intra-cluster edges become self-loops.
        """
        degrees = np.bincount(labels, self.degrees).astype(np.float64)
        members = np.argsort(labels, kind="stable")
        starts = np.zeros(len(degrees) + 1, np.int64)
        neighbours, weights = np.empty_like(self.neighbours), np.empty_like(self.weights)
        loops, slots = np.zeros_like(degrees), np.full(len(degrees), -1)
        _contract_graph(self, labels, members, starts, neighbours, weights, loops, slots)
        return Graph(starts, neighbours[: starts[-1]], weights[: starts[-1]], degrees, loops)


def validate_graph(adjacency: Adjacency) -> Graph:
    """Return `adjacency` as a `Graph`, or raise if it is not a valid undirected graph."""
    shape = np.shape(adjacency)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise UnbraidError(
            f"adjacency must be square, got shape {shape}; "
            "to build it from features, use neighbour_graph or threshold_graph."
        )
    matrix = scipy.sparse.csr_array(adjacency, dtype=np.float64)
    if not np.isfinite(matrix.data).all():
        raise UnbraidError("adjacency has NaN or infinite weights; remove those edges.")
    min_weight = matrix.data.min(initial=1.0)
    if min_weight < 0:
        raise UnbraidError(f"adjacency has the negative weight {min_weight:g}; remove such edges.")
    if min_weight == 0:
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    graph = Graph.from_matrix(matrix)
    # A random probe finds asymmetry in two passes, without building the transpose.
    probe = np.random.default_rng(0).standard_normal(graph.node_count)
    if (np.abs(matrix @ probe - probe @ matrix) > 1e-6 * graph.degrees).any():
        raise UnbraidError(
            "adjacency is not symmetric; symmetrize it, for example with (A + A.T) / 2."
        )
    return graph


def compact_labels(labels: np.ndarray) -> np.ndarray:
    """Return the non-negative `labels` renumbered consecutively from 0."""
    is_used = np.bincount(labels) > 0
    return (np.cumsum(is_used, dtype=np.uint32) - 1)[labels]


def order_labels_by_first_node(labels: np.ndarray) -> np.ndarray:
    """Return `labels` renumbered by each cluster's first node, which is a canonical form."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


@compile_kernel()
def _contract_graph(
    graph: Graph,
    labels: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    loops: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Fill the contracted graph's arrays; `slots` maps a cluster to its latest entry's index."""
    entry_count = 0
    for node in members:
        cluster = labels[node]
        row_start = starts[cluster]
        for edge in range(graph.starts[node], graph.starts[node + 1]):
            other_cluster = labels[graph.neighbours[edge]]
            if slots[other_cluster] < row_start:  # not yet in this row
                slots[other_cluster] = entry_count
                neighbours[entry_count] = other_cluster
                weights[entry_count] = 0.0
                entry_count += 1
            weights[slots[other_cluster]] += graph.weights[edge]
        starts[cluster + 1] = entry_count
        if slots[cluster] >= row_start:
            loops[cluster] = weights[slots[cluster]]
