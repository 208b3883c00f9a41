"""Location and verification of Kyutai's Mimi checkpoint. Importing this needs no PyTorch."""

import hashlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..errors import UnbraidError
from ..files import PathLike
from ..hub import HubFile

CHECKPOINT = HubFile(
    "kyutai/mimi", "model.safetensors", "89091b3e466eb6a9d11e537bf26b144f194978f7", size_mb=385
)
WEIGHTS_SHA256 = "d2aab9a18eafb30a52de5c42a5234a0eb3684fc90c4e6ea792ca88f6d95382b2"
SAMPLE_RATE, HOP_LENGTH = 24_000, 1920


def find_checkpoint(directory: PathLike | None = None) -> Path:
    """Return the verified checkpoint in `directory`, or else the hub's, downloaded once."""
    if directory is None:
        return CHECKPOINT.fetch_path(remedy="set `backbone` to a directory with a copy of it")
    if not (path := Path(directory, CHECKPOINT.filename)).is_file():
        raise UnbraidError(
            f"{directory} holds no {CHECKPOINT.filename}; "
            f"set `backbone` to a copy of {CHECKPOINT.repository}."
        )
    if _hash_weights(path) != WEIGHTS_SHA256:
        raise UnbraidError(
            f"{path} is damaged or has other weights than {CHECKPOINT.repository}; "
            f"set `backbone` to a copy of its revision {CHECKPOINT.revision[:8]}."
        )
    return path.absolute()


def map_tensors(checkpoint: Path) -> dict[str, Any]:
    """Return the PyTorch tensors of `checkpoint`, memory-mapped so that only used ones are read."""
    try:
        with safe_open(checkpoint, "pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise UnbraidError(
            f"{checkpoint} is damaged or not Mimi's; download {CHECKPOINT.repository} again."
        ) from error


def _hash_weights(checkpoint: Path) -> str:
    """Return a SHA-256 of the tensors' names and bytes, which saving them again does not change."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in sorted(map_tensors(checkpoint).items()):
        digest.update(name.encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
