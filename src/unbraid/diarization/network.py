"""The speaker embedding network, written once for NumPy inference and PyTorch training.

A convolutional encoder turns log-mel features into one vector for every 40 ms. Any set of those
frames can then be pooled into an embedding, so a recording is encoded only once. Arrays are
(batch, frames, bands, channels). Each backend supplies the convolutions that `LAYER_SPECS` names.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

SAMPLE_RATE = 16_000
N_FFT, HOP_LENGTH = 512, 160
MEL_COUNT = 80
FRAME_STRIDE = 4
"""Number of STFT frames in an encoder frame."""
EMBEDDING_SIZE = 192

_LEVEL_FRAME_COUNT = 64
_POWER_FLOOR = 5e-4  # relative to the local level
_HIDDEN_SIZE, _POOLED_SIZE = 256, 768
_DILATIONS = (1, 2, 3, 1, 2)

type Array = Any
type Layers = Mapping[str, Callable[[Array], Array]]


class LayerSpec(NamedTuple):
    """A zero-padded convolution with a bias. Pairs are (frames, bands)."""

    input_size: int
    output_size: int
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: int = 1

    @property
    def padding(self) -> tuple[int, int]:
        return self.dilation * ((self.kernel[0] - 1) // 2), (self.kernel[1] - 1) // 2


LAYER_SPECS = {
    "stem": LayerSpec(1, 24, (4, 4), (2, 2)),
    "down0": LayerSpec(24, 48, (3, 3), (1, 2)),
    "residual0": LayerSpec(48, 48, (3, 3)),
    "down1": LayerSpec(48, 64, (3, 3), (2, 2)),
    "residual1": LayerSpec(64, 64, (3, 3)),
    "flatten": LayerSpec(64 * MEL_COUNT // 8, _HIDDEN_SIZE),
    **{
        f"temporal{index}": LayerSpec(_HIDDEN_SIZE, _HIDDEN_SIZE, (3, 1), dilation=dilation)
        for index, dilation in enumerate(_DILATIONS)
    },
    **{f"mix{index}": LayerSpec(_HIDDEN_SIZE, _HIDDEN_SIZE) for index in range(len(_DILATIONS))},
    "expand": LayerSpec(2 * _HIDDEN_SIZE, _POOLED_SIZE),
    "attention": LayerSpec(_POOLED_SIZE, 1),
    "embedding": LayerSpec(2 * _POOLED_SIZE, EMBEDDING_SIZE),
}


@cache
def build_mel_filters() -> np.ndarray:
    """Return (bins, MEL_COUNT) triangular filters with a pre-emphasis of 3 dB an octave."""
    frequencies_hz = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)
    edges_hz = np.geomspace(700 + 50, 700 + 7600, MEL_COUNT + 2) - 700
    corners = np.lib.stride_tricks.sliding_window_view(edges_hz, 3)
    filters = np.stack([np.interp(frequencies_hz, corner, [0, 1, 0]) for corner in corners], 1)
    return (filters / filters.sum(axis=0) * (1 + edges_hz[1:-1] / 300)).astype(np.float32)


def compress_mel_power(mel_power: Array) -> Array:
    """Return the logarithm of (batch, frames, MEL_COUNT) `mel_power` over its local mean."""
    xp = array_namespace(mel_power)
    level = xp.mean(mel_power, axis=-1, keepdims=True)
    margin_shape = level.shape[0], _LEVEL_FRAME_COUNT // 2, 1
    margin = xp.zeros(margin_shape, dtype=level.dtype, device=level.device)
    level = xp.concat([margin, level, margin[:, 1:]], axis=1)
    shift = 1
    while shift < _LEVEL_FRAME_COUNT:  # a moving average without the cancellation of a cumsum
        level = 0.5 * (level[:, shift:] + level[:, :-shift])
        shift *= 2
    return 0.4 * xp.log(mel_power / (level + 1e-30) + _POWER_FLOOR) + 1.5


def encode_frames(layers: Layers, features: Array) -> tuple[Array, Array]:
    """Return (batch, frames, size) vectors and (batch, frames) attention weights in 0 to 1.

    `features` come from `compress_mel_power`, with `FRAME_STRIDE` times as many frames.
    """
    xp = array_namespace(features)

    def activate(name: str, inputs: Array) -> Array:
        return layers["relu"](layers[name](inputs))

    hidden = activate("stem", features[..., None])
    for stage in range(2):
        hidden = activate(f"down{stage}", hidden)
        hidden = hidden + activate(f"residual{stage}", hidden)
    hidden = local = layers["flatten"](xp.reshape(hidden, (*hidden.shape[:2], 1, -1)))
    for index in range(len(_DILATIONS)):
        hidden = hidden + layers[f"mix{index}"](activate(f"temporal{index}", hidden))
    vectors = activate("expand", xp.concat([local, hidden], axis=-1))
    attention = 0.5 + 0.5 * xp.tanh(0.5 * layers["attention"](vectors))
    return vectors[:, :, 0], attention[:, :, 0, 0]


def pool_frames(layers: Layers, vectors: Array, weights: Array) -> Array:
    """Return (batch, sets, EMBEDDING_SIZE) unit embeddings of weighted sets of frames.

    `weights` are (batch, sets, frames): each set's membership times the attention weights.
    """
    xp = array_namespace(vectors)
    weights = weights / (xp.sum(weights, axis=-1, keepdims=True) + 1e-6)
    mean = weights @ vectors
    deviation = xp.sqrt(xp.abs(weights @ (vectors * vectors) - mean * mean) + 1e-4)
    embeddings = layers["embedding"](xp.concat([mean, deviation], axis=-1)[:, :, None])[:, :, 0]
    return embeddings / xp.linalg.vector_norm(embeddings, axis=-1, keepdims=True)
