"""Checkpoints: a run's complete state in one safetensors file, which is replaced atomically."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic
import safetensors
import safetensors.torch
from torch import Tensor
from torch.optim import Optimizer

from ..errors import UnbraidError
from ..files import atomic_write
from .settings import ADJUSTABLE_SETTINGS
from .task import Task

CHECKPOINT_FILENAME = "checkpoint.safetensors"
VERSION = 1
_RESTART_HINT = "or choose another directory, or pass `force=True` to restart from step 0."


class TrainerState(pydantic.BaseModel, ser_json_inf_nan="constants", serialize_by_alias=True):
    """The metadata of a checkpoint."""

    format: Literal["unbraid-checkpoint"] = "unbraid-checkpoint"
    version: int = VERSION
    settings: dict[str, Any]
    inputs: dict[str, str]
    step: int = 0
    """The number of completed steps."""
    elapsed_s: float = pydantic.Field(default=0.0, alias="seconds")
    scores: list[dict[str, int | float]] = []
    """The scores of each validation, with its "step" and "seconds"."""


def compute_digest(items: Iterable[object]) -> str:
    """Return a 64-bit hexadecimal hash of the `str` of each of `items`."""
    hasher = hashlib.sha256()
    for item in items:
        hasher.update(f"{item}\n".encode(errors="surrogatepass"))
    return hasher.hexdigest()[:16]


def save_checkpoint(path: Path, task: Task, state: TrainerState) -> None:
    tensors = {f"module/{name}": tensor for name, tensor in task.module.state_dict().items()}
    for prefix, optimizer in _iter_named_optimizers(task):
        for index, buffers in optimizer.state_dict()["state"].items():
            tensors |= {f"{prefix}/{index}.{name}": tensor for name, tensor in buffers.items()}
    # The tensors are copied because safetensors rejects tied weights.
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    data = safetensors.torch.save(tensors, {"record": state.model_dump_json()})
    with atomic_write(path, force=True) as temporary, temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def restore_checkpoint(path: Path, task: Task) -> None:
    """Load the weights and the optimizer state at `path` into `task`."""
    tensors_by_prefix: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(path.read_bytes()).items():
        prefix, _, name = key.partition("/")
        tensors_by_prefix[prefix][name] = tensor.clone()
    try:
        task.module.load_state_dict(tensors_by_prefix["module"])
    except RuntimeError as error:
        raise UnbraidError(
            f"The tensors in {path} do not match this model; restore the file, {_RESTART_HINT}"
        ) from error
    for prefix, optimizer in _iter_named_optimizers(task):
        buffers: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors_by_prefix[prefix].items():
            index, name = key.split(".", 1)
            buffers[int(index)][name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": buffers})


def load_resume_state(path: Path, expected: TrainerState) -> TrainerState:
    """Return the state stored at `path`, if its inputs and settings match `expected`."""
    stored = _read_state(path)
    for name, digest in expected.inputs.items():
        if stored.inputs.get(name) != digest:
            raise UnbraidError(
                f"{path.parent} holds a run with another {name}; use the same one, {_RESTART_HINT}"
            )
    stored_settings = dict(_flatten_settings(stored.settings))
    for name, value in _flatten_settings(expected.settings):
        if name not in ADJUSTABLE_SETTINGS and stored_settings.get(name) != value:
            raise UnbraidError(
                f"{path.parent} holds a run with {name} = {stored_settings.get(name)}, "
                f"not {value}; use the same settings, {_RESTART_HINT}"
            )
    if stored.step > expected.settings["steps"]:
        raise UnbraidError(
            f"{path.parent} holds a run that has taken {stored.step} steps; "
            f"set `steps` to at least that, {_RESTART_HINT}"
        )
    return stored.model_copy(update={"settings": expected.settings})


def _read_state(path: Path) -> TrainerState:
    try:
        with safetensors.safe_open(path, "pt") as file:
            state = TrainerState.model_validate_json((file.metadata() or {}).get("record", ""))
    except (safetensors.SafetensorError, pydantic.ValidationError) as error:
        raise UnbraidError(f"{path} is damaged; restore it, {_RESTART_HINT}") from error
    if state.version > VERSION:
        raise UnbraidError(f"{path} has format version {state.version}; upgrade unbraid.")
    return state


def _iter_named_optimizers(task: Task) -> Iterator[tuple[str, Optimizer]]:
    for objective, optimizers in task.optimizers.items():
        yield from ((f"{objective}.{index}", each) for index, each in enumerate(optimizers))


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
