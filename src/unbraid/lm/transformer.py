"""The transformer of the text encoder and the token models, with a key-value cache."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import SpeechModelConfig


class KVCache:
    """Preallocated keys and values for each layer of a causal transformer."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self._buffers: dict[nn.Module, Tensor] = {}

    def append_and_get(self, layer: nn.Module, entries: Tensor) -> Tensor:
        """Append `entries` (2, batch, heads, positions, width), and return all those of `layer`."""
        if layer not in self._buffers:
            shape = *entries.shape[:3], self.capacity, entries.shape[4]
            self._buffers[layer] = entries.new_empty(shape)
        cached = self._buffers[layer][:, :, :, : self.length + entries.shape[3]]
        cached[:, :, :, self.length :] = entries
        return cached


class Transformer(nn.Module):
    """Pre-norm transformer layers. With `local`, attention has a bias towards near positions.

    The bias (ALiBi; Press et al., 2022) has no parameters and extrapolates to any length.
    """

    slopes: Tensor
    centres: Tensor

    def __init__(
        self,
        config: SpeechModelConfig,
        layer_count: int,
        *,
        causal: bool,
        local: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.layers = nn.ModuleList(_TransformerLayer(config, dropout) for _ in range(layer_count))
        self.norm = nn.LayerNorm(config.width)
        # Half of the heads are centred on the previous or the next position. The slopes of the
        # others decrease to 0, which is global attention.
        narrow_heads = torch.arange(config.heads // 2)
        wide_slopes = 0.15 * torch.linspace(1, 0, config.heads - len(narrow_heads)) ** 2
        slopes = torch.cat([0.8 / (1 + narrow_heads // 2), wide_slopes]) * local
        centres = F.pad(2.0 * (narrow_heads % 2) - 1, (0, len(wide_slopes)))
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)
        self.register_buffer("centres", centres[:, None, None], persistent=False)

    def forward(
        self, inputs: Tensor, attention_mask: Tensor | None = None, cache: KVCache | None = None
    ) -> Tensor:
        """Transform `inputs` (batch, positions, width), with an optional padding mask."""
        start = cache.length if cache else 0
        positions = torch.arange(start + inputs.shape[1], device=inputs.device)
        offsets = positions - positions[start:, None]
        bias = (-self.slopes * (offsets - self.centres).abs())[None]
        if self.causal:
            bias = bias.masked_fill(offsets > 0, -torch.inf)
        if attention_mask is not None:
            bias = bias.masked_fill(~attention_mask[:, None, None], -torch.inf)
        if torch.is_autocast_enabled(inputs.device.type):  # cast once, instead of in every layer
            bias = bias.to(torch.get_autocast_dtype(inputs.device.type))
        for layer in self.layers:
            inputs = layer(inputs, bias, cache)
        if cache:
            cache.length = len(positions)
        return self.norm(inputs)


class _TransformerLayer(nn.Module):
    def __init__(self, config: SpeechModelConfig, dropout: float) -> None:
        super().__init__()
        width, feedforward_size = config.width, config.widening * config.width
        self.head_count, self.dropout = config.heads, nn.Dropout(dropout)
        self.attention_norm, self.feedforward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv_projection = nn.Linear(width, 3 * width, bias=False)
        self.output_projection = nn.Linear(width, width, bias=False)
        self.up_projection = nn.Linear(width, feedforward_size, bias=False)
        self.down_projection = nn.Linear(feedforward_size, width, bias=False)

    def forward(self, x: Tensor, bias: Tensor, cache: KVCache | None) -> Tensor:
        qkv = self.qkv_projection(self.attention_norm(x)).unflatten(2, (3, self.head_count, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        if cache:
            key, value = cache.append_and_get(self, torch.stack([key, value]))
        # On a CPU in bfloat16, this trains three times as fast as scaled_dot_product_attention.
        attended = (query * query.shape[3] ** -0.5 @ key.mT + bias).softmax(3) @ value
        x = x + self.output_projection(attended.transpose(1, 2).flatten(2))
        activations = F.relu(self.up_projection(self.feedforward_norm(x)))
        return x + self.dropout(self.down_projection(activations))


def build_positional_encoding(position_count: int, width: int, device: torch.device) -> Tensor:
    """Return the (position_count, width) sinusoidal encoding of Vaswani et al. (2017)."""
    frequencies = 1e-4 ** torch.linspace(0, 1, width // 2, device=device)
    angles = torch.arange(position_count, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)
