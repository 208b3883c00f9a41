"""Fitting of the entropy coder's `Prior` in floating point, and its rounding to integers."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import progress
from ..prior import CONTEXT_SHIFT, STEPS_PER_BIT

PREDICTED_LEVEL_COUNT = 4
RANK = 48
BATCH_SIZE, EPOCH_COUNT, LEARNING_RATE = 256, 2, 5e-3
_STEPS_PER_NAT = STEPS_PER_BIT / math.log(2)


def fit_prior(
    clips: Sequence[Tensor], codebooks: Sequence[Tensor], seed: int
) -> dict[str, np.ndarray]:
    """Return the `prior.*` tensors for clips of codes (frames, levels)."""
    codes = torch.cat(list(clips)).long()
    previous = torch.cat([F.pad(clip, (0, 0, 1, -1)) for clip in clips]).long()
    scores = [
        (torch.bincount(level, minlength=len(codebook) + 1)[1:] + 2.0).log()
        for level, codebook in zip(codes.T, codebooks, strict=True)
    ]
    generator = torch.Generator().manual_seed(seed)
    predictor = _Predictor(codebooks[:PREDICTED_LEVEL_COUNT], scores, generator)
    optimizer = torch.optim.Adam(predictor.parameters(), LEARNING_RATE)
    orders = [torch.randperm(len(codes), generator=generator) for _ in range(EPOCH_COUNT)]
    batches = torch.cat(orders).split(BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in progress.track(batches, "Fitting the prior", len(batches)):
        optimizer.zero_grad()
        with torch.enable_grad():
            predictor(codes[batch], previous[batch]).backward()
        optimizer.step()
        scheduler.step()

    scores[: len(predictor.scores)] = predictor.scores
    with torch.no_grad():
        previous_tables, current, output = predictor.compute_tables()
    # Contexts stay below 2**16 and outputs below 2**9, so no sum of RANK products overflows int32.
    output_scale = 128
    context_scale = 2**CONTEXT_SHIFT * _STEPS_PER_NAT / output_scale
    tables = {
        "scores": (scores, _STEPS_PER_NAT, 2**14),
        "previous": (previous_tables, context_scale, 2**13),
        "current": (current, context_scale, 2**13),
        "output": (output, output_scale, 2**9),
    }
    return {
        f"prior.{name}.{level}": (table.detach() * scale)
        .round()
        .clamp(-limit, limit)
        .short()
        .numpy()
        for name, (levels, scale, limit) in tables.items()
        for level, table in enumerate(levels)
    }


class _Predictor(torch.nn.Module):
    """`Prior` with every table a linear map of the codewords, to generalize to rare ones."""

    def __init__(
        self, codebooks: Sequence[Tensor], scores: Sequence[Tensor], generator: torch.Generator
    ) -> None:
        super().__init__()
        self.codebooks = [
            codewords / codewords.square().mean().sqrt().clamp(min=1e-6) for codewords in codebooks
        ]
        self.scores = torch.nn.ParameterList(scores[: len(codebooks)])

        def create_maps(levels: Sequence[Tensor]) -> torch.nn.ParameterList:
            shapes = [(codewords.shape[1], RANK) for codewords in levels]
            return torch.nn.ParameterList(
                0.02 * torch.randn(s, generator=generator) for s in shapes
            )

        self.previous, self.output = create_maps(self.codebooks), create_maps(self.codebooks)
        self.current = create_maps(self.codebooks[:-1])

    def compute_tables(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        def project_codebooks(maps: torch.nn.ParameterList, padding_count: int) -> list[Tensor]:
            pairs = zip(self.codebooks, maps, strict=False)
            return [
                F.pad(codewords @ matrix / 4, (0, 0, padding_count, 0))
                for codewords, matrix in pairs
            ]

        return (
            project_codebooks(self.previous, 1),
            project_codebooks(self.current, 1),
            project_codebooks(self.output, 0),
        )

    def forward(self, codes: Tensor, previous_codes: Tensor) -> Tensor:
        """Return the mean nats of `codes` (frames, levels), given `previous_codes`."""
        previous, current, output = self.compute_tables()
        context = torch.stack([rows[previous_codes[:, i]] for i, rows in enumerate(previous)]).sum(
            0
        )
        nats = []
        for level, scores in enumerate(self.scores):
            logits = torch.addmm(scores, context, output[level].T)
            codewords = codes[:, level] - 1
            nats.append(F.cross_entropy(logits, codewords, ignore_index=-1, reduction="sum"))
            if level < len(current):
                context = context + current[level][codes[:, level]]
        return torch.stack(nats).sum() / len(codes)
