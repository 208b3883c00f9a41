"""The loading of a task's batches, each seeded by its step number."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .task import Task

GPU_WORKER_COUNT = 4


class _StepDataset(Dataset):
    def __init__(self, task: Task, create_rng: Callable[[int], np.random.Generator]) -> None:
        self._task, self._create_rng = task, create_rng

    def __getitem__(self, step: int) -> Any:
        return self._task.build_batch(step, self._create_rng(step))


def select_worker_count(device: torch.device) -> int:
    """Return the number of processes that prefetch batches for training on `device`.

    A step on the CPU leaves no core idle. Workers must be forked, which is safe only on Linux:
    other start methods would pickle the model, and rerun a script that has no `__main__` guard.
    """
    return GPU_WORKER_COUNT if device.type == "cuda" and sys.platform == "linux" else 0


def build_loader(
    task: Task, steps: range, create_rng: Callable[[int], np.random.Generator], worker_count: int
) -> DataLoader:
    """Return a loader of the batch for each of `steps`, built with `create_rng(step)`."""
    return DataLoader(
        _StepDataset(task, create_rng),
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
    )
