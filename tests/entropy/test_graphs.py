import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from unbraid.entropy import (
    graphs,
    neighbour_graph,
    neighbour_links,
    threshold_graph,
    threshold_links,
)
from unbraid.errors import UnbraidError

FEATURES, NEW = np.random.default_rng(0).normal(size=(2, 150, 6))
FEATURES[7] = 0
COSINES = cosine_similarity(FEATURES) * (1 - np.eye(150))


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(graphs, "_BLOCK_ENTRIES", 1)


def keep_largest(cosines, neighbour_count):
    return np.where(cosines >= np.sort(cosines)[:, [-neighbour_count]], cosines, 0).clip(0)


def assert_matrices_close(sparse, dense):
    np.testing.assert_allclose(sparse.toarray(), dense, atol=1e-6)


@pytest.mark.parametrize("neighbour_count", [1, 10, 400])
def test_neighbour_graph_and_links_match_sorted_cosines(neighbour_count):
    directed = keep_largest(COSINES, min(neighbour_count, 150))
    assert_matrices_close(
        neighbour_graph(FEATURES, neighbour_count), np.maximum(directed, directed.T)
    )
    expected = keep_largest(cosine_similarity(NEW, FEATURES), min(neighbour_count, 150))
    assert_matrices_close(neighbour_links(NEW, FEATURES, neighbour_count), expected)


@pytest.mark.parametrize("threshold", [0, 0.2, 1])
def test_threshold_graph_and_links_match_dense_cosines(threshold):
    assert_matrices_close(threshold_graph(FEATURES, threshold), COSINES * (threshold < COSINES))
    cosines = cosine_similarity(NEW, FEATURES)
    assert_matrices_close(
        threshold_links(NEW, FEATURES, threshold), cosines * (cosines > threshold)
    )


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (neighbour_graph, [FEATURES[0]], "shape"),
        (neighbour_graph, [FEATURES * np.nan], "NaN"),
        (neighbour_graph, [FEATURES, 0], "at least 1"),
        (threshold_graph, [FEATURES, -0.1], "threshold must be"),
        (neighbour_links, [NEW[:, 1:], FEATURES], "columns"),
    ],
)
def test_graph_builders_reject_invalid_input(build, arguments, message):
    with pytest.raises(UnbraidError, match=message):
        build(*arguments)
