"""Hyperparameters of dictionary learning and activation inference."""

from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np

from ..errors import UnbraidError
from ..nmf.beta import resolve_beta

Preset = Literal["default", "published"]
Quality = Literal["default", "best"]

SAMPLE_RATE = 16_000  # at which voices are learned


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters with which a voice is learned, stored and separated."""

    features: Literal["bands", "bins"] = "bands"
    """Either all STFT "bins", as published, or "bands", which pool the bins above the harmonics
    that distinguish speakers, and average the estimates of the context frames."""
    context: int = 1
    """Frames stacked on each side."""
    variant: Literal["snmf", "nmf+s", "exemplar"] = "snmf"
    solver: Literal["fast", "mu"] = "fast"
    atoms: int = 128
    beta: float = 1.0
    learning_sparsity: float = 3.5
    """Like `sparsity`, it is scaled by the features' mean value to the power `beta` − 1, so
    that one value suits every `beta`."""
    learning_iterations: int = 20
    sparsity: float = 2.2
    iterations: int = 10
    mask: Literal["refined", "ratio"] = "refined"
    """"refined" passes the estimates through the pretrained refiner, which needs "bands"."""
    window_ms: float = 64.0
    """The length of the STFT window. Like `hop_ms`, it can be changed only for "bins"."""
    hop_ms: float | None = None
    """None is a quarter of the window for "bins", and half of it for "bands"."""
    seed: int = 0
    """Of the initial factors, or of the selection of exemplars."""

    def __post_init__(self) -> None:
        if isinstance(self.beta, str):  # a name such as "kullback-leibler"
            object.__setattr__(self, "beta", resolve_beta(self.beta))
        for field in fields(self):
            value, allowed = getattr(self, field.name), _ALLOWED[field.name]
            if value is None and field.default is None:
                continue
            if isinstance(value, np.generic):  # NumPy's scalars cannot be stored as JSON
                object.__setattr__(self, field.name, value := value.item())
            if isinstance(allowed, set):
                is_valid, expected = isinstance(value, str) and value in allowed, sorted(allowed)
            else:
                types = (int,) if field.type is int else (int, float)
                is_valid = isinstance(value, types) and allowed[0] <= value <= allowed[1]
                expected = [f"{allowed[0]} to {allowed[1]}"]
            if not is_valid:
                raise UnbraidError(f"{field.name} is {value!r}; give {' or '.join(expected)}.")
        if self.mask == "refined" and self.features != "bands":
            raise UnbraidError('The refined mask needs features="bands"; give mask="ratio".')
        if self.features == "bands" and (self.window_ms, self.hop_ms or 32) != (64, 32):
            raise UnbraidError(
                'features="bands" requires window_ms=64 and hop_ms=32; to change them, start from '
                'the published preset, or give features="bins" and mask="ratio".'
            )
        if self.hop_ms and not 2 <= self.window_ms / self.hop_ms <= 32:
            raise UnbraidError(
                f"hop_ms is {self.hop_ms}; give 1/32 to 1/2 of window_ms={self.window_ms}."
            )

    def matches(self, other: Recipe) -> bool:
        """Return whether `other` equals this recipe in every field except `atoms` and `seed`."""
        return replace(other, atoms=self.atoms, seed=self.seed) == self


_ALLOWED: dict[str, set[str] | tuple[int, int]] = {
    "features": {"bands", "bins"},
    "context": (0, 8),
    "variant": {"snmf", "nmf+s", "exemplar"},
    "solver": {"fast", "mu"},
    "atoms": (1, 5_000),
    "beta": (0, 3),
    "learning_sparsity": (0, 1_000),
    "learning_iterations": (1, 2_000),
    "sparsity": (0, 1_000),
    "iterations": (1, 2_000),
    "mask": {"refined", "ratio"},
    "window_ms": (8, 256),
    "hop_ms": (1, 128),
    "seed": (0, 2**32 - 1),
}

PRESETS = {
    "default": Recipe(),
    "published": Recipe(
        features="bins",
        context=4,
        solver="mu",
        atoms=64,
        learning_sparsity=5.0,
        learning_iterations=100,
        sparsity=5.0,
        iterations=25,
        mask="ratio",
    ),
}


def resolve_recipe(preset: Preset | Recipe, atoms: int | None = None) -> Recipe:
    """Return the `Recipe` for `preset`, with its atom count replaced by `atoms` if given."""
    if not isinstance(preset, Recipe) and preset not in PRESETS:
        raise UnbraidError(f"There is no preset {preset!r}; give {' or '.join(PRESETS)}.")
    recipe = preset if isinstance(preset, Recipe) else PRESETS[preset]
    return recipe if atoms is None else replace(recipe, atoms=atoms)
