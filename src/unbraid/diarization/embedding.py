"""Speaker embeddings from the pretrained network, in NumPy. models/README.md is its card."""

import zlib
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load

from . import network
from .network import HOP_LENGTH, N_FFT, LayerSpec

MODEL_PATH = Path(__file__).with_name("models") / "embedding.safetensors"
FRAME_SAMPLE_COUNT = network.FRAME_STRIDE * HOP_LENGTH

_MAX_VOICE_S = 24
_TILE_ELEMENT_COUNT = 1 << 17  # of a convolution's patch matrix, so that it stays in cache


class EncodedFrames(NamedTuple):
    """The encoder's output. Frame t covers `FRAME_SAMPLE_COUNT` samples from t times that."""

    vectors: np.ndarray
    """(frames, size)"""
    attention: np.ndarray
    """(frames,)"""

    def pool(self, memberships: np.ndarray) -> np.ndarray:
        """Return a unit embedding for each row of (sets, frames) `memberships`, from 0 to 1."""
        weights = (memberships * self.attention).astype(np.float32)
        return network.pool_frames(load_layers(), self.vectors[None], weights[None])[0]


def encode_audio(samples: np.ndarray) -> EncodedFrames:
    """Encode mono float32 `samples` at `network.SAMPLE_RATE`."""
    padding = N_FFT // 2, N_FFT // 2 - HOP_LENGTH + -len(samples) % FRAME_SAMPLE_COUNT
    frames = sliding_window_view(np.pad(samples, padding), N_FFT)[::HOP_LENGTH]
    window = np.hanning(N_FFT + 1)[:-1].astype(np.float32)
    spectra = np.fft.rfft(frames * window, norm="ortho")
    mel_power = (spectra.real**2 + spectra.imag**2) @ network.build_mel_filters()
    features = network.compress_mel_power(mel_power[None])
    vectors, attention = network.encode_frames(load_layers(), features)
    return EncodedFrames(vectors[0], attention[0])


def embed_voice(speech: np.ndarray) -> np.ndarray:
    """Return the unit embedding of one speaker's mono `speech` at 16 kHz, from all over it."""
    seconds = np.array_split(speech, max(len(speech) // network.SAMPLE_RATE, 1))
    indices = np.linspace(0, len(seconds) - 1, min(len(seconds), _MAX_VOICE_S)).round().astype(int)
    frames = encode_audio(np.concatenate([seconds[index] for index in indices]))
    return frames.pool(np.ones((1, len(frames.attention))))[0]


@cache
def get_model_id() -> str:
    """Return the weights' checksum. Embeddings of different models cannot be compared."""
    return f"{zlib.crc32(MODEL_PATH.read_bytes()):08x}"


@cache
def load_layers() -> network.Layers:
    """Return the pretrained layers, which run on NumPy arrays with a batch size of 1."""
    weights = load(MODEL_PATH.read_bytes())
    convolutions = {
        name: partial(convolve, spec, weights[name].astype(np.float32))
        for name, spec in network.LAYER_SPECS.items()
    }
    return {**convolutions, "relu": lambda array: np.maximum(array, 0, out=array)}


def convolve(spec: LayerSpec, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Convolve (1, frames, bands, channels) `inputs` with `weights`, whose last row is the bias."""
    patches = inputs[0]
    if spec.kernel != (1, 1):
        frame_padding, band_padding = spec.padding
        padded = np.pad(patches, [(frame_padding,) * 2, (band_padding,) * 2, (0, 0)])
        extent = spec.dilation * (spec.kernel[0] - 1) + 1, spec.kernel[1]
        windows = sliding_window_view(padded, extent, axis=(0, 1))
        windows = windows[:: spec.stride[0], :: spec.stride[1], :, :: spec.dilation]
        patches = np.moveaxis(windows, 2, -1)
    outputs = np.empty((*patches.shape[:2], spec.output_size), np.float32)
    tile_frame_count = max(_TILE_ELEMENT_COUNT // patches[0].size, 512 // patches.shape[1])
    for start in range(0, len(patches), tile_frame_count):
        tile = slice(start, start + tile_frame_count)
        products = outputs[tile].reshape(-1, spec.output_size)
        np.matmul(patches[tile].reshape(len(products), -1), weights[:-1], out=products)
        products += weights[-1]
    return outputs[None]
