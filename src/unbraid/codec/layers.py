"""Causal layers, on time-major signals of shape (batch, steps, channels).

A layer is a function of a signal and a `State`. It keeps its history in the state, so a signal
gives the same result in chunks as in one call. Layers whose weights require gradients can be
trained; the others use faster in-place operations.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

State = dict[object, Any]
Layer = Callable[[Tensor, State], Tensor]
WHOLE = "whole"
"""A state key that disables chunked evaluation, which would only slow training."""
SAMPLE_COUNTS = "sample_counts"
"""A state key for the length of each signal of the batch without its padding. See `PadEnd`."""
_MIN_UNTRANSPOSED_SIZE = 1 << 21


def should_prepack_weights() -> bool:
    """Return whether to use oneDNN's private operators, which pack a weight matrix only once.

    With AVX-512, `F.linear` repacks bfloat16 weights in every call, which dominates streaming.
    With AVX2, `F.linear` starts sooner, and is as fast on one thread, which is how corpus jobs run.
    On two threads it is 4 to 20% slower, most on the shortest clips.
    """
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_avx512 and torch.backends.mkldnn.is_available()


class Linear:
    """A matrix product with `weight` (out, in), in the weight's precision."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        if weight.is_cpu and not weight.requires_grad and should_prepack_weights():
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)
        self.weight, self.bias = weight, bias

    def __call__(self, x: Tensor, state: State) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return F.linear(x, self.weight, self.bias)


