"""The two rules that assign frames to codewords: beam search and the node game."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_MAX_SCORE_COUNT = 1 << 20


class RvqSearchResult(NamedTuple):
    """The best codes found for each frame at each depth of 1, 2, ... levels."""

    codes: Tensor
    """(frames, depths, levels), int16. Codewords count from 1; 0 fills the levels not used."""
    errors: Tensor
    """(frames, depths): the squared quantization errors."""


def run_beam_search(features: Tensor, codebooks: Sequence[Tensor], beam: int) -> RvqSearchResult:
    """Find sums of one codeword a level that are near `features` (frames, width).

    A codebook narrower than the one before it refines only the first columns.
    """
    chunk_frame_count = max(1, _MAX_SCORE_COUNT // (beam * max(map(len, codebooks))))
    norms = [codebook.square().sum(1) for codebook in codebooks]
    parts = [
        _search_chunk(part, codebooks, norms, beam) for part in features.split(chunk_frame_count)
    ]
    return RvqSearchResult(*map(torch.cat, zip(*parts, strict=True)))


def _search_chunk(
    features: Tensor, codebooks: Sequence[Tensor], norms: Sequence[Tensor], beam: int
) -> RvqSearchResult:
    search_result = _allocate_result(features, len(codebooks))
    frame_indices = torch.arange(len(features), device=features.device)[:, None]
    residuals = features[:, None]  # (frames, paths, width)
    errors = residuals.square().sum(2)
    paths = search_result.codes[:, :1].clone()
    for level, (codebook, norm) in enumerate(zip(codebooks, norms, strict=True)):
        residuals = residuals[..., : codebook.shape[1]]
        scores = torch.addmm(norm, residuals.flatten(0, 1), codebook.T, alpha=-2)
        scores = scores.view(*errors.shape, -1).add_(errors[..., None])
        errors, parents, codeword_indices = _select_smallest(scores, beam)
        residuals = residuals[frame_indices, parents] - codebook[codeword_indices]
        paths = paths[frame_indices, parents]
        paths[..., level] = codeword_indices + 1
        search_result.codes[:, level], search_result.errors[:, level] = paths[:, 0], errors[:, 0]
    return search_result


def _select_smallest(scores: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `beam` smallest of each frame's (paths, codewords) `scores`, in order.

    The second and third results are their path indices and codeword indices.
    """
    # They lie among the `beam` codewords with the smallest minima, so the rest need no sorting.
    candidate_count = min(beam, scores.shape[2])
    candidates = scores.amin(1).topk(candidate_count, largest=False, sorted=False).indices
    shortlist = scores.gather(2, candidates[:, None].expand(-1, scores.shape[1], -1)).flatten(1)
    smallest, indices = shortlist.topk(min(beam, shortlist.shape[1]), largest=False)
    return smallest, indices // candidate_count, candidates.gather(1, indices % candidate_count)


def find_nearest_codewords(features: Tensor, codebook: Tensor) -> Tensor:
    """Return the row of `codebook` that is nearest to each of `features`."""
    norms = codebook.square().sum(1)  # a frame's own norm does not affect the minimum
    parts = (torch.addmm(norms, part, codebook.T, alpha=-2) for part in features.split(256))
    if features.is_cpu:  # NumPy's argmin is vectorised and PyTorch's is not
        return torch.from_numpy(np.concatenate([part.numpy().argmin(1) for part in parts]))
    return torch.cat([part.argmin(1) for part in parts])


class ClusterGraph(NamedTuple):
    """The parts of one level's clustered graph that are needed to assign a new node."""

    nodes: np.ndarray
    labels: np.ndarray
    volumes: np.ndarray
    cuts: np.ndarray

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any], level: int) -> ClusterGraph:
        """Return the graph of `level` among a model's `tensors`."""
        return cls(*(tensors[f"graph.{field}.{level}"] for field in cls._fields))

    def to_tensors(self, level: int) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a model, as the graph of `level`."""
        return {f"graph.{field}.{level}": array for field, array in self._asdict().items()}

    def assign_clusters(
        self, features: Tensor, codebook: Tensor, neighbour_count: int, threshold: float | None
    ) -> Tensor:
        """Return for each of `features`, as a new node, the cluster that minimizes the entropy.

        A frame with no edges takes its nearest codeword.
        """
        import scipy.sparse

        from .. import entropy

        clusters = entropy.Clusters(self.volumes, self.cuts)
        membership = scipy.sparse.eye_array(len(codebook), format="csr")[self.labels]
        label_chunks = []
        for part in features.split(1024):
            new_nodes = part.cpu().numpy()
            if threshold is None:
                edges = entropy.neighbour_links(new_nodes, self.nodes, neighbour_count)
            else:
                edges = entropy.threshold_links(new_nodes, self.nodes, threshold)
            links = (edges @ membership).toarray()
            best = np.where(links > 0, clusters.join_deltas(links), np.inf).argmin(1)
            fallback = find_nearest_codewords(part, codebook).cpu().numpy()
            label_chunks.append(torch.from_numpy(np.where(links.any(1), best, fallback)))
        return torch.cat(label_chunks).to(features.device)


def run_node_game(
    features: Tensor,
    codebooks: Sequence[Tensor],
    graphs: Sequence[ClusterGraph],
    neighbour_count: int,
    threshold: float | None,
) -> RvqSearchResult:
    """Quantise each level's residual by `ClusterGraph.assign_clusters`, as in SECodec."""
    search_result = _allocate_result(features, len(codebooks))
    residuals = features.clone()
    for level, (codebook, graph) in enumerate(zip(codebooks, graphs, strict=True)):
        residual_columns = residuals[:, : codebook.shape[1]]
        codeword_indices = graph.assign_clusters(
            residual_columns, codebook, neighbour_count, threshold
        )
        residual_columns -= codebook[codeword_indices]
        search_result.codes[:, level:, level] = codeword_indices[:, None] + 1
        search_result.errors[:, level] = residuals.square().sum(1)
    return search_result


def _allocate_result(features: Tensor, level_count: int) -> RvqSearchResult:
    codes = features.new_zeros((len(features), level_count, level_count), dtype=torch.int16)
    return RvqSearchResult(codes, features.new_zeros((len(features), level_count)))
