"""Structural entropy in bits (Li and Pan, 2016), and how merges and joins change it.

A self-loop counts once in its node's degree and is never part of a cluster's cut. A leaf's cut is
its whole degree, because the encoding of a random walk identifies the node at every step.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ..errors import UnbraidError
from .adjacency import Adjacency, validate_graph

Tree = int | Iterable["Tree"]


@dataclass(frozen=True)
class Clusters:
    """The volume and cut of each cluster, both (clusters,), which determine entropy changes."""

    volumes: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, adjacency: Adjacency, labels: ArrayLike) -> Clusters:
        """Return the clusters of `labels` in `adjacency`, ordered as ``np.unique(labels)``."""
        graph = validate_graph(adjacency)
        clusters = graph.contract(_encode_labels(labels, graph.node_count))
        return cls(clusters.degrees, np.maximum(clusters.degrees - clusters.loops, 0))

    def merge_delta(self, a: ArrayLike, b: ArrayLike, weight: ArrayLike) -> np.ndarray:
        """Return the change in H2 from merging clusters `a` and `b`, with `weight` between them."""
        a, b = np.asarray(a), np.asarray(b)
        total, internal_weights = self.volumes.sum(), self.volumes - self.cuts
        merged_volume = self.volumes[a] + self.volumes[b]
        change = (
            _compute_bits(internal_weights[a], merged_volume, self.volumes[a])
            + _compute_bits(internal_weights[b], merged_volume, self.volumes[b])
            - _compute_bits(2 * np.asarray(weight), total, merged_volume)
        )
        return change / (total or 1.0)

    def join_deltas(self, links: ArrayLike) -> np.ndarray:
        """Return the change in H2 when a new node joins each cluster, relative to a singleton.

        Each new node is added to the graph independently, so its edges first raise the volumes and
        cuts of the clusters they reach. The node game takes the ``argmin`` of each row.

        Parameters
        ----------
        links : array, shape (new nodes, clusters)
            The total weight of each new node's edges into each cluster.

        Returns
        -------
        ndarray, shape (new nodes, clusters)
        """
        links = np.asarray(links, np.float64)
        if links.shape[-1:] != self.volumes.shape or not (links >= 0).all():
            raise UnbraidError(
                f"links must be non-negative with shape (new nodes, {len(self.volumes)}), got "
                f"shape {links.shape}; sum each new node's edge weights by cluster."
            )
        degree = links.sum(axis=-1, keepdims=True)
        total = self.volumes.sum() + 2 * degree
        volumes_before = self.volumes + links
        volumes_after = volumes_before + degree
        change = _compute_bits(
            self.volumes - self.cuts, volumes_after, volumes_before
        ) - _compute_bits(2 * links, total, volumes_after)
        return change / np.where(total > 0, total, 1.0)


def partition_entropy(adjacency: Adjacency, labels: ArrayLike | None = None) -> float:
    """Return H2 of the partition that `labels` (nodes,) gives, or H1 without labels."""
    graph = validate_graph(adjacency)
    total = graph.degrees.sum()
    cost = _compute_bits(graph.degrees, total, graph.degrees).sum()
    if labels is not None:
        clusters = graph.contract(_encode_labels(labels, graph.node_count))
        cost -= _compute_bits(clusters.loops, total, clusters.degrees).sum()
    return float(cost / (total or 1.0))


def tree_entropy(adjacency: Adjacency, tree: Iterable[Tree]) -> float:
    """Return the entropy of an encoding tree of any shape, such as ``[[0, 1], [2, [3, 4]], 5]``."""
    graph = validate_graph(adjacency)
    parents, depths, leaves = _flatten_tree(tree, graph.node_count)
    edges = scipy.sparse.triu(graph.to_matrix(), k=1, format="coo")

    # An edge is cut by every subtree on the paths from its nodes to their lowest common ancestor.
    volumes, cuts = np.zeros((2, len(parents)))
    volumes[leaves], cuts[leaves] = graph.degrees, graph.loops
    endpoints, weights = leaves[np.stack([edges.row, edges.col])], edges.data
    for depth in range(depths.max(), 0, -1):
        level = np.flatnonzero(depths == depth)
        np.add.at(volumes, parents[level], volumes[level])
        is_at_depth = depths[endpoints] == depth
        np.add.at(
            cuts, endpoints[is_at_depth], np.broadcast_to(weights, endpoints.shape)[is_at_depth]
        )
        endpoints[is_at_depth] = parents[endpoints[is_at_depth]]
        is_cut = endpoints[0] != endpoints[1]
        endpoints, weights = endpoints[:, is_cut], weights[is_cut]
    return float(_compute_bits(cuts, volumes[parents], volumes).sum() / (volumes[0] or 1.0))


def _compute_bits(weight: np.ndarray, parent_volume: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Return weight · log2(parent_volume / volume), or 0 where `volume` is 0."""
    ratio = np.ones(np.broadcast(parent_volume, volume).shape)
    return weight * np.log2(np.divide(parent_volume, volume, out=ratio, where=volume > 0))


def _encode_labels(labels: ArrayLike, node_count: int) -> np.ndarray:
    if np.shape(labels) != (node_count,):
        raise UnbraidError(
            f"labels has shape {np.shape(labels)}, but the graph has {node_count} nodes; "
            "pass one label for each node."
        )
    return np.unique(np.asarray(labels), return_inverse=True)[1].astype(np.uint32)


def _flatten_tree(
    tree: Iterable[Tree], node_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each subtree's parent and depth, root first, and the subtree of each graph node."""
    subtrees: list[Tree] = [tree]
    parents, depths, leaves = [0], [0], []
    for index, subtree in enumerate(subtrees):  # breadth-first: the loop appends to this list
        if isinstance(subtree, int | np.integer):
            leaves.append((subtree, index))
            continue
        if isinstance(subtree, str) or not isinstance(subtree, Iterable):
            raise UnbraidError(f"The leaves of tree must be node indices, got {subtree!r}.")
        for child in subtree:
            subtrees.append(child)
            parents.append(index)
            depths.append(depths[index] + 1)
    leaves.sort()
    if [node for node, _ in leaves] != list(range(node_count)):
        raise UnbraidError(
            f"tree must contain each node index from 0 to {node_count - 1} exactly once."
        )
    return np.array(parents), np.array(depths), np.array([index for _, index in leaves], int)
