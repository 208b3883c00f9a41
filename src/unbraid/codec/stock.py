"""Stock Mimi: a codec model with the codebooks of Kyutai's checkpoint, and Mimi's own codes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..errors import UnbraidError
from ..files import PathLike
from .mimi_checkpoint import CHECKPOINT, HOP_LENGTH, SAMPLE_RATE, WEIGHTS_SHA256
from .model import Model, ModelConfig, serialize_tensors

if TYPE_CHECKING:
    from .backbone import Backbone
    from .mimi import Mimi

LEVEL_COUNT, CODEWORD_COUNT = 32, 2048


class StockMimiModel(Model):
    """The model `kyutai/mimi`. `tensors` is a uniform prior, so token files need no download."""

    is_stock = True
    first_code = 0
    default_level_count = 8

    def __init__(self) -> None:
        config = ModelConfig(
            format="unbraid-codec",
            version=1,
            backbone="mimi",
            rate=SAMPLE_RATE,
            hop=HOP_LENGTH,
            assignment="beam",
            neighbours=1,
            threshold=None,
            sha256=WEIGHTS_SHA256,
            lookahead=0,
            training={},
        )
        scores = np.zeros(CODEWORD_COUNT, np.int16)
        prior = {f"prior.scores.{level}": scores for level in range(LEVEL_COUNT)}
        super().__init__(config, serialize_tensors(prior))
        self.name = CHECKPOINT.repository

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def codeword_counts(self) -> tuple[int, ...]:
        return (CODEWORD_COUNT,) * LEVEL_COUNT

    def read_quantiser_tensors(self, backbone: Backbone) -> Mapping[str, Any]:
        """Return Mimi's two parallel quantisers as one residual quantiser.

        A feature vector is the acoustic projection followed by the semantic one. The first level
        is zero in the acoustic columns, and the other levels span only those.
        """
        import torch

        mimi = cast("Mimi", backbone)
        acoustic_in, acoustic_out = mimi.get_projections("acoustic")
        semantic_in, semantic_out = mimi.get_projections("semantic")
        analysis = torch.cat([acoustic_in, semantic_in], dim=1).T
        synthesis = torch.cat([acoustic_out, semantic_out]).T
        semantic = mimi.compute_codebook("semantic", 0)
        codebooks = [torch.cat([torch.zeros_like(semantic), semantic], dim=1)]
        codebooks += [mimi.compute_codebook("acoustic", level) for level in range(LEVEL_COUNT - 1)]
        return {
            "analysis.weight": analysis,
            "analysis.bias": torch.zeros(len(analysis)),
            "synthesis.weight": synthesis,
            "synthesis.bias": torch.zeros(len(synthesis)),
            **{f"codebook.{level}": codebook for level, codebook in enumerate(codebooks)},
        }

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        raise UnbraidError(f"{self.name} has no model directory to save; load it by its name.")
