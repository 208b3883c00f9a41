"""The residual vector quantiser between a backbone's latent frames and codes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UnbraidError
from .backbone import Backbone
from .model import Model
from .search import ClusterGraph, RvqSearchResult, run_beam_search, run_node_game


class Quantiser:
    """A residual quantiser between two affine maps, `analysis` and `synthesis`."""

    def __init__(self, model: Model, backbone: Backbone, beam: int, assignment: str) -> None:
        if not 1 <= beam <= 256:
            raise UnbraidError(f"`beam` must be from 1 to 256, got {beam}.")
        model.validate_assignment(assignment)
        tensors = model.read_quantiser_tensors(backbone)

        def load_tensor(name: str) -> Tensor:
            return torch.as_tensor(tensors[name], dtype=torch.float32, device=backbone.device)

        self.beam, self.assignment, self._model = beam, assignment, model
        self._analysis = load_tensor("analysis.weight"), load_tensor("analysis.bias")
        self._synthesis = load_tensor("synthesis.weight"), load_tensor("synthesis.bias")
        self._codebooks = [load_tensor(f"codebook.{level}") for level in range(model.level_count)]

    def search_codes(self, latents: Tensor, level_count: int) -> RvqSearchResult:
        """Quantise each of `latents` (frames, width) at every depth up to `level_count`."""
        features, codebooks = F.linear(latents, *self._analysis), self._codebooks[:level_count]
        if self.assignment == "beam":
            return run_beam_search(features, codebooks, self.beam)
        tensors, config = self._model.tensors, self._model.config
        graphs = [ClusterGraph.from_tensors(tensors, level) for level in range(level_count)]
        return run_node_game(features, codebooks, graphs, config.neighbours, config.threshold)

    def quantise(self, latents: Tensor, level_count: int) -> np.ndarray:
        """Map `latents` (batch, frames, width) to codes (batch, `level_count`, frames)."""
        codes = self.search_codes(latents.flatten(0, 1), level_count).codes[:, -1]
        codes = codes.unflatten(0, latents.shape[:2]).mT.int().cpu().numpy()
        return codes - 1 + self._model.first_code

    def dequantise(self, codes: np.ndarray) -> Tensor:
        """Map `codes` (batch, levels, frames) to the decoder's input (batch, frames, width).

        The result is zero for a frame that uses no level, like the padding after a signal's end.
        """
        indices = torch.from_numpy(codes - self._model.first_code).to(self._codebooks[0].device)
        is_used = (indices >= 0)[..., None]
        features = self._codebooks[0].new_zeros(len(codes), codes.shape[2], len(self._analysis[1]))
        for level, codebook in enumerate(self._codebooks[: codes.shape[1]]):
            features[..., : codebook.shape[1]] += codebook[indices[:, level]] * is_used[:, level]
        return F.linear(features, *self._synthesis) * is_used.any(1)
