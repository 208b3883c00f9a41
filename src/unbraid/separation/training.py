"""Training a refiner on mixtures whose parts are known."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import parallel
from .estimators import MaskEstimator
from .features import BIN_COUNT, Features
from .recipe import SAMPLE_RATE
from .refiner import Refiner, Weights

CLIP_FRAMES = 96

_EMPHASIS = ((np.arange(BIN_COUNT) + 10) / 50).astype(np.float32) ** 0.5  # or the highs are ignored
_BEST_ERROR = 3e-3  # of the mixture's energy: clips that do better stop dominating the loss
_SHARDS = 2  # parts of a batch, which threads can take; fixed, so that results do not vary


class MaskTarget(NamedTuple):
    """The squared error of a masked clip is Σ weight · (mask − ideal)² + unavoidable."""

    weight: np.ndarray
    ideal: np.ndarray
    unavoidable: np.ndarray

    @classmethod
    def of(cls, mixture: np.ndarray, target: np.ndarray, features: Features) -> MaskTarget:
        """From complex (..., frames, BINS) spectra. The ideal mask takes phase into account."""

        def pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            products = (first.real * second.real + first.imag * second.imag) * _EMPHASIS
            return np.add.reduceat(products, features.edges[:-1], axis=-1)

        weight = pooled(mixture, mixture) + 1e-12
        ideal = pooled(mixture, target) / weight
        left = pooled(target, target) - weight * ideal**2 + _BEST_ERROR * weight
        return cls(weight, ideal, left.sum(axis=(-2, -1), keepdims=True))

    def loss(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each clip's log error, as in a signal-to-noise ratio, and its gradient."""
        slope = self.weight * (mask - self.ideal)
        error = (slope * (mask - self.ideal)).sum(axis=(-2, -1), keepdims=True) + self.unavoidable
        return np.log(error), slope * (2 / error)


class Clips(NamedTuple):
    """What a refiner sees and what it should do, as (clips, frames, bands)."""

    mixture: np.ndarray
    target: np.ndarray
    rest: np.ndarray
    weight: np.ndarray
    ideal: np.ndarray
    unavoidable: np.ndarray

    @classmethod
    def of(
        cls, model: MaskEstimator, parts: Sequence[np.ndarray], sample_rate: int = SAMPLE_RATE
    ) -> Clips:
        """Mix spectra, of which the first is the model's first speaker, and cut them up."""
        spectra = sum(parts[1:], parts[0])
        mixture, estimates = model.estimate_sources(spectra, sample_rate)
        arrays = [mixture, estimates[0], estimates[1:].sum(axis=0), spectra, parts[0]]
        cut = [array.reshape(-1, CLIP_FRAMES, array.shape[-1]) for array in arrays]
        return cls(cut[0], cut[1], cut[2], *MaskTarget.of(cut[3], cut[4], model.features))

    @classmethod
    def gathered(cls, groups: Iterable[Clips], count: int) -> Clips:
        """Join `count` groups of one size, without holding them twice."""
        fields: list[np.ndarray] = []
        for index, group in enumerate(groups):
            fields = fields or [np.empty((count, *field.shape), np.float32) for field in group]
            for whole, field in zip(fields, group, strict=True):
                whole[index] = field
        return cls(*(whole.reshape(-1, *whole.shape[2:]) for whole in fields))

    def pick(self, indices: np.ndarray, *, swapped: bool) -> Clips:
        picked = Clips(*(field[indices] for field in self))
        if swapped:
            return picked._replace(target=picked.rest, rest=picked.target, ideal=1 - picked.ideal)
        return picked


def train(
    refiner: Refiner,
    clips: Clips,
    *,
    steps: int,
    batch: int,
    rate: float,
    symmetric: bool,
) -> Iterator[float]:
    """Improve `refiner` in place, yielding each step's loss.

    The optimiser is Muon: momentum, orthogonalised for each layer. With `symmetric`, target and
    rest are alike in kind, and change places half of the time.
    """

    def gradients(shard: Clips) -> tuple[float, Weights]:
        mask, backward = refiner.forward(*shard[:3])
        losses, slope = MaskTarget(*shard[3:]).loss(mask)
        return float(losses.mean()), backward(slope)

    def update(layer: int) -> None:
        gradient = sum(shard[layer] for _, shard in results)
        momenta[layer] *= 0.9
        momenta[layer] += gradient
        weights = refiner.weights[layer]
        weights -= step_size * (_orthogonalised(gradient + 0.9 * momenta[layer]) + 0.02 * weights)

    rng = np.random.default_rng(0)
    momenta = [np.zeros_like(layer) for layer in refiner.weights]
    for step in range(steps):
        chosen = rng.integers(len(clips.mixture), size=(_SHARDS, batch // _SHARDS))
        shards = (clips.pick(own, swapped=symmetric and n == 1) for n, own in enumerate(chosen))
        results = list(parallel.imap(gradients, shards))
        step_size = rate * min((step + 1) / 10, 1, 1.5 * (1 - step / steps))
        list(parallel.imap(update, range(len(momenta))))
        yield sum(loss for loss, _ in results) / _SHARDS


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """Bring the singular values near 1, by Newton-Schulz steps with Muon's coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-20)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
