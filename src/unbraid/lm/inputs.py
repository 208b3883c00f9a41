"""The tensors that the speech network takes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

END = 0
"""The token that is no codeword. It starts and ends level 1, and marks padding or a masked code."""


class Conditioning(NamedTuple):
    """The inputs on which the autoregressive (AR) and non-autoregressive (NAR) models depend."""

    text_prefix: Tensor
    """(batch, phonemes, width), prepended to the frames. It is empty for an aligned model."""
    frame_conditioning: Tensor
    """(batch, frames, 2, width), added to the inputs of the AR and the NAR model respectively."""
    timbre: Tensor
    """(batch, 1, features), added to the predicted residual."""
    attention_mask: Tensor | None = None
    """(batch, prefix + frames), false at padding."""


class Batch[Array: (np.ndarray, Tensor)](NamedTuple):
    """Padded training examples as tensors, or one example as arrays without the batch axis."""

    phonemes: Array
    """(batch, phonemes, 3)"""
    durations: Array
    """(batch, phonemes) in feature frames; 0 at padding, and 1 where unknown."""
    relative_log_f0: Array
    """(batch, phonemes), in octaves from the utterance's median."""
    codes: Array
    """(batch, frames, levels), padded with at least one frame of END."""
    timeline: Array
    """(batch, frames, SLOT_COUNT, 4), from `build_timeline`."""
    voiced_fractions: Array
    """(batch, frames)"""
    is_prompt: Array
    """(batch, frames)"""


def to_batch_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a batch of one on `device`, with any integers as int64."""
    tensor = torch.tensor(array[None], device=device)
    return tensor if tensor.is_floating_point() else tensor.long()
