import networkx as nx
import numpy as np
import pytest
import scipy.sparse

from unbraid.entropy import Clusters, partition_entropy, tree_entropy
from unbraid.errors import UnbraidError

LABELS = np.random.default_rng(0).choice(4, 24, p=[0.5, 0.25, 0.15, 0.1])  # unequal, interleaved


def compute_reference_entropy(graph, tree):
    def list_nodes(tree):
        return (
            [node for child in tree for node in list_nodes(child)] if type(tree) is list else [tree]
        )

    cost = 0.0
    for child in tree:
        members = list_nodes(child)
        volume = cut = graph[members].sum()
        if type(child) is list:
            cut -= graph[np.ix_(members, members)].sum()
            cost += compute_reference_entropy(graph, child)
        if volume:
            cost -= cut / graph.sum() * np.log2(volume / graph[list_nodes(tree)].sum())
    return cost


def test_partition_entropy_matches_two_level_tree(graph):
    tree = [np.flatnonzero(label == LABELS).tolist() for label in range(4)]
    assert partition_entropy(graph, LABELS) == pytest.approx(compute_reference_entropy(graph, tree))
    assert partition_entropy(graph) == pytest.approx(
        compute_reference_entropy(graph, list(range(24)))
    )


def test_tree_entropy_matches_definition_for_unbalanced_trees(graph):
    rng = np.random.default_rng(1)
    tree = rng.permutation(24).tolist()
    while len(tree) > 3:
        start = rng.integers(len(tree))
        group = slice(start, start + rng.integers(1, 5))
        tree[group] = [tree[group]]
    assert tree_entropy(graph, tree) == pytest.approx(compute_reference_entropy(graph, tree))


def test_entropy_of_regular_graph_is_log_of_node_count():
    assert partition_entropy(nx.to_numpy_array(nx.cycle_graph(16))) == pytest.approx(4)


def test_merge_deltas_match_recomputation(graph):
    a, b = np.triu_indices(4, k=1)
    members = np.eye(4)[LABELS]
    deltas = Clusters.of(graph, LABELS).merge_delta(a, b, (members.T @ graph @ members)[a, b])
    for first, second, delta in zip(a, b, deltas, strict=True):
        after = partition_entropy(graph, np.where(second == LABELS, first, LABELS))
        assert delta == pytest.approx(after - partition_entropy(graph, LABELS), abs=1e-12)


def test_join_deltas_match_recomputation(graph):
    rng = np.random.default_rng(2)
    edges = rng.random((5, 24)) * (rng.random((5, 24)) < 0.2)
    edges[0] = 0
    deltas = Clusters.of(graph, LABELS).join_deltas(edges @ np.eye(4)[LABELS])
    for row, expected in zip(edges, deltas, strict=True):
        extended = np.pad(graph, (0, 1))
        extended[-1, :-1] = extended[:-1, -1] = row
        costs = np.array([partition_entropy(extended, [*LABELS, label]) for label in range(5)])
        np.testing.assert_allclose(costs[:4] - costs[4], expected, atol=1e-12)


def test_explicit_zeros_and_duplicates_follow_scipy_semantics():
    matrix = scipy.sparse.csr_array(([1.0, 1, 0, 2, 3, 3], [1, 1, 2, 0, 2, 1], [0, 3, 5, 6]))
    assert partition_entropy(matrix, list("aab")) == partition_entropy(matrix.toarray(), [0, 0, 1])
    assert matrix.nnz == 6


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, -1], [-1, 0]], "negative"),
        ([[0, 1], [1.001, 0]], "symmetric"),
        (np.roll(np.eye(3), 1, axis=0), "symmetric"),  # equal in- and out-degrees
        ([[0, np.nan], [np.nan, 0]], "NaN"),
        (np.ones((2, 3)), "square"),
    ],
)
def test_partition_entropy_rejects_invalid_graphs(matrix, message):
    with pytest.raises(UnbraidError, match=message):
        partition_entropy(matrix)


@pytest.mark.parametrize("tree", [[[0, 1]], [[0, 1], [1, 2]], [0, 1, "2"], [0, 1, 2.0]])
def test_tree_entropy_rejects_invalid_trees(tree):
    with pytest.raises(UnbraidError, match="tree"):
        tree_entropy(np.ones((3, 3)), tree)


def test_measures_reject_mismatched_labels_and_links(graph):
    with pytest.raises(UnbraidError, match="one label"):
        partition_entropy(graph, LABELS[1:])
    with pytest.raises(UnbraidError, match="by cluster"):
        Clusters.of(graph, LABELS).join_deltas(np.ones((2, 24)))
