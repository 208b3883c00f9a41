"""Labelling each cell of a recording with its speaker.

Short runs of cells are merged by average linkage into candidate speakers. The two least distinct
candidates are then merged until all are distinct, with a Viterbi pass after each merge. Both stages
use the embeddings, and whether the segmentation heard two clusters as two people where they share a
window. Labels are a cluster index for each cell, or −1.
"""

from typing import NamedTuple

import numpy as np

from .windows import WindowAnalysis

MAX_SPEAKER_COUNT = 16

_MAX_RUN_CELL_COUNT = 10
_MAX_PAUSE_CELL_COUNT = 3
_EVIDENCE_PRIOR_S2 = 10.0

# The values below were tuned together on development recordings, for the shipped embedding.
# Linkage of runs into candidate speakers.
_BLOCK_SIZE, _CLUSTERS_PER_BLOCK, _MAX_CANDIDATE_COUNT = 256, 64, 24
_MERGE_THRESHOLD = 1.0
_COHERENCE_PRIOR = 0.5
_COHERENCE_PRIOR_S = 2.0
_DIFFERENT_WEIGHT = 0.1
_SMALL_CLUSTER_BONUS_S = 1.0

# The Viterbi pass, in cosine-seconds.
_SWITCH_COST = 0.05
_PAUSE_SWITCH_COST = 0.03
_CHANGE_REWARD = 0.05

# The decision that two candidates are two people.
_MIN_DISTINCTNESS = 7.5
_REQUESTED_DISTINCTNESS = 7.0
"""Replaces `_MIN_DISTINCTNESS` while there are no more clusters than the caller expects."""
_LONG_RECORDING_FACTOR, _LONG_RECORDING_SLOPE = 1.8, 2.0
"""Beyond about 3 minutes of speech the threshold rises, since one person's styles also separate."""
_GAP_WEIGHT = 4.0
_COSINE_WEIGHT = 9.0
_NEUTRAL_COSINE = 0.5
_INTERLEAVING_WEIGHT = 2.0
_MIN_INTERLEAVED_S = 0.8
_MIN_DEVIATION = 0.01
_CONFLICT_WEIGHT = 3.0
_SMALL_SPEAKER_S = 5.0
_LENGTH_EXPONENT = 0.5
_MAX_LENGTH_MIN = 20


