"""The Mimi backbone (Défossez et al., arXiv 2410.00037), read from Kyutai's checkpoint."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..files import PathLike
from .backbone import StoredBackbone
from .layers import (
    Attention,
    Conv,
    Layer,
    Linear,
    PadEnd,
    State,
    Upsample,
    apply_in_chunks,
    chain,
    elu,
    residual,
)
from .mimi_checkpoint import HOP_LENGTH, SAMPLE_RATE, find_checkpoint, map_tensors
from .seanet import SeanetBuilder

STRIDES = (4, 5, 6, 8)
WIDTH = 512
# The layers near the waveform have large signals and small weights, so they take short chunks
# that stay in the processor's cache. The others need long chunks to amortize reading their weights.
CHUNK_FRAMES = {"cpu": (4, 16, 128), "cuda": (1024, 1024, 1024)}  # outer, middle, inner layers

Branch = Literal["semantic", "acoustic"]


@dataclass(eq=False, repr=False)
class Mimi(StoredBackbone):
    """A causal backbone at 24 kHz and 12.5 frames a second. `tensors` override the checkpoint's."""

    checkpoint: Path

    name = "mimi"
    rate = SAMPLE_RATE
    hop = HOP_LENGTH
    component_patterns: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "encoder": ("encoder*", "downsample.*"),
        "decoder": ("decoder*", "upsample.*"),
    }
    fine_tuning_settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 1e-5,
        "codebooks": {"depths": (4, 8, 10, 16)},
        "loss": {"waveform": 1},  # Mimi was not trained to preserve the waveform
    }

    @classmethod
    def load(
        cls,
        tensors: Mapping[str, Tensor],
        checkpoint_directory: PathLike | None,
        device: torch.device,
        precision: str,
    ) -> Self:
        return cls(tensors, device, precision, find_checkpoint(checkpoint_directory))

    def read_all_tensors(self) -> dict[str, Tensor]:
        pretrained = {k: x for k, x in self._pretrained.items() if not k.startswith("quantizer.")}
        return pretrained | dict(self.tensors)

    def is_compatible(self, latent_size: int) -> bool:
        return latent_size == WIDTH and all(
            name in self._pretrained and self._pretrained[name].shape == tensor.shape
            for name, tensor in self.tensors.items()
        )

    def encode(self, audio: Tensor, state: State) -> Tensor:
        return self._downsample(self._encoder(audio[..., None], state), state).float()

    def decode(self, latents: Tensor, state: State) -> Tensor:
        return self._decoder(latents, state)[..., 0].float()

    def encode_phases(self, audio: Tensor) -> Tensor:
        """Return the two phases of `audio`, between which only the last layer differs."""
        steps = self._encoder(audio[None, :, None], {})
        delayed_steps = torch.cat([steps[:, :1], steps[:, :-1]], dim=1)
        return self._downsample(torch.cat([steps, delayed_steps]), {}).float()

    def get_projections(self, branch: Branch) -> tuple[Tensor, Tensor]:
        """Return the input (512, 256) and output (256, 512) matrices of the quantiser `branch`."""
        return (
            self._load_quantiser_tensor(branch, "input_proj.weight")[..., 0].T,
            self._load_quantiser_tensor(branch, "output_proj.weight")[..., 0].T,
        )

    def compute_codebook(self, branch: Branch, level: int) -> Tensor:
        """Return the pretrained codewords (2048, 256) of `level` in the quantiser `branch`."""
        sums, counts = (
            self._load_quantiser_tensor(branch, f"layers.{level}.codebook.{part}")
            for part in ("embed_sum", "cluster_usage")
        )
        return sums / counts.clamp(min=1e-5)[:, None]

    def _load_quantiser_tensor(self, branch: Branch, name: str) -> Tensor:
        tensor = self._pretrained[f"quantizer.{branch}_residual_vector_quantizer.{name}"]
        return tensor.to(self.device)

    @cached_property
    def _pretrained(self) -> dict[str, Tensor]:
        return map_tensors(self.checkpoint)

    def _create_builder(self, dtype: torch.dtype) -> _MimiBuilder:
        return _MimiBuilder(self._pretrained | dict(self.tensors), self.device, dtype)

    @cached_property
    def _downsample(self) -> Layer:
        weight = self._create_builder(self.dtypes[1]).load_tensor("downsample.conv.weight")
        return chain(PadEnd(self.hop // 2, replicate=True), Conv(weight, stride=2, replicate=True))

    @cached_property
    def _encoder(self) -> Layer:
        builder, precise_builder = map(self._create_builder, self.dtypes)
        outer_count, middle_count, inner_count = CHUNK_FRAMES[self.device.type]
        stages = [builder.build_encoder_stage(stage, STRIDES) for stage in range(len(STRIDES))]
        outer = chain(builder.build_conv("encoder.layers.0"), *stages[:2])
        outer = apply_in_chunks(outer, self.hop, outer_count)
        encoder = chain(
            apply_in_chunks(chain(outer, stages[2]), self.hop, middle_count),
            stages[3],
            elu,
            builder.build_conv("encoder.layers.14"),
            precise_builder.build_transformer("encoder_transformer"),
        )
        return apply_in_chunks(encoder, self.hop, inner_count)

    @cached_property
    def _decoder(self) -> Layer:
        builder = self._create_builder(self.dtypes[0])
        outer_count, middle_count, inner_count = CHUNK_FRAMES[self.device.type]
        stages = [builder.build_decoder_stage(stage) for stage in range(len(STRIDES))]
        outer = chain(*stages[2:], elu, builder.build_conv("decoder.layers.14"))
        outer = apply_in_chunks(outer, self.hop // math.prod(STRIDES[:2]), outer_count)
        middle = chain(stages[1], outer)
        depthwise_weight = builder.load_tensor("upsample.conv.weight")[:, 0]
        decoder = chain(
            Upsample(depthwise_weight.T.diag_embed().permute(1, 2, 0).contiguous()),
            builder.build_transformer("decoder_transformer"),
            builder.build_conv("decoder.layers.0"),
            stages[0],
            apply_in_chunks(middle, self.hop // math.prod(STRIDES[:3]), middle_count),
        )
        return apply_in_chunks(decoder, 1, inner_count)


class _MimiBuilder(SeanetBuilder):
    def build_transformer(self, name: str) -> Layer:
        layers = [self._build_transformer_layer(f"{name}.layers.{index}") for index in range(8)]
        return chain(lambda x, _: x.float(), *layers)

    def _build_transformer_layer(self, name: str) -> Layer:
        def build_layer_norm(part: str) -> Layer:
            gain, shift = (
                self.load_tensor(f"{name}.{part}.{p}", torch.float32) for p in ("weight", "bias")
            )
            return lambda x, _: F.layer_norm(x, (WIDTH,), gain, shift)

        def build_scaled_linear(part: str, scale: str) -> Layer:
            linear = Linear(self.load_tensor(f"{name}.{part}.weight"))
            scales = self.load_tensor(f"{name}.{scale}.scale", torch.float32)
            return lambda x, state: linear(x, state) * scales

        query, key, value = (
            self.load_tensor(f"{name}.self_attn.{part}_proj.weight") for part in "qkv"
        )
        return chain(
            residual(
                build_layer_norm("input_layernorm"),
                Attention(query, key, value, head_count=8, window_length=250),
                build_scaled_linear("self_attn.o_proj", "self_attn_layer_scale"),
            ),
            residual(
                build_layer_norm("post_attention_layernorm"),
                Linear(self.load_tensor(f"{name}.mlp.fc1.weight")),
                lambda x, _: F.gelu(x),
                build_scaled_linear("mlp.fc2", "mlp_layer_scale"),
            ),
        )
