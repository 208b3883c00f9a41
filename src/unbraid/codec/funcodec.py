"""FunCodec's 16 kHz backbone (Du et al., arXiv 2309.07405), with weights that we train.

Its convolutions are centred. They run here as causal convolutions whose output is read
`LOOKAHEAD` frames later, which is equivalent and allows exact streaming.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from .backbone import StoredBackbone
from .layers import Delay, Layer, Lstm, State, apply_in_chunks, chain, elu, residual
from .seanet import SeanetBuilder

STRIDES = (2, 4, 5, 8)
LOOKAHEAD = 4
END_KERNEL_SIZE = 7
GAIN = 8  # brings speech at the standard loudness to about unit variance
CHUNK_FRAMES = {"cpu": (32, 512), "cuda": (8192, 8192)}  # outer and inner layers


class FunCodec(StoredBackbone):
    """A backbone at 16 kHz and 50 frames a second, whose size follows from its tensors' shapes."""

    name = "funcodec"
    rate = 16_000
    hop = math.prod(STRIDES)

    def is_compatible(self, latent_size: int) -> bool:
        recurrent = self.tensors.get("encoder.lstm.weight_hh_l0", torch.empty(0))
        if (filters := math.isqrt(recurrent.numel() // 4) >> len(STRIDES)) < 2:
            return False
        with torch.random.fork_rng([]):
            expected = initialize_tensors(filters, latent_size, self._lstm_layer_count)
        shapes = {name: tensor.shape for name, tensor in self.tensors.items()}
        return shapes == {name: tensor.shape for name, tensor in expected.items()}

    def encode(self, audio: Tensor, state: State) -> Tensor:
        return self._encoder(GAIN * audio[..., None], state).float()

    def decode(self, latents: Tensor, state: State) -> Tensor:
        return self._decoder(latents, state)[..., 0].float() / GAIN

    @property
    def _lstm_layer_count(self) -> int:
        return sum(name.startswith("encoder.lstm.weight_hh") for name in self.tensors)

    @cached_property
    def _encoder(self) -> Layer:
        builder, precise_builder = (
            SeanetBuilder(self.tensors, self.device, dtype) for dtype in self.dtypes
        )
        outer_count, inner_count = CHUNK_FRAMES[self.device.type]
        stages = [builder.build_encoder_stage(stage, STRIDES) for stage in range(len(STRIDES))]
        outer = chain(builder.build_conv("encoder.layers.0"), *stages[:3])
        encoder = chain(
            apply_in_chunks(outer, self.hop, outer_count),
            stages[3],
            self._build_lstm(builder, "encoder"),
            elu,
            precise_builder.build_conv("encoder.layers.14"),
        )
        return apply_in_chunks(encoder, self.hop, inner_count)

    @cached_property
    def _decoder(self) -> Layer:
        builder = SeanetBuilder(self.tensors, self.device, self.dtypes[0])
        outer_count, inner_count = CHUNK_FRAMES[self.device.type]
        stages = [builder.build_decoder_stage(stage) for stage in range(len(STRIDES))]
        outer = chain(*stages[1:], elu, builder.build_conv("decoder.layers.14"))
        decoder = chain(
            builder.build_conv("decoder.layers.0"),
            self._build_lstm(builder, "decoder"),
            stages[0],
            apply_in_chunks(outer, STRIDES[-1], outer_count),
            Delay(2 * LOOKAHEAD * self.hop - _compute_round_trip_delay()),
        )
        return apply_in_chunks(decoder, 1, inner_count)

    def _build_lstm(self, builder: SeanetBuilder, component: str) -> Layer:
        names = _get_lstm_shapes(component, 0, self._lstm_layer_count)
        return residual(Lstm([builder.load_tensor(name, torch.float32) for name in names]))


def _compute_round_trip_delay() -> int:
    """Return the combined group delay of the encoder's and the decoder's kernels, in samples."""
    strided_delay = sum(math.prod(STRIDES[: stage + 1]) for stage in range(len(STRIDES)))
    return strided_delay + (END_KERNEL_SIZE - 1) * (1 + FunCodec.hop)


def initialize_tensors(filters: int, latent: int, lstm_layers: int) -> dict[str, Tensor]:
    """Return random weights whose decoder is the encoder's transpose.

    The round trip then starts in phase with its input, which a spectral loss is slow to achieve.
    """
    tensors: dict[str, Tensor] = {}

    def add_conv(name: str, weight: Tensor, output_size: int) -> None:
        tensors[f"{name}.conv.weight"] = weight.contiguous()
        tensors[f"{name}.conv.bias"] = torch.zeros(output_size)

    def draw_kernel(
        output_size: int, input_size: int, kernel_size: int, taper_std: float
    ) -> Tensor:
        taper = (
            -(((torch.arange(kernel_size) - (kernel_size - 1) / 2) / taper_std) ** 2) / 2
        ).exp()
        return (
            torch.randn(output_size, input_size, kernel_size)
            * taper
            / (taper.norm() * input_size**0.5)
        )

    max_width = filters << len(STRIDES)
    end_kernels = (
        draw_kernel(filters, 1, END_KERNEL_SIZE, 2),
        draw_kernel(latent, max_width, END_KERNEL_SIZE, 0.5),
    )
    for index, weight in zip((0, 14), end_kernels, strict=True):
        output_size, input_size, _ = weight.shape
        add_conv(f"encoder.layers.{index}", weight, output_size)
        transposed = weight.transpose(0, 1).flip(2) * (input_size / output_size) ** 0.5
        add_conv(f"decoder.layers.{14 - index}", transposed, input_size)
    for stage, stride in enumerate(STRIDES):
        width, index = filters << stage, 3 * stage
        weight = draw_kernel(2 * width, width, 2 * stride, stride / 2)
        add_conv(f"encoder.layers.{index + 3}", weight, 2 * width)
        add_conv(f"decoder.layers.{11 - index}", weight * (stride / 2) ** 0.5, width)
        for block in (f"encoder.layers.{index + 1}.block", f"decoder.layers.{12 - index}.block"):
            add_conv(f"{block}.1", draw_kernel(width // 2, width, 3, math.inf), width // 2)
            add_conv(f"{block}.3", 0.1 * draw_kernel(width, width // 2, 1, math.inf), width)
    for component in ("encoder", "decoder"):
        for name, shape in _get_lstm_shapes(component, max_width, lstm_layers).items():
            tensors[name] = torch.empty(shape).uniform_(-1, 1) / max_width**0.5
    return tensors


def _get_lstm_shapes(component: str, width: int, layer_count: int) -> dict[str, tuple[int, ...]]:
    return {
        f"{component}.lstm.{kind}_{source}_l{layer}": shape
        for layer in range(layer_count)
        for kind, shape in {"weight": (4 * width, width), "bias": (4 * width,)}.items()
        for source in ("ih", "hh")
    }
