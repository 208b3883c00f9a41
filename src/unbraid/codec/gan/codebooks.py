"""Codebooks that are updated by exponential moving averages, summed over all processes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...training import DistributedContext
from ..search import ClusterGraph, run_beam_search, run_node_game
from ..training import CodebookTrainingConfig
from ..training.codebooks import fit_levels
from .settings import CodebookConfig

SPLIT_FRACTION = 0.1
_USAGE = "use"  # the prefix of the usage buffers in checkpoints


class EmaResidualVectorQuantizer(nn.Module):
    """A model's quantiser tensors, without the prior. It is empty until `load_tensors`.

    Each codeword has a moving average of its usage, relative to its level's mean. The moving sum
    of its frames is the product of the two, so it is not stored. In the node game the graphs are
    fixed, and each codeword tracks the frames that join its cluster.
    """

    def __init__(self, settings: CodebookConfig, distributed: DistributedContext) -> None:
        super().__init__()
        self.settings, self.distributed = settings, distributed
        self.register_load_state_dict_pre_hook(EmaResidualVectorQuantizer._allocate_buffers)

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Copy the quantiser's `tensors`, named as in a model, into buffers."""
        for name, tensor in tensors.items():
            kind, _, level = name.partition(".")
            if kind in ("analysis", "codebook", "synthesis"):
                self._set_buffer(name, tensor.float())
            if kind == "codebook":
                self._set_buffer(f"{_USAGE}.{level}", torch.ones(len(tensor)))
            if kind == "graph" and self.settings.assignment == "node-game":
                self._set_buffer(name, tensor)

    def export_tensors(self) -> dict[str, np.ndarray]:
        """Return the quantiser's tensors by their names in a model."""
        return self._export_buffers(("analysis", "codebook", "graph", "synthesis"))

    @property
    def level_codebooks(self) -> list[Tensor]:
        return self._get_level_buffers("codebook")

    def compute_features(self, latents: Tensor) -> Tensor:
        return F.linear(latents, *self._get_affine("analysis"))

    def search_codes(self, features: Tensor, level_count: int) -> Tensor:
        """Return the codes (frames, depths, levels) of `features`, up to `level_count` levels."""
        settings, codebooks = self.settings, self.level_codebooks[:level_count]
        if settings.assignment != "node-game":
            return run_beam_search(features, codebooks, settings.beam).codes.long()
        arrays = self._export_buffers(("graph",))
        graphs = [ClusterGraph.from_tensors(arrays, level) for level in range(level_count)]
        result = run_node_game(features, codebooks, graphs, settings.neighbours, settings.threshold)
        return result.codes.long()

    def forward(self, latents: Tensor, depths: Tensor, update: bool) -> tuple[Tensor, Tensor]:
        """Quantise `latents` (batch, frames, width), each item with its entry of `depths` levels.

        Return the decoder's input, with a straight-through gradient, and the commitment loss.
        With `update`, the moving averages take a step.
        """
        codebooks, features = self.level_codebooks, self.compute_features(latents).flatten(0, 1)
        depths = depths.clamp(max=len(codebooks)).repeat_interleave(latents.shape[1])
        with torch.no_grad():
            level_count = len(codebooks) if update else int(depths.max())
            codes_by_depth = self.search_codes(features.detach(), level_count)
            level_codes = codes_by_depth[range(len(codes_by_depth)), depths - 1].T
            quantised = torch.zeros_like(features)
            for codebook, codes in zip(codebooks, level_codes, strict=False):
                quantised[:, : codebook.shape[1]] += codebook[codes - 1] * (codes[:, None] > 0)
            if update:
                self._update_ema(features, codes_by_depth[:, -1] - 1)
        straight_through = features + (quantised - features).detach()
        output = F.linear(straight_through, *self._get_affine("synthesis"))
        return output.unflatten(0, latents.shape[:2]), F.mse_loss(features, quantised)

    def _update_ema(self, residuals: Tensor, codeword_indices: Tensor) -> None:
        """Move each codeword towards its assigned frames, and reinitialize unused codewords."""
        settings, world_size = self.settings, self.distributed.world_size
        # In the node game, moving a codeword would not change which frames select it.
        min_usage = 0 if settings.assignment == "node-game" else settings.dead_share
        levels = list(zip(self.level_codebooks, self._get_level_buffers(_USAGE), strict=True))
        level_statistics = []
        for (codebook, usage), indices in zip(levels, codeword_indices.T, strict=True):
            residuals = residuals[:, : codebook.shape[1]] - codebook[indices]
            # Each row holds the sum of a codeword's residuals, followed by their count.
            statistics = codebook.new_zeros(len(codebook), codebook.shape[1] + 1)
            statistics.index_add_(0, indices, F.pad(residuals, (0, 1), value=1.0))
            # An unused codeword's row holds its replacement, which one process computes.
            # A raw frame would attract no others, so the replacement splits that frame's cell.
            dead_indices = (usage < min_usage).nonzero()[:, 0]
            local_indices = dead_indices[self.distributed.rank :: world_size]
            frames = torch.randint(len(indices), local_indices.shape, device=indices.device)
            replacements = codebook[indices[frames]] + SPLIT_FRACTION * residuals[frames]
            statistics[dead_indices, :-1] = 0
            statistics[local_indices, :-1] = replacements
            level_statistics.append(statistics)

        summed_statistics = self.distributed.sum_tensors(level_statistics)
        for (codebook, usage), statistics in zip(levels, summed_statistics, strict=True):
            is_dead, sums, counts = usage < min_usage, statistics[:, :-1], statistics[:, -1]
            weight = (1 - settings.decay) * len(codebook) / (len(codeword_indices) * world_size)
            usage.mul_(settings.decay).add_(weight * counts)
            codebook.addcmul_(sums, weight / usage.clamp(min=1e-6)[:, None])
            codebook[is_dead], usage[is_dead] = sums[is_dead], 1.0

    def _set_buffer(self, name: str, tensor: Tensor) -> None:
        self.register_buffer(name.replace(".", "_"), tensor.to(self.distributed.device, copy=True))

    def _export_buffers(self, prefixes: tuple[str, ...]) -> dict[str, np.ndarray]:
        return {
            name.replace("_", "."): tensor.cpu().numpy()
            for name, tensor in self.named_buffers()
            if name.startswith(prefixes)
        }

    def _get_affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"{name}_weight"), self.get_buffer(f"{name}_bias")

    def _get_level_buffers(self, kind: str) -> list[Tensor]:
        level_count = sum(name.startswith(kind) for name in self._buffers)
        return [self.get_buffer(f"{kind}_{level}") for level in range(level_count)]

    def _allocate_buffers(self, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
        """Allocate buffers with the shapes in `state`, since training determines codebook sizes."""
        for name, tensor in state.items():
            if name.startswith(prefix):
                self._set_buffer(name.removeprefix(prefix), tensor)


def initialize_codebooks(latents: Tensor, settings: CodebookConfig, seed: int) -> dict[str, Tensor]:
    """Return the tensors of a quantiser for `latents` (frames, width), on the CPU."""
    excluded = {"codewords"} if settings.start == "entropy" else set()
    shared_settings = settings.model_dump(
        include=set(CodebookTrainingConfig.model_fields) - excluded, exclude_none=True
    )
    config = CodebookTrainingConfig(**shared_settings, steps=settings.lloyd_steps, seed=seed)
    mean, identity = latents.mean(0), torch.eye(latents.shape[1])
    tensors = {
        "analysis.weight": identity,
        "analysis.bias": -mean.cpu(),
        "synthesis.weight": identity,
        "synthesis.bias": mean.cpu(),
    }
    for level, (codebook, graph) in enumerate(fit_levels(latents - mean, len(mean), config)):
        tensors[f"codebook.{level}"] = codebook.cpu()
        if settings.assignment == "node-game":
            tensors |= {name: torch.tensor(x) for name, x in graph.to_tensors(level).items()}
    return tensors
