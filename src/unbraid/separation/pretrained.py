"""Loaders of the pretrained models in the package; models/README.md is their model card."""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from .refiner import Refiner

MODEL_DIRECTORY = Path(__file__).with_name("models")


@cache
def load_refiner(job: str) -> Refiner:
    return Refiner.from_arrays(_load_arrays(f"refiner-{job}"))


@cache
def load_speech_dictionary() -> np.ndarray:
    """Return the speaker-independent speech dictionary (features, atoms)."""
    return _load_arrays("speech")["dictionary"].astype(np.float32)


def _load_arrays(name: str) -> dict[str, np.ndarray]:
    return load((MODEL_DIRECTORY / f"{name}.safetensors").read_bytes())