def cluster_speakers(analysis: WindowAnalysis, expected_count: int | None = None) -> np.ndarray:
    """Return each cell's speaker, with at most `expected_count` speakers if that is given."""
    cells = analysis.solo_cells
    labels = np.full(len(analysis.cell_weights), -1)
    labels[cells] = _split_runs(cells, analysis.change_probabilities > 0.5)
    while labels.max() >= _BLOCK_SIZE:  # merging in blocks keeps the time linear in the length
        merged = np.full_like(labels, -1)
        for block in range(labels.max() // _BLOCK_SIZE + 1):
            is_member = labels // _BLOCK_SIZE == block
            block_labels = np.where(is_member, labels % _BLOCK_SIZE, -1)
            block_labels = _agglomerate(analysis, block_labels, _CLUSTERS_PER_BLOCK, np.inf)
            merged[is_member] = merged.max() + 1 + block_labels[is_member]
        labels = merged

    labels = _agglomerate(analysis, labels, _MAX_CANDIDATE_COUNT, _MERGE_THRESHOLD)
    length_factor = _compute_length_factor(analysis) / _LONG_RECORDING_FACTOR
    increase = _LONG_RECORDING_SLOPE * max(np.log(length_factor), 0)
    threshold = (
        _REQUESTED_DISTINCTNESS + increase / 2 if expected_count else _MIN_DISTINCTNESS + increase
    )
    while (labels := assign_cells(analysis, compute_centroids(analysis, labels))).max() > 0:
        distinctness = _measure_distinctness(analysis, labels)
        kept, removed = np.unravel_index(distinctness.argmin(), distinctness.shape)
        if labels.max() < (expected_count or MAX_SPEAKER_COUNT) and distinctness.min() > threshold:
            break
        labels = _renumber(np.where(labels == removed, kept, labels))
    return labels


def assign_cells(analysis: WindowAnalysis, centroids: np.ndarray) -> np.ndarray:
    """Return the labels of the best path through `centroids`, numbering only those that it uses.

    A change of speaker costs less after a pause, and is rewarded where the segmentation has one.
    """
    cells, changes = analysis.solo_cells, analysis.change_probabilities
    is_after_pause = np.diff(cells, prepend=cells[0]) > 1
    switch_costs = np.where(is_after_pause, _PAUSE_SWITCH_COST, _SWITCH_COST) * (1 - changes)
    scores = (analysis.embeddings @ centroids.T * analysis.cell_weights[:, None])[cells]
    labels = np.full(len(analysis.cell_weights), -1)
    labels[cells] = find_best_path(scores, switch_costs - _CHANGE_REWARD * changes)
    return _renumber(labels)


def _measure_distinctness(analysis: WindowAnalysis, labels: np.ndarray) -> np.ndarray:
    """Return the (clusters, clusters) evidence that two clusters are different people.

    A run's margin is its cosine with the rest of its own cluster, less that with the other cluster.
    Two people have mean margins that are large, both in themselves and against their deviation.
    They also have distant centroids and alternate, unlike one person before and after a change.
    """
    cells = np.flatnonzero(labels >= 0)
    runs = np.full_like(labels, -1)
    runs[cells] = _split_runs(cells, np.diff(labels[cells], prepend=-1) != 0)
    run_sums, run_durations_s = _sum_clusters(analysis, runs)
    run_labels = labels[cells[np.diff(runs[cells], prepend=-1) > 0]]
    membership = np.arange(labels.max() + 1)[:, None] == run_labels
    sums, durations_s = membership @ run_sums, membership @ run_durations_s
    means = run_sums / run_durations_s[:, None]
    own_cosines = np.vecdot(means, _normalize(sums[run_labels] - run_sums))
    centroids = _normalize(sums)
    margins = own_cosines[:, None] - means @ centroids.T
    weights = membership * run_durations_s
    mean_margins = weights @ margins / durations_s[:, None]
    scatters = weights @ (margins - mean_margins[run_labels]) ** 2
    gaps = mean_margins + mean_margins.T
    deviations = np.sqrt((scatters + scatters.T) / np.add.outer(durations_s, durations_s))
    same_s2, total_s2 = _count_cooccurrences(analysis, labels)
    min_duration_s = _SMALL_SPEAKER_S * _compute_length_factor(analysis)
    interleaving = measure_interleaving(membership[:, run_durations_s > _MIN_INTERLEAVED_S])
    distinctness = (
        _GAP_WEIGHT * gaps
        + _COSINE_WEIGHT * (_NEUTRAL_COSINE - centroids @ centroids.T)
        + _INTERLEAVING_WEIGHT * interleaving
        + gaps / (deviations + _MIN_DEVIATION)
        + _CONFLICT_WEIGHT * (total_s2 - same_s2) / (total_s2 + _EVIDENCE_PRIOR_S2)
        - (min_duration_s / np.minimum.outer(durations_s, durations_s)) ** 2
    )
    np.fill_diagonal(distinctness, np.inf)
    return distinctness


def measure_interleaving(membership: np.ndarray) -> np.ndarray:
    """Return how often each two clusters alternate, from (clusters, runs) boolean `membership`.

    It is about 0.5 for runs in random order, and tends to −0.5 if one cluster follows the other.
    """
    latest = np.maximum.accumulate(membership * np.arange(1, membership.shape[1] + 1), axis=1)
    previous = np.pad(latest, [(0, 0), (1, 0)])[:, :-1]
    # A run is a switch from another cluster if that has had a run since its own previous one.
    switches = np.stack(
        [(previous[:, runs] > previous[n, runs]).sum(axis=1) for n, runs in enumerate(membership)]
    )
    counts = membership.sum(axis=1)
    expected = 2 * np.outer(counts, counts) / np.add.outer(counts, counts).clip(1)
    return (switches + switches.T + 1) / (expected + 2) - 0.5


def _compute_length_factor(analysis: WindowAnalysis) -> float:
    """Return how much more speech a speaker needs: a longer recording has more atypical sounds."""
    return float(np.clip(analysis.cell_weights.sum() / 60, 1, _MAX_LENGTH_MIN) ** _LENGTH_EXPONENT)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-3)


def compute_centroids(analysis: WindowAnalysis, labels: np.ndarray) -> np.ndarray:
    """Return the unit mean embedding of each cluster."""
    return _normalize(_sum_clusters(analysis, labels).embeddings)