class Conv:
    """A causal convolution with `weight` (out, in, taps), as one product over windows.

    Before the signal begins it is taken to be zero, or its first step if `replicate`.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, stride: int = 1, replicate: bool = False
    ) -> None:
        self.kernel_size, self.stride, self.replicate = weight.shape[2], stride, replicate
        # Windows are gathered faster in tap-major order. But a large layer has few steps, and
        # transposing its weight would delay the start.
        self.is_tap_major = (
            weight.numel() < _MIN_UNTRANSPOSED_SIZE or weight.requires_grad or weight.stride(2) > 1
        )
        self.linear = Linear((weight.mT if self.is_tap_major else weight).flatten(1), bias)

    def __call__(self, x: Tensor, state: State) -> Tensor:
        x = x.to(self.linear.weight.dtype)
        if history := self.kernel_size - self.stride:
            if self not in state:
                edge = x[:, :1] if self.replicate else torch.zeros_like(x[:, :1])
                state[self] = edge.expand(-1, history, -1)
            x = torch.cat([state[self], x], dim=1)
            state[self] = x[:, -history:].clone()
        if self.linear.weight.requires_grad:  # the gradient of `unfold` is slow
            kernel = self.linear.weight.unflatten(1, (1, self.kernel_size, -1)).permute(0, 3, 1, 2)
            output = F.conv2d(x.mT[:, :, None], kernel, self.linear.bias, (1, self.stride))
            return output[:, :, 0].mT
        windows = x.unfold(1, self.kernel_size, self.stride)
        windows = windows.mT if self.is_tap_major else windows
        return self.linear(windows.flatten(2).contiguous(), state)


class Upsample:
    """A causal transposed convolution with `weight` (in, out, 2 * stride).

    It runs as a two-tap convolution that writes `stride` steps at once.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        _, self.channel_count, kernel_size = weight.shape
        transposed = weight.flatten(1).T.contiguous()  # PyTorch transposes 2-D tensors fastest
        current, previous = transposed.unflatten(0, weight.shape[1:]).transpose(0, 1).chunk(2)
        taps = torch.stack([previous, current], dim=2).flatten(0, 1)  # (stride * out, 2, in)
        self.conv = Conv(taps.mT, None if bias is None else bias.repeat(kernel_size // 2))

    def __call__(self, x: Tensor, state: State) -> Tensor:
        return self.conv(x, state).reshape(len(x), -1, self.channel_count)


class PadEnd:
    """Overwrites the steps after each signal's end, if the state has `SAMPLE_COUNTS`.

    They become zero, or the signal's last step if `replicate`. A step spans `step_length` samples.
    """

    def __init__(self, step_length: int, replicate: bool = False) -> None:
        self.step_length, self.replicate = step_length, replicate

    def __call__(self, x: Tensor, state: State) -> Tensor:
        start = state.get(self, 0)
        state[self] = start + x.shape[1]
        for row, sample_count in enumerate(state.get(SAMPLE_COUNTS, ())):
            end = max(0, -(-sample_count // self.step_length) - start)
            if end < x.shape[1]:
                x[row, end:] = x[row, end - 1].clone() if self.replicate else 0
        return x


class Delay:
    """Delays a signal by `step_count` steps, starting with zeros."""

    def __init__(self, step_count: int) -> None:
        self.step_count = step_count

    def __call__(self, x: Tensor, state: State) -> Tensor:
        x = (
            torch.cat([state[self], x], dim=1)
            if self in state
            else F.pad(x, (0, 0, self.step_count, 0))
        )
        state[self] = x[:, -self.step_count :].clone()
        return x[:, : -self.step_count]


class Lstm:
    """Stacked LSTM layers in float32, with `weights` in the order of `torch.nn.LSTM`'s."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights, self.layer_count = list(weights), len(weights) // 4

    def __call__(self, x: Tensor, state: State) -> Tensor:
        x = x.float()
        history = state.get(self, [x.new_zeros(self.layer_count, len(x), x.shape[2])] * 2)
        with torch.autocast(x.device.type, enabled=False):
            x, *state[self] = torch.lstm(
                x,
                history,
                self.weights,
                has_biases=True,
                num_layers=self.layer_count,
                dropout=0.0,
                train=self.weights[0].requires_grad,
                bidirectional=False,
                batch_first=True,
            )
        return x


def elu(x: Tensor, state: State) -> Tensor:
    if x.requires_grad or not x.is_cpu:
        return F.elu(x)
    # On a CPU these five passes take half the time of `F.elu`, whose expm1 is slow.
    x = x.float()
    exponential = x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1)
    return torch.maximum(exponential, x, out=exponential)


def chain(*layers: Layer) -> Layer:
    def forward(x: Tensor, state: State) -> Tensor:
        for layer in layers:
            x = layer(x, state)
        return x

    return forward


def residual(*layers: Layer) -> Layer:
    branch = chain(*layers)

    def forward(x: Tensor, state: State) -> Tensor:
        branch_output = branch(x, state)
        return branch_output + x if branch_output.requires_grad else branch_output.float().add_(x)

    return forward


def apply_in_chunks(layer: Layer, frame_length: int, frame_count: int) -> Layer:
    """Run `layer` on about `frame_count` frames of `frame_length` steps at a time, in all rows."""

    def forward(x: Tensor, state: State) -> Tensor:
        if state.get(WHOLE):
            return layer(x, state)
        chunks = x.split(frame_length * max(1, frame_count // len(x)), dim=1)
        return torch.cat([layer(chunk, state) for chunk in chunks], dim=1)

    return forward


class Attention:
    """Self-attention over the last `window_length` steps, with rotary positions."""

    def __init__(
        self, query: Tensor, key: Tensor, value: Tensor, head_count: int, window_length: int
    ) -> None:
        def interleave_channels(weight: Tensor) -> Tensor:
            """Interleave the channels that rotate together, to form complex numbers."""
            return weight.unflatten(0, (head_count, 2, -1)).transpose(1, 2).flatten(0, 2)

        self.project = Linear(
            torch.cat([interleave_channels(query), interleave_channels(key), value])
        )
        self.head_count, self.window_length = head_count, window_length
        pair_count = len(query) // head_count // 2
        self.frequencies = 1e4 ** -(torch.arange(pair_count, dtype=torch.float64) / pair_count)

    def __call__(self, x: Tensor, state: State) -> Tensor:
        step_count = x.shape[1]
        qkv = self.project(x, state).float().unflatten(2, (3, self.head_count, -1))
        qkv = qkv.permute(2, 0, 3, 1, 4)  # (3, batch, heads, steps, width)
        start, past = state.get(self, (0, qkv[1:, :, :, :0]))

        # Angles in float64 stay accurate after hours.
        angles = torch.arange(start, start + step_count)[:, None] * self.frequencies
        rotations = torch.complex(angles.cos().float(), angles.sin().float()).to(x.device)
        torch.view_as_complex(qkv[:2].unflatten(-1, (-1, 2))).mul_(rotations)

        history = torch.cat([past, qkv[1:]], dim=3)
        state[self] = start + step_count, history[:, :, :, 1 - self.window_length :]
        past_count = past.shape[3]
        attention_mask = torch.ones(
            step_count, past_count + step_count, dtype=torch.bool, device=x.device
        )
        attention_mask = attention_mask.tril_(past_count).triu_(past_count - self.window_length + 1)
        attended = F.scaled_dot_product_attention(qkv[0], history[0], history[1], attention_mask)
        return attended.transpose(1, 2).flatten(2)
