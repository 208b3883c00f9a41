"""The published minimisers: vanilla greedy merging and SECodec's hierarchical Algorithm 1."""

import heapq
import math

import numpy as np

from ..errors import UnbraidError
from ..jit import compile_kernel
from .adjacency import Adjacency, Graph, compact_labels, order_labels_by_first_node, validate_graph


def greedy_partition(adjacency: Adjacency) -> np.ndarray:
    """Return labels (nodes,) from merging singletons greedily until no merge lowers H2."""
    return order_labels_by_first_node(_merge_greedily(validate_graph(adjacency)))


def hierarchical_partition(adjacency: Adjacency, block_size: int = 1024) -> np.ndarray:
    """Return labels (nodes,) from greedy merging within blocks of clusters (Wang et al., 2025).

    Each block of `block_size` clusters is treated as a separate induced subgraph.
    `block_size` doubles after a round with no merge, and a round with a single block is the last.
    """
    if block_size < 1:
        raise UnbraidError(f"block_size must be at least 1, got {block_size}.")
    graph = validate_graph(adjacency)
    labels: np.ndarray = np.arange(graph.node_count)
    while graph.node_count > block_size:
        matrix = graph.to_matrix()
        merged = np.empty(graph.node_count, np.uint32)
        for start in range(0, graph.node_count, block_size):
            block = slice(start, start + block_size)
            merged[block] = start + _merge_greedily(Graph.from_matrix(matrix[block, block]))
        merged = compact_labels(merged)
        if merged.max() + 1 == graph.node_count:
            block_size *= 2
        graph, labels = graph.contract(merged), merged[labels]
    return order_labels_by_first_node(_merge_greedily(graph)[labels])


@compile_kernel()
def _merge_greedily(graph: Graph) -> np.ndarray:
    """Return for each node the lowest node index of its cluster after greedy merging.

    The heap holds each cluster's best merge. A stale entry, whose partner has changed, is
    recomputed when it is popped; until then the partner's entry covers that pair.
    """
    node_count = len(graph.degrees)
    volumes, internal_weights = graph.degrees.copy(), graph.loops.copy()
    total_volume = graph.degrees.sum()
    neighbours, weights = graph.neighbours.copy(), graph.weights.copy()
    ends = graph.starts[1:].copy()
    parents = np.arange(node_count)
    next_members = np.arange(node_count)  # a circular linked list for each cluster
    versions = np.zeros(node_count, np.int64)
    slots = np.full(node_count, -1)
    adjacent_clusters = np.empty(node_count, np.int64)

    heap = [(-math.inf, node, -1, 0, 0, 0.0) for node in range(node_count)]
    while heap:
        _, a, b, version_a, version_b, pair_weight = heapq.heappop(heap)
        if versions[a] != version_a:
            continue
        if b >= 0 and versions[b] == version_b:
            a, b = min(a, b), max(a, b)
            parents[b] = a
            next_members[a], next_members[b] = next_members[b], next_members[a]
            volumes[a] += volumes[b]
            internal_weights[a] += internal_weights[b] + 2 * pair_weight
            versions[a] += 1
            versions[b] += 1

        # Rewrite the members' rows with one entry per neighbouring cluster, so scans stay short.
        adjacent_count, member = 0, a
        while True:
            write_index = graph.starts[member]
            for edge in range(graph.starts[member], ends[member]):
                other = _find_root(parents, np.int64(neighbours[edge]))
                if slots[other] >= 0:
                    weights[slots[other]] += weights[edge]
                elif other != a:
                    neighbours[write_index], weights[write_index] = other, weights[edge]
                    slots[other] = write_index
                    adjacent_clusters[adjacent_count] = other
                    write_index += 1
                    adjacent_count += 1
            ends[member] = write_index
            member = next_members[member]
            if member == a:
                break

        best_delta, partner = -1e-14 * total_volume, -1
        for other in adjacent_clusters[:adjacent_count]:
            weight, slots[other] = weights[slots[other]], -1
            merged_volume = volumes[a] + volumes[other]
            delta = (
                internal_weights[a] * math.log(merged_volume / volumes[a])
                + internal_weights[other] * math.log(merged_volume / volumes[other])
                - 2 * weight * math.log(total_volume / merged_volume)
            )
            if delta < best_delta:
                best_delta, partner, pair_weight = delta, other, weight
        if partner >= 0:
            heapq.heappush(
                heap, (best_delta, a, partner, versions[a], versions[partner], pair_weight)
            )

    for node in range(node_count):
        parents[node] = parents[parents[node]]  # a parent comes first, so it is already a root
    return parents


@compile_kernel()
def _find_root(parents: np.ndarray, node: np.int64) -> np.int64:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
