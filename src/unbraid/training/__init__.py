"""The shared training loop: a `Task` defines the model and losses, and `run_training` runs it."""

from .checkpoints import compute_digest
from .distributed import DistributedContext
from .loop import run_training
from .optimizers import build_optimizers, compute_trapezoid_schedule
from .settings import RunSettings, load_preset, load_settings, merge_settings
from .task import Losses, Task, Validation, split_validation_set

__all__ = [
    "DistributedContext",
    "Losses",
    "RunSettings",
    "Task",
    "Validation",
    "build_optimizers",
    "compute_digest",
    "compute_trapezoid_schedule",
    "load_preset",
    "load_settings",
    "merge_settings",
    "run_training",
    "split_validation_set",
]
