import itertools

import numpy as np
import pytest

from unbraid.diarization.clustering import cluster_speakers, find_best_path, measure_interleaving
from unbraid.diarization.network import EMBEDDING_SIZE
from unbraid.diarization.windows import WindowAnalysis


@pytest.mark.parametrize("seed", range(5))
def test_find_best_path_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores, costs = rng.normal(size=(6, 3)), rng.normal(0.5, 1, 6)

    def score_path(path):
        return scores[range(6), path].sum() - costs[1:] @ (np.diff(path) != 0)

    expected = max(itertools.product(range(3), repeat=6), key=score_path)
    assert tuple(find_best_path(scores, costs)) == expected


@pytest.mark.parametrize("run_count", [0, 1, 40])
def test_measure_interleaving_counts_switches_among_the_runs_of_each_pair(run_count):
    labels = np.random.default_rng(0).integers(3, size=run_count)
    interleaving = measure_interleaving(np.arange(4)[:, None] == labels)
    for pair in itertools.permutations(range(4), 2):
        is_first = labels[np.isin(labels, pair)] == pair[0]
        expected_count = 2 * is_first.sum() * (~is_first).sum() / max(len(is_first), 1)
        expected = (np.diff(is_first).sum() + 1) / (expected_count + 2) - 0.5
        assert interleaving[pair] == pytest.approx(expected)


@pytest.mark.parametrize("speaker_count", [1, 4, 16])
def test_cluster_speakers_keeps_identities_across_blocks_of_a_long_recording(speaker_count):
    rng = np.random.default_rng(0)
    window_count = 156
    speakers = rng.integers(speaker_count, size=198).repeat(30)  # 20 minutes of cells
    embeddings = rng.normal(size=(speaker_count, EMBEDDING_SIZE))[speakers]
    embeddings += rng.normal(size=(len(speakers) // 5, EMBEDDING_SIZE)).repeat(5, axis=0)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    activities = np.zeros((window_count, 3, 250), np.float16)
    activities[:, 0] = 1  # the segmentation misses every change of speaker
    analysis = WindowAnalysis(activities, activities[:, 1], embeddings.astype(np.float16), 1188)
    labels = cluster_speakers(analysis)
    assert labels.max() + 1 == len(set(zip(labels, speakers, strict=True))) == speaker_count
