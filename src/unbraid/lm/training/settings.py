"""The configuration of speech model training, and its presets."""

from typing import Annotated, Any

from pydantic import Field

from ...files import PathLike
from ...training import RunSettings, load_preset
from ..model import SpeechModelConfig


class SpeechTrainingConfig(RunSettings, frozen=True):
    network: SpeechModelConfig
    batch_s: float = Field(240, gt=0)
    """Seconds of speech in each process's batch, padding included."""
    learning_rate: float = Field(4e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    dropout: float = Field(0.1, ge=0, lt=1)
    hidden_tokens: float = Field(0.1, ge=0, lt=1)
    """The fraction of previous tokens masked for level 1's model, so that it relies on the text."""
    speeds: list[Annotated[float, Field(ge=0.5, le=2)]] = Field(
        [0.9, 0.95, 1.0, 1.05, 1.1], min_length=1
    )
    """Speed perturbation factors. Each utterance is resampled by one of them."""
    clip_norm: float | None = Field(1.0, gt=0)


def _build_network_table(width: int, heads: int, widening: int, *layer_counts: int) -> dict:
    table = {"aligned": True, "stepwise": False, "levels": 8}
    table |= dict(zip(("text_layers", "first_layers", "rest_layers"), layer_counts, strict=True))
    return table | {"width": width, "heads": heads, "widening": widening}


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "network": _build_network_table(128, 4, 3, 2, 2, 3),
        "steps": 300,
        "batch_s": 160,
        "dropout": 0,
        "validate_every": 100,
        "checkpoint_every": 100,
    },
    "small": {
        "network": _build_network_table(192, 4, 3, 2, 2, 6),
        "steps": 2400,
        "validate_every": 200,
        "checkpoint_every": 100,
    },
    "base": {
        "network": _build_network_table(512, 8, 4, 4, 6, 10),
        "steps": 100_000,
        "batch_s": 1200,
        "learning_rate": 1e-3,
    },
    "paper": {
        "network": _build_network_table(1024, 16, 4, 0, 12, 12)
        | {"aligned": False, "stepwise": True},
        "steps": 800_000,
        "batch_s": 480,
        "learning_rate": 5e-4,
        "hidden_tokens": 0,
        "speeds": [1.0],
    },
}


def preset(
    name: str = "small", file: PathLike | None = None, **changes: Any
) -> SpeechTrainingConfig:
    """Return a preset, changed by a TOML file and then by `changes`."""
    return load_preset(SpeechTrainingConfig, PRESETS, name, file, changes)
