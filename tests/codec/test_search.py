from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from unbraid import entropy
from unbraid.codec.budget import rank_by_distortion_reduction
from unbraid.codec.search import find_nearest_codewords, run_beam_search, run_node_game
from unbraid.codec.training import preset
from unbraid.codec.training.codebooks import cluster_nodes


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(1)
    shapes = [(50, 6), (5, 6), (7, 4), (6, 4)]
    features, *codebooks = (torch.randn(shape, generator=generator) for shape in shapes)
    return features, codebooks


def pad_width(codebooks):
    return [F.pad(codebook, (0, 6 - codebook.shape[1])) for codebook in codebooks]


def test_wide_beam_finds_the_best_sum_at_every_depth(problem):
    features, codebooks = problem
    search_result = run_beam_search(features, codebooks, beam=35)
    for depth in range(3):
        sums = torch.stack(
            [sum(codewords) for codewords in product(*pad_width(codebooks)[: depth + 1])]
        )
        best = torch.cdist(features, sums).square().amin(1)
        torch.testing.assert_close(search_result.errors[:, depth], best, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("beam", [1, 3])
def test_search_errors_match_returned_codes(problem, beam):
    features, codebooks = problem
    search_result = run_beam_search(features, codebooks, beam)
    codewords = [F.pad(codebook, (0, 0, 1, 0)) for codebook in pad_width(codebooks)]
    sums = sum(
        level[search_result.codes[..., index].long()] for index, level in enumerate(codewords)
    )
    torch.testing.assert_close(search_result.errors, (features[:, None] - sums).square().sum(2))
    assert (search_result.codes.count_nonzero(2) == torch.tensor([1, 2, 3])).all()


def test_beam_of_one_takes_the_nearest_codeword(problem):
    features, codebooks = problem
    expected = torch.cdist(features, codebooks[0]).argmin(1)
    assert (find_nearest_codewords(features, codebooks[0]) == expected).all()
    assert (run_beam_search(features, codebooks, 1).codes[:, -1, 0] == expected + 1).all()


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_node_game_selects_cluster_with_minimum_entropy(threshold):
    rng = np.random.default_rng(2)
    nodes, new = np.split(rng.normal(size=(70, 5)).astype(np.float32), [60])
    graph = cluster_nodes(nodes, preset(threshold=threshold), rng)
    codebook = torch.zeros(len(graph.volumes), 5)
    search_result = run_node_game(torch.from_numpy(new), [codebook], [graph], 5, threshold)

    if threshold is None:
        edges, links = entropy.neighbour_graph(nodes, 5), entropy.neighbour_links(new, nodes, 5)
    else:
        edges = entropy.threshold_graph(nodes, threshold)
        links = entropy.threshold_links(new, nodes, threshold)
    for row, code in zip(links.toarray(), search_result.codes.flatten().tolist(), strict=True):
        extended_graph = np.block([[edges.toarray(), row[:, None]], [row, 0]])
        bits = {
            label: entropy.partition_entropy(extended_graph, [*graph.labels, label])
            for label in set(graph.labels[row > 0])
        }
        assert code - 1 == min(bits, key=bits.get)


def test_frame_without_edges_takes_the_nearest_codeword():
    nodes = np.repeat(np.eye(3, dtype=np.float32)[:2], 5, axis=0)
    graph = cluster_nodes(nodes, preset(threshold=0.5), np.random.default_rng(0))
    codebook = torch.tensor([[1.0, 0, 0], [0, 1, 0]])
    assert graph.assign_clusters(torch.tensor([[0, 0.1, 1.0]]), codebook, 5, 0.5).tolist() == [1]


def test_upgrade_ranking_visits_every_optimal_allocation():
    errors = np.random.default_rng(3).random((30, 6)).cumsum(1)[:, ::-1]
    order = rank_by_distortion_reduction(errors)
    assert (np.bincount(order) == 5).all()
    for multiplier in (0.2, 0.4, 0.5, 0.7):
        best = (errors + multiplier * np.arange(6)).argmin(1)
        assert (np.bincount(order[: best.sum()], minlength=30) == best).all()
