from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from unbraid.entropy import (
    greedy_partition,
    hierarchical_partition,
    neighbour_graph,
    partition,
    partition_entropy,
    threshold_graph,
)

MINIMISERS = [partition, greedy_partition, hierarchical_partition]


def build_clique_graph(clique_count, size, weight, bridges):
    graph = np.kron(np.eye(clique_count), weight * (1 - np.eye(size)))
    for a, b in bridges:
        graph[a, b] = graph[b, a] = 1
    return graph


def compute_entropy_reductions(graph, partitions):
    """Return H1 − H2 for each row of labels in `partitions`."""
    members = np.eye(np.max(partitions) + 1)[partitions]
    volumes = graph.sum(axis=0) @ members
    internal_weights = (members * (graph @ members)).sum(axis=1)
    total = graph.sum() or 1
    return (internal_weights * np.log2(total / np.maximum(volumes, 1e-30))).sum(axis=1) / total


def run_reference_greedy(graph, labels):
    while True:
        merges = [np.where(labels == b, a, labels) for a, b in combinations(np.unique(labels), 2)]
        current, *reductions = compute_entropy_reductions(graph, np.array([labels, *merges]))
        if max(reductions, default=0) < current + 1e-12:
            return labels
        labels = merges[np.argmax(reductions)]


def compute_comembership(labels):
    return labels[:, None] == labels


def enumerate_partitions(node_count):
    partitions = [[0]]
    for _ in range(node_count - 1):
        partitions = [[*start, label] for start in partitions for label in range(max(start) + 2)]
    return np.array(partitions)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [  # the best that selib actual, then two from glass-jax's exhaustive search
        (nx.to_scipy_sparse_array(nx.karate_club_graph()), 3.228749),
        (nx.to_scipy_sparse_array(nx.les_miserables_graph()), 3.441715),
        (nx.to_scipy_sparse_array(nx.florentine_families_graph()), 2.437004),
        (nx.to_scipy_sparse_array(nx.petersen_graph()), 2.547952),
        (build_clique_graph(2, 4, 3, [(3, 4)]), 2.0255),
        (build_clique_graph(3, 3, 2, [(2, 3), (5, 6), (8, 0)]), 1.8038),
    ],
)
def test_partition_reaches_the_best_known_values(graph, expected):
    for seed in range(2):
        assert partition_entropy(graph, partition(graph, seed=seed)) == pytest.approx(
            expected, abs=5e-5
        )


def test_partition_matches_exhaustive_search():
    partitions = enumerate_partitions(8)
    rng = np.random.default_rng(0)
    for _ in range(8):
        upper = np.triu(rng.gamma(1.0, size=(8, 8)) * (rng.random((8, 8)) < 0.5))
        graph = upper + upper.T
        lowest = partition_entropy(graph) - compute_entropy_reductions(graph, partitions).max()
        assert partition_entropy(graph, partition(graph)) == pytest.approx(lowest)


@pytest.mark.parametrize("node_count", [17, 45])
def test_partition_is_optimal_on_cycle_graph(node_count):
    ring = nx.to_scipy_sparse_array(nx.cycle_graph(node_count))
    lowest = min(
        partition_entropy(ring, np.arange(node_count) * arc_count // node_count)
        for arc_count in range(node_count)
    )
    assert partition_entropy(ring, partition(ring)) == pytest.approx(lowest)


def test_greedy_partition_matches_reference_greedy(graph):
    graph = graph[:15, :15]
    expected = run_reference_greedy(graph, np.arange(15))
    np.testing.assert_array_equal(
        compute_comembership(greedy_partition(graph)), compute_comembership(expected)
    )


@pytest.mark.parametrize("block_size", [1, 5])
def test_hierarchical_follows_algorithm_1(graph, block_size):
    labels, size = np.arange(24), block_size
    while True:
        clusters = np.unique(labels)
        for start in range(0, len(clusters), size):
            block = np.isin(labels, clusters[start : start + size])
            labels[block] = run_reference_greedy(graph[np.ix_(block, block)], labels[block])
        if len(clusters) <= size:
            break
        if len(np.unique(labels)) == len(clusters):
            size *= 2
    actual = hierarchical_partition(graph, block_size)
    np.testing.assert_array_equal(compute_comembership(actual), compute_comembership(labels))


@pytest.mark.parametrize("minimise", MINIMISERS)
@pytest.mark.parametrize("graph", [0, 1], indirect=True)
def test_minimisers_separate_components_and_isolated_nodes(graph, minimise):
    labels = minimise(graph)
    assert not set(labels[:15]) & set(labels[15:])
    assert np.count_nonzero(labels == labels[5]) == 1
    assert list(dict.fromkeys(labels)) == list(range(labels.max() + 1))
    np.testing.assert_allclose(
        partition_entropy(graph, minimise(graph * 1e-20)), partition_entropy(graph, labels)
    )


@pytest.mark.parametrize("minimise", MINIMISERS)
@pytest.mark.parametrize("graph", [np.zeros((0, 0)), np.ones((1, 1)), np.zeros((3, 3)), np.eye(3)])
def test_minimisers_return_singletons_without_edges(graph, minimise):
    np.testing.assert_array_equal(minimise(graph), np.arange(len(graph)))
    assert np.isfinite(partition_entropy(graph, minimise(graph)))


def test_partition_is_independent_of_thread_count():
    graph = neighbour_graph(np.random.default_rng(0).normal(size=(500, 8)))
    with threadpool_limits(1):
        serial = partition(graph)
    with threadpool_limits(2):
        np.testing.assert_array_equal(partition(graph), serial)


@pytest.mark.parametrize(("build", "bound"), [(neighbour_graph, 7.54), (threshold_graph, 11.21)])
def test_partition_has_lower_entropy_than_baselines_on_speech_graphs(
    shared_directory, build, bound
):
    frames = np.load(shared_directory / "reference/frames-10000x256.npy").astype(np.float32)
    graph = build(frames - frames.mean(axis=0))
    assert partition_entropy(graph, partition(graph)) < bound
