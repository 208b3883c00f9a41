"""Fitting of codebooks: each cluster of a graph of frames becomes a codeword."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from scipy.sparse import sparray
from torch import Tensor

from ... import entropy
from ..search import ClusterGraph, find_nearest_codewords
from .disentangle import compute_disentangling_shifts
from .settings import CodebookTrainingConfig


def fit_levels(
    features: Tensor, width: int, settings: CodebookTrainingConfig
) -> Iterator[tuple[Tensor, ClusterGraph]]:
    """Fit each level on the previous levels' residuals; after the first, on `width` columns."""
    rng = np.random.default_rng(settings.seed)
    residuals = features
    for _ in range(settings.levels):
        codebook, graph = fit_codebook(residuals, settings, rng)
        yield codebook, graph
        if settings.assignment == "node-game":
            codeword_indices = graph.assign_clusters(
                residuals, codebook, settings.neighbours, settings.threshold
            )
        else:
            codeword_indices = find_nearest_codewords(residuals, codebook)
        residuals = residuals[:, :width] - codebook[:, :width][codeword_indices]


def fit_codebook(
    features: Tensor, settings: CodebookTrainingConfig, rng: np.random.Generator
) -> tuple[Tensor, ClusterGraph]:
    """Return codewords for `features` (frames, width), as many as their graph has clusters."""
    nodes = features[rng.permutation(len(features))[: settings.nodes]]
    graph = cluster_nodes(nodes.cpu().numpy(), settings, rng)
    labels = torch.from_numpy(graph.labels).to(nodes.device, torch.long)
    codebook = compute_centroids(nodes, labels, nodes.new_zeros(len(graph.volumes), nodes.shape[1]))
    codebook = refine_codebook(features, codebook, settings.steps)
    if settings.vclub:
        codebook += compute_disentangling_shifts(nodes, labels, settings.vclub)
    return codebook.half().float(), graph


def cluster_nodes(
    nodes: np.ndarray, settings: CodebookTrainingConfig, rng: np.random.Generator
) -> ClusterGraph:
    """Return the cosine graph of `nodes`, partitioned by structural entropy or by k-means."""
    if settings.threshold is None:
        edges = entropy.neighbour_graph(nodes, settings.neighbours)
    else:
        edges = entropy.threshold_graph(nodes, settings.threshold)
    if settings.start == "entropy":
        labels = _minimize_entropy(edges, settings)
    else:
        cluster_count = settings.codewords or _minimize_entropy(edges, settings).max() + 1
        labels = _run_kmeans(nodes, cluster_count, rng)
    clusters = entropy.Clusters.of(edges, labels)
    return ClusterGraph(nodes, labels.astype(np.int32), clusters.volumes, clusters.cuts)


def _minimize_entropy(edges: sparray, settings: CodebookTrainingConfig) -> np.ndarray:
    if settings.minimiser == "partition":
        return entropy.partition(edges, seed=settings.seed)
    options = settings.model_dump(include={"block_size"}, exclude_none=True)
    return entropy.hierarchical_partition(edges, **options)


def _run_kmeans(nodes: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return consecutive labels for `nodes`, from k-means with k-means++ initialization."""
    cluster_count = min(cluster_count, len(np.unique(nodes, axis=0)))
    labels = kmeans2(nodes, cluster_count, minit="++", rng=rng)[1]
    return np.unique(labels, return_inverse=True)[1]


def refine_codebook(features: Tensor, codebook: Tensor, step_count: int) -> Tensor:
    """Return `codebook` after `step_count` Lloyd iterations. An unused codeword is unchanged."""
    for step in range(step_count):
        # Centroids of few nodes have norms too large to attract frames, so start by direction.
        targets = codebook if step else F.normalize(codebook)
        codebook = compute_centroids(features, find_nearest_codewords(features, targets), codebook)
    return codebook


def compute_centroids(features: Tensor, labels: Tensor, defaults: Tensor) -> Tensor:
    """Return the mean of `features` for each label, or its row of `defaults` if it is unused."""
    counts = torch.bincount(labels, minlength=len(defaults))[:, None]
    sums = torch.zeros_like(defaults).index_add_(0, labels, features)
    return torch.where(counts > 0, sums / counts, defaults)
