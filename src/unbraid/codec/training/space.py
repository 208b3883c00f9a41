"""The space in which Mimi's latent frames are quantised.

Mimi has two parallel quantisers, so its acoustic levels encode again what its semantic level has
encoded. Here one feature vector holds both projections. The first level is selected mostly by the
semantic columns but spans all of them, and the other levels quantise the acoustic residual.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..mimi import Mimi
from ..search import find_nearest_codewords

ACOUSTIC_WIDTH = 144  # of Mimi's 256; the others have negligible variance
SEMANTIC_WIDTH = 96
SEMANTIC_WEIGHT = 2.0


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


def fit_space(mimi: Mimi, latents: Tensor, contrast: float) -> tuple[Affine, Affine]:
    """Return the maps from `latents` (frames, 512) to features, and from those to the decoder."""
    semantic_in, semantic_out = mimi.get_projections("semantic")
    acoustic_in, acoustic_out = mimi.get_projections("acoustic")
    covariance = latents.T.cov()

    def compute_principal_axes(projection: Tensor, width: int) -> Tensor:
        return (
            projection
            @ torch.linalg.eigh(projection.T @ covariance @ projection).eigenvectors.flip(1)[
                :, :width
            ]
        )

    # Scaling by the square root of the output projection's singular values matches the decoder's
    # sensitivity better than no scaling or full scaling.
    directions, singular_values, _ = torch.linalg.svd(acoustic_out, full_matrices=False)
    acoustic = compute_principal_axes(
        acoustic_in @ directions * singular_values.sqrt(), ACOUSTIC_WIDTH
    )
    semantic = compute_principal_axes(semantic_in, SEMANTIC_WIDTH) * SEMANTIC_WEIGHT
    weight = torch.cat([acoustic, semantic], dim=1).T
    analysis = Affine(weight, -weight @ latents.mean(0))

    # The decoder does best with unquantised acoustics beside one of its own semantic codewords.
    codewords = mimi.compute_codebook("semantic", 0)
    target = codewords[find_nearest_codewords(latents @ semantic_in, codewords)] @ semantic_out
    target += latents @ acoustic_in @ acoustic_out
    features = F.linear(latents, *analysis).double()
    gram = features.T @ features
    gram.diagonal().add_(1e-6 * gram.diagonal().mean())
    regression = torch.linalg.solve(gram, features.T @ target.double()).float()
    return analysis, Affine(contrast * regression.T, target.mean(0))
