"""The default minimiser: the Leiden scheme (Traag et al., 2019) with H2 as its objective.

H2 = H1 − Σ (volume_c − cut_c) · log(V / volume_c) / V, where V is the total volume. The functions
here maximise that sum, the entropy reduction. volume_c − cut_c is a cluster's internal weight.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from ..parallel import imap
from .adjacency import Adjacency, Graph, compact_labels, order_labels_by_first_node, validate_graph

_TOLERANCE_BITS_PER_ENTRY = 2e-9  # the convergence tolerance, per stored matrix entry
_RESTART_ENTRIES = 100_000  # divided by the entry count, it gives the number of restarts
_MAX_STARTS = 8
_PERTURBATION_ENTRIES = 300_000  # divided by the entry count, it gives the number of perturbations
_MAX_PERTURBATIONS = 500
_ACCEPTANCE_TEMPERATURE = 0.2  # divided by the node count, the mean accepted loss in bits
_RANDOM_WALK_STEPS = 6  # of the random walk that selects the clusters to perturb
_MAX_PASSES = 6  # over the node queue; the next Leiden pass makes the few remaining moves
_INITIAL_VOLUME_FRACTION = 0.5  # the fraction of V that the first local moves of a restart assume


class _Partition(NamedTuple):
    labels: np.ndarray  # uint32 (nodes,), without gaps
    internal_weights: np.ndarray  # (clusters,)
    entropy_reduction: float


def partition(adjacency: Adjacency, *, seed: int = 0) -> np.ndarray:
    """Return a partition of `adjacency` with low two-dimensional structural entropy.

    Parameters
    ----------
    adjacency : SciPy sparse or dense, shape (nodes, nodes)
        Symmetric, non-negative weights. An isolated node forms a singleton cluster.
    seed : int
        Seed of the order in which nodes are visited.

    Returns
    -------
    ndarray, shape (nodes,)
        Cluster labels from 0, in the order of each cluster's first node.
    """
    graph = validate_graph(adjacency)
    if not len(graph.weights):
        return np.arange(graph.node_count)
    rng = np.random.default_rng(seed)

    # Contract the nodes that share a cluster in both of the best two results. Searches on this
    # smaller consensus graph can reassign whole groups, which no single-node move can.
    best, second, *_ = _run_restarts(graph, rng)
    pairs = best.labels.astype(np.int64) * graph.node_count + second.labels
    groups = np.unique(pairs, return_inverse=True)[1].astype(np.uint32)
    consensus = graph.contract(groups)
    combined = _iterate_to_convergence(consensus, _run_restarts(consensus, rng)[0], rng)
    if combined.entropy_reduction > best.entropy_reduction:
        best = combined._replace(labels=combined.labels[groups])
    return order_labels_by_first_node(
        _run_iterated_local_search(graph, _iterate_to_convergence(graph, best, rng), rng).labels
    )


def _run_restarts(graph: Graph, rng: np.random.Generator) -> list[_Partition]:
    """Return the results of two or more Leiden passes from singletons, best first."""
    start_count = np.clip(_RESTART_ENTRIES // len(graph.weights), 2, _MAX_STARTS)
    results = imap(partial(_run_leiden_pass, graph, None), rng.spawn(start_count))
    return sorted(results, key=lambda result: -result.entropy_reduction)


def _iterate_to_convergence(
    graph: Graph, start: _Partition, rng: np.random.Generator
) -> _Partition:
    tolerance = _TOLERANCE_BITS_PER_ENTRY * len(graph.weights)
    while (
        result := _run_leiden_pass(graph, start, rng)
    ).entropy_reduction > start.entropy_reduction + tolerance:
        start = result
    return result


def _run_iterated_local_search(
    graph: Graph, best: _Partition, rng: np.random.Generator
) -> _Partition:
    """Improve `best` by iterated local search, and return the best partition found.

    Each iteration perturbs the current partition and runs one Leiden pass. A slightly worse result
    may be accepted, to escape local optima. The iteration count is inversely proportional to the
    edge count of `graph`.
    """
    current = best
    for _ in range(min(_PERTURBATION_ENTRIES // len(graph.weights), _MAX_PERTURBATIONS)):
        result = _run_leiden_pass(graph, _perturb_partition(graph, current.labels, rng), rng)
        if result.entropy_reduction > current.entropy_reduction - rng.exponential(
            _ACCEPTANCE_TEMPERATURE / graph.node_count
        ):
            current = result
        if result.entropy_reduction > best.entropy_reduction:
            best = result
    return best


def _perturb_partition(graph: Graph, labels: np.ndarray, rng: np.random.Generator) -> _Partition:
    """Reassign the nodes of a few adjacent clusters randomly to a few new clusters."""
    node = rng.choice(graph.neighbours)
    is_selected = labels == labels[node]
    for _ in range(_RANDOM_WALK_STEPS):
        node = graph.neighbours[rng.integers(graph.starts[node], graph.starts[node + 1])]
        is_selected |= labels == labels[node]
    perturbed = labels.copy()
    perturbed[is_selected] = graph.node_count + rng.integers(
        rng.integers(1, 7), size=is_selected.sum()
    )
    perturbed = compact_labels(perturbed)
    return _Partition(perturbed, graph.contract(perturbed).loops, -math.inf)


def _run_leiden_pass(
    graph: Graph, start: _Partition | None, rng: np.random.Generator
) -> _Partition:
    """Run one Leiden pass: move nodes, refine each cluster, and repeat on the contracted graph."""
    # The index of each original node in the contracted graph.
    nodes = np.arange(graph.node_count, dtype=np.uint32)
    total_volume = graph.degrees.sum()
    # Merges are easier to find than splits, so a restart begins with a reduced total volume.
    clusters = _run_local_moves(
        graph, total_volume if start else _INITIAL_VOLUME_FRACTION * total_volume, start, rng
    )
    while True:
        refined = _run_local_moves(graph, total_volume, None, rng, within=clusters.labels)
        if len(refined.internal_weights) == graph.node_count:
            return clusters._replace(labels=clusters.labels[nodes])
        graph, nodes = graph.contract(refined.labels), refined.labels[nodes]
        labels = np.empty(graph.node_count, np.uint32)
        labels[refined.labels] = clusters.labels
        clusters = _run_local_moves(graph, total_volume, clusters._replace(labels=labels), rng)


def _run_local_moves(
    graph: Graph,
    total_volume: float,
    start: _Partition | None,
    rng: np.random.Generator,
    within: np.ndarray | None = None,
) -> _Partition:
    """Move nodes, from `start` or from singletons, until no move lowers H2.

    Given the labels `within`, each node moves at most once, inside its cluster there.
    """
    start = start or _Partition(np.arange(graph.node_count, dtype=np.uint32), graph.loops, 0.0)
    labels = start.labels.copy()
    internal_weights = np.zeros(graph.node_count)
    internal_weights[: len(start.internal_weights)] = start.internal_weights
    volumes = np.bincount(labels, graph.degrees, graph.node_count)
    log_ratios = np.log(total_volume / np.where(volumes > 0, volumes, total_volume))
    member_counts = np.bincount(labels, minlength=graph.node_count)
    order = rng.permutation(graph.node_count)
    parent_labels = labels[:0] if within is None else within
    _move_nodes(
        graph,
        total_volume,
        order,
        parent_labels,
        labels,
        internal_weights,
        volumes,
        log_ratios,
        member_counts,
    )
    volume_fractions = volumes / volumes.sum()
    weighted_bits = -(
        internal_weights * np.log2(np.where(volume_fractions > 0, volume_fractions, 1))
    ).sum()
    return _Partition(
        compact_labels(labels), internal_weights[member_counts > 0], weighted_bits / volumes.sum()
    )


@compile_kernel(error_model="numpy")
def _move_nodes(
    graph: Graph,
    total_volume: float,
    queue: np.ndarray,
    within: np.ndarray,
    labels: np.ndarray,
    internal_weights: np.ndarray,
    volumes: np.ndarray,
    log_ratios: np.ndarray,
    member_counts: np.ndarray,
) -> None:
    """Update the last five arrays in place; `log_ratios` caches log(total_volume / volumes)."""
    node_count, is_refining = len(labels), len(within) > 0
    link_weights = np.zeros(node_count)  # from the current node to each cluster
    adjacent_clusters = np.zeros(node_count + 1, np.uint32)
    is_visited = np.zeros(node_count, np.bool_)
    head, tail, empty_cluster = 0, node_count, 0  # the queue is a ring buffer
    while head < min(tail, _MAX_PASSES * node_count):
        node = queue[head % node_count]
        head += 1
        is_visited[node] = True
        current_cluster, degree, loop = labels[node], graph.degrees[node], graph.loops[node]
        is_singleton = member_counts[current_cluster] == 1
        if is_refining and not is_singleton:
            continue

        row = slice(graph.starts[node], graph.starts[node + 1])
        neighbours, weights = graph.neighbours[row], graph.weights[row]
        adjacent_count = np.uint64(0)
        for edge in range(len(neighbours)):
            other = neighbours[edge]
            if not is_refining or within[other] == within[node]:
                cluster = labels[other]
                adjacent_clusters[adjacent_count] = cluster
                adjacent_count += np.uint64(link_weights[cluster] == 0)
                link_weights[cluster] += weights[edge]

        # Move the node to the cluster with the highest gain. A near tie keeps its cluster.
        remaining_weight = (
            0.0
            if is_singleton
            else internal_weights[current_cluster] - 2 * link_weights[current_cluster] + loop
        )
        remaining_volume = 0.0 if is_singleton else volumes[current_cluster] - degree
        remaining_log = math.log(total_volume / remaining_volume) if remaining_volume > 0 else 0.0
        target, added_weight = np.int64(current_cluster), loop
        best_gain = (
            internal_weights[current_cluster] * log_ratios[current_cluster]
            - remaining_weight * remaining_log
            + 1e-12 * total_volume / node_count
        )
        singleton_gain = loop * math.log(total_volume / degree) if loop > 0 else 0.0
        if singleton_gain > best_gain and not is_singleton:
            while member_counts[empty_cluster]:
                empty_cluster = (empty_cluster + 1) % node_count
            target, best_gain = np.int64(empty_cluster), singleton_gain
        for index in range(adjacent_count):
            cluster = adjacent_clusters[index]
            weight = 2 * link_weights[cluster] + loop
            link_weights[cluster] = 0
            # The first condition is an upper bound on the gain, which avoids most logarithms.
            if weight * log_ratios[cluster] > best_gain and cluster != current_cluster:
                target_log = math.log(total_volume / (volumes[cluster] + degree))
                gain = (internal_weights[cluster] + weight) * target_log - internal_weights[
                    cluster
                ] * log_ratios[cluster]
                if gain > best_gain:
                    target, best_gain, added_weight = np.int64(cluster), gain, weight
        if target == current_cluster:
            continue

        labels[node] = target
        internal_weights[current_cluster] = remaining_weight
        volumes[current_cluster], log_ratios[current_cluster] = remaining_volume, remaining_log
        member_counts[current_cluster] -= 1
        member_counts[target] += 1
        internal_weights[target] += added_weight
        volumes[target] += degree
        log_ratios[target] = math.log(total_volume / volumes[target])
        if not is_refining:
            for other in neighbours:
                if is_visited[other] and labels[other] != target:
                    is_visited[other] = False
                    queue[tail % node_count] = other
                    tail += 1