def find_best_path(scores: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Return the states that maximize the (steps, states) `scores` less the costs of switching.

    `switch_costs[t]` is paid if the state at step t differs from the one before.
    """
    is_switch = 1 - np.eye(scores.shape[1])
    predecessors = np.empty(scores.shape, np.uint8)
    totals = np.zeros(scores.shape[1])
    for step, (score, cost) in enumerate(zip(scores, switch_costs, strict=True)):
        candidates = totals - (cost if step else 0) * is_switch
        predecessors[step] = candidates.argmax(axis=1)
        totals = candidates.max(axis=1) + score
    path = [int(totals.argmax())]
    for row in predecessors[:0:-1]:
        path.append(row[path[-1]])
    return np.array(path[::-1], int)


def _split_runs(cells: np.ndarray, is_change: np.ndarray) -> np.ndarray:
    """Number short runs of `cells` that contain no change of speaker and no long pause."""
    is_start = is_change | (np.diff(cells, prepend=-np.inf) > _MAX_PAUSE_CELL_COUNT)
    starts = np.flatnonzero(is_start)
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=True):
        run_count = -(-(end - start) // _MAX_RUN_CELL_COUNT)
        is_start[start + np.arange(run_count) * (end - start) // run_count] = True
    return is_start.cumsum() - 1


class _ClusterSums(NamedTuple):
    embeddings: np.ndarray
    """(clusters, size), each cell weighted by its duration."""
    durations_s: np.ndarray


def _sum_clusters(analysis: WindowAnalysis, labels: np.ndarray) -> _ClusterSums:
    cells = np.flatnonzero(labels >= 0)
    sums = np.zeros((labels.max() + 1, analysis.embeddings.shape[1]), np.float32)
    for part in np.array_split(cells, len(cells) // 256 + 1):
        clusters, indices = np.unique(labels[part], return_inverse=True)
        membership = np.arange(len(clusters))[:, None] == indices
        sums[clusters] += (membership * analysis.cell_weights[part]) @ analysis.embeddings[part]
    return _ClusterSums(sums, np.bincount(labels[cells], analysis.cell_weights[cells]) + 1e-9)


def _count_cooccurrences(analysis: WindowAnalysis, labels: np.ndarray) -> np.ndarray:
    """Return (2, clusters, clusters) products of durations within windows, in s².

    The first are of the same local speaker, and the second of any local speakers.
    """
    window_labels = labels[analysis.get_window_cells()]
    used = np.flatnonzero((window_labels >= 0).any(axis=1))
    windows = slice(used[0], used[-1] + 1)
    solos = analysis.sum_cell_activities(windows)
    durations_s = np.zeros((*solos.shape[:2], labels.max() + 2), np.float32)
    rows = np.indices(solos.shape, sparse=True)[:2]
    np.add.at(durations_s, (*rows, window_labels[windows, None]), solos)
    durations_s = durations_s[..., :-1]  # without the cells labelled −1
    return np.stack(
        [part.T @ part for part in (np.concatenate(durations_s), durations_s.sum(axis=1))]
    )


def _agglomerate(
    analysis: WindowAnalysis, labels: np.ndarray, max_count: int, threshold: float
) -> np.ndarray:
    """Merge the best pair of clusters, until at most `max_count` score below `threshold`."""
    sums, durations_s = _sum_clusters(analysis, labels)
    pair_sums = np.concatenate([[sums @ sums.T], _count_cooccurrences(analysis, labels)])
    products, same_s2, total_s2 = pair_sums
    bonus_s = _SMALL_CLUSTER_BONUS_S * _compute_length_factor(analysis)

    def score_merges(index: int) -> np.ndarray:
        # The mean cosine within a cluster, which falls in noise and in telephone speech.
        prior_s2 = _COHERENCE_PRIOR_S**2 + _COHERENCE_PRIOR_S * durations_s
        coherences = (products.diagonal() + _COHERENCE_PRIOR * prior_s2) / (
            durations_s**2 + prior_s2
        )
        scales = durations_s * np.sqrt(coherences)
        similarities = products[index] / (scales[index] * scales)
        different_s2 = total_s2[index] - same_s2[index]
        similarities -= _DIFFERENT_WEIGHT * different_s2 / (total_s2[index] + _EVIDENCE_PRIOR_S2)
        similarities += bonus_s / np.minimum(durations_s[index], durations_s)
        return np.where((roots == indices) & (indices != index), similarities, -np.inf)

    indices = np.arange(len(sums))
    roots = indices.copy()
    scores = np.stack([score_merges(index) for index in indices.tolist()])
    for count in range(len(scores), 1, -1):
        kept, removed = divmod(int(scores.argmax()), len(scores))
        if count <= max_count and scores[kept, removed] < threshold:
            break
        roots[roots == removed] = kept
        durations_s[kept] += durations_s[removed]
        pair_sums[:, kept] += pair_sums[:, removed]
        pair_sums[:, :, kept] += pair_sums[:, :, removed]
        scores[removed] = scores[:, removed] = -np.inf
        scores[kept] = scores[:, kept] = score_merges(kept)
    return _renumber(np.where(labels >= 0, roots[labels], -1))


def _renumber(labels: np.ndarray) -> np.ndarray:
    """Return `labels` with consecutive cluster indices."""
    return np.where(labels >= 0, np.unique(labels[labels >= 0]).searchsorted(labels), -1)
