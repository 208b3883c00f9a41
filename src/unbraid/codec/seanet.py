"""Construction of layers from named weights, and the SEANet stages of both backbones."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .layers import Conv, Layer, PadEnd, Upsample, chain, elu, residual


class SeanetBuilder:
    """Builds layers from `tensors`, on `device` and in `dtype`."""

    def __init__(
        self, tensors: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.tensors, self.device, self.dtype = tensors, device, dtype
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise every
        # layer's output is new memory from the system, which takes a third of the time.
        torch.empty(31 << 20, dtype=torch.uint8)

    def load_tensor(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        return self.tensors[name].to(self.device, dtype or self.dtype)

    def build_conv(self, name: str, stride: int = 1) -> Layer:
        return Conv(*self._load_affine(name), stride)

    def build_encoder_stage(self, stage: int, strides: Sequence[int]) -> Layer:
        """Build the encoder's `stage`, which downsamples by `strides[stage]`."""
        block = self._build_residual_block(f"encoder.layers.{3 * stage + 1}")
        downsample = self.build_conv(f"encoder.layers.{3 * stage + 3}", strides[stage])
        return chain(block, elu, PadEnd(math.prod(strides[:stage])), downsample)

    def build_decoder_stage(self, stage: int) -> Layer:
        """Build the decoder's `stage`, which upsamples and halves the channels."""
        upsample = Upsample(*self._load_affine(f"decoder.layers.{3 * stage + 2}"))
        return chain(elu, upsample, self._build_residual_block(f"decoder.layers.{3 * stage + 3}"))

    def _load_affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.load_tensor(f"{name}.conv.weight"), self.load_tensor(f"{name}.conv.bias")

    def _build_residual_block(self, name: str) -> Layer:
        return residual(
            elu, self.build_conv(f"{name}.block.1"), elu, self.build_conv(f"{name}.block.3")
        )
