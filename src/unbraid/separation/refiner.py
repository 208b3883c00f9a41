"""A small network that turns NMF's estimates into a better mask.

NMF decides frame by frame. The refiner sees half a second each way, and so can follow a speaker's
harmonics and pauses. It knows no particular voice: who is who comes from the dictionaries alone.
It is a stack of dilated convolutions over time, whose output rescales and shifts the log ratio of
the two estimates. Arrays are (..., frames, bands).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_DILATIONS = (1, 2, 4, 8, 1, 2)
_LEVEL_FRAMES = 12
_LEVEL_FLOOR = 0.03  # of the local level
CONTEXT_FRAMES = sum(_DILATIONS) + _LEVEL_FRAMES
"""Frames on each side that one frame's mask depends on."""

Weights = list[np.ndarray]


@dataclass(frozen=True)
class Refiner:
    weights: Weights
    """One matrix for each layer, with its bias as the last row."""

    @classmethod
    def untrained(cls, bands: int, width: int, rng: np.random.Generator) -> Refiner:
        """One that returns the plain mask."""
        layers = [rng.normal(0, (3 * bands) ** -0.5, (3 * bands + 1, width))]
        layers += [rng.normal(0, 0.2 * width**-0.5, (width + 1, 3 * width)) for _ in _DILATIONS]
        layers += [np.zeros((width + 1, 2 * bands))]
        return cls([layer.astype(np.float32) for layer in layers])

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Refiner:
        return cls([arrays[f"layer{n}"].astype(np.float32) for n in range(len(_DILATIONS) + 2)])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"layer{n}": layer.astype(np.float16) for n, layer in enumerate(self.weights)}

    def mask(self, mixture: np.ndarray, target: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The target's share of each band, given estimates of it and of everything else."""
        return self.forward(mixture, target, rest)[0]

    def forward(
        self, mixture: np.ndarray, target: np.ndarray, rest: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Weights]]:
        """Return the mask, and a function from a loss's gradient there to that of the weights."""
        level = _local_level(mixture)
        mixture, target, rest = mixture / level, target / level, rest / level
        odds = 1.7 * np.log((target + _LEVEL_FLOOR) / (rest + _LEVEL_FLOOR))
        heard, explained = np.log(0.5 + mixture), np.log(0.5 + target + rest)
        lead = np.log((0.5 + target) / (0.5 + rest))
        seen = np.broadcast_arrays(heard, lead, 2 * (heard - explained))
        inputs = [np.concatenate(seen, axis=-1)]

        first, *blocks, last = self.weights
        state = _affine(inputs[0], first)
        for block, step in zip(blocks, _DILATIONS, strict=True):
            inputs.append(np.maximum(state, 0))
            before, now, after = np.split(_affine(inputs[-1], block), 3, axis=-1)
            state += now
            state[..., step:, :] += before[..., :-step, :]
            state[..., :-step, :] += after[..., step:, :]
        inputs.append(np.maximum(state, 0))
        trust, shift = np.split(_affine(inputs[-1], last), 2, axis=-1)
        mask = 0.5 + 0.5 * np.tanh(0.5 * (odds * (1 + 0.5 * trust) + shift))

        def backward(gradient: np.ndarray) -> Weights:
            gradient = gradient * mask * (1 - mask)
            outer = np.concatenate([0.5 * odds * gradient, gradient], axis=-1)
            gradients = [_affine_gradient(inputs[-1], outer)]
            flow = _product(outer, last[:-1].T) * (inputs[-1] > 0)
            for block, step, seen in zip(
                blocks[::-1], _DILATIONS[::-1], inputs[-2:0:-1], strict=True
            ):
                outer = np.zeros((*flow.shape[:-1], block.shape[1]), flow.dtype)
                before, now, after = np.split(outer, 3, axis=-1)
                now[...] = flow
                before[..., :-step, :] = flow[..., step:, :]
                after[..., step:, :] = flow[..., :-step, :]
                gradients.append(_affine_gradient(seen, outer))
                flow += _product(outer, block[:-1].T) * (seen > 0)
            return [_affine_gradient(inputs[0], flow), *gradients[::-1]]

        return mask, backward


def _local_level(mixture: np.ndarray) -> np.ndarray:
    padding = [(0, 0)] * (mixture.ndim - 2) + [(_LEVEL_FRAMES, _LEVEL_FRAMES)]
    padded = np.pad(mixture.mean(axis=-1), padding, "symmetric")
    window = np.hanning(2 * _LEVEL_FRAMES + 3)[1:-1].astype(mixture.dtype)
    level = np.lib.stride_tricks.sliding_window_view(padded, len(window), axis=-1) @ window
    return level[..., None] / window.sum() + 1e-30


def _product(frames: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`frames @ matrix` as one product, not one for each leading index."""
    return (frames.reshape(-1, len(matrix)) @ matrix).reshape(*frames.shape[:-1], -1)


def _affine(frames: np.ndarray, layer: np.ndarray) -> np.ndarray:
    result = _product(frames, layer[:-1])
    result += layer[-1]
    return result


def _affine_gradient(frames: np.ndarray, outer: np.ndarray) -> np.ndarray:
    outer = outer.reshape(-1, outer.shape[-1])
    return np.vstack([frames.reshape(len(outer), -1).T @ outer, outer.sum(axis=0)])
