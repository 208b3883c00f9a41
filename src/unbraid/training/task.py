"""The interface between the training loop and a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer


class Losses(NamedTuple):
    objectives: Mapping[str, Tensor]
    """Losses by the keys of `Task.optimizers`. The optimizers of an omitted key do not step."""
    metrics: Mapping[str, Tensor | float] = {}
    """Further scalars to log."""


class Validation(NamedTuple):
    scores: Mapping[str, float]
    audio: Mapping[str, tuple[np.ndarray, int]] = {}
    """Audio examples to log, each as (samples,) with its sample rate."""


def split_validation_set[Item](
    items: list[Item], fraction: float, max_count: int
) -> tuple[list[Item], list[Item]]:
    """Return the training items, and an evenly spaced `fraction` of `items` for validation.

    If that fraction is less than one item, both sets are all of `items`.
    """
    validation_count = min(max_count, int(fraction * len(items)))
    if not validation_count:
        return items, items
    indices = range(len(items))[:: len(items) // validation_count][:validation_count]
    return [item for i, item in enumerate(items) if i not in indices], [items[i] for i in indices]


class Task(ABC):
    """A model with its data and losses. Checkpoints store only `module` and `optimizers`."""

    module: nn.Module
    """The trainable state, on the device of the `DistributedContext`."""
    optimizers: Mapping[str, Sequence[Optimizer]]
    """The optimizers of each objective, whose gradient reaches only their parameters."""

    @abstractmethod
    def build_batch(self, step: int, rng: np.random.Generator) -> Any:
        """Return CPU tensors, in nested tuples and dicts, that depend only on `step` and `rng`.

        This may run ahead of the loop in a forked worker process. `step` counts from 0.
        """

    @abstractmethod
    def compute_losses(self, batch: Any, step: int) -> Losses:
        """Return the losses of `batch`. Runs under autocast, with PyTorch seeded for `step`."""

    def compute_learning_rate_factor(self, step: int, step_count: int) -> float:
        """Return the factor on the optimizers' initial learning rates at `step`."""
        return 1.0

    @abstractmethod
    def validate_model(self) -> Validation:
        """Return the scores. Runs in the main process, in eval mode, without autograd."""

    @abstractmethod
    def export_model(self, output_directory: Path) -> None:
        """Write or replace the model's files. Runs like `validate_model`, at each checkpoint."""
