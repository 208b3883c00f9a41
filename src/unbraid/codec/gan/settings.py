"""The configuration of codec training. The defaults are FunCodec's published recipe."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from ...files import PathLike
from ...training import RunSettings, load_preset, merge_settings
from ..loader import get_backbone_class
from ..model import Assignment, Model
from ..training.settings import validate_block_size

PARTS = ("encoder", "codebooks", "decoder")

Fraction = Annotated[float, Field(ge=0, lt=1)]
Window = Annotated[int, Field(ge=16, le=4096, multiple_of=4)]


class _StrictConfig(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pass


class BackboneConfig(_StrictConfig, frozen=True):
    """The size of a new network."""

    filters: int = Field(32, ge=2, le=128, multiple_of=2)
    latent: int = Field(128, ge=2, le=1024)
    lstm_layers: int = Field(2, ge=1, le=8)


class CodebookConfig(_StrictConfig, frozen=True):
    levels: int = Field(32, ge=1, le=64)
    start_step: int = Field(10_000, ge=0)
    """A new network first takes this many steps with no quantiser."""
    start: Literal["entropy", "k-means"] = "entropy"
    frames: int = Field(100_000, ge=100)
    """The number of frames on which the initial codebooks and the prior are fitted."""
    codewords: int = Field(1024, ge=2, le=30_000)
    """The size of each codebook for k-means. Structural entropy determines it itself."""
    nodes: int = Field(10_000, ge=100, le=30_000)
    neighbours: int = Field(5, ge=1, le=99)
    threshold: float | None = Field(None, ge=0, lt=1)
    minimiser: Literal["partition", "hierarchical"] = "partition"
    block_size: int | None = Field(None, ge=1)
    vclub: float = Field(0.0, ge=0, le=1000)
    lloyd_steps: int = Field(6, ge=0)
    decay: float = Field(0.99, gt=0, lt=1)
    dead_share: float = Field(0.05, ge=0, lt=1)
    """A codeword is replaced when its usage falls below this fraction of its level's average."""
    depths: tuple[pydantic.PositiveInt, ...] = Field((1, 2, 4, 8, 16, 32), min_length=1)
    """Each crop is decoded from one of these numbers of levels."""
    beam: int = Field(1, ge=1, le=256)
    assignment: Assignment | None = None
    """The rule that assigns frames to codewords; if None, the parent model's, or else beam."""

    @pydantic.model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        validate_block_size(self.block_size, self.minimiser)
        return self


class LossConfig(_StrictConfig, frozen=True):
    waveform: pydantic.NonNegativeFloat = 1.0
    spectra: pydantic.NonNegativeFloat = 1.0
    commitment: pydantic.NonNegativeFloat = 1.0
    adversarial: pydantic.NonNegativeFloat = 1 / 9
    features: pydantic.NonNegativeFloat = 100 / 9
    windows: tuple[Window, ...] = Field((32, 64, 128, 256, 512, 1024), min_length=1)


class DiscriminatorConfig(_StrictConfig, frozen=True):
    start_step: int = Field(0, ge=0)
    learning_rate: float = Field(3e-4, gt=0, le=1)
    filters: int = Field(32, ge=2, le=64, multiple_of=2)
    scales: int = Field(3, ge=0, le=6)
    periods: tuple[Annotated[int, Field(ge=1, le=100)], ...] = (2, 3, 5, 7, 11)
    windows: tuple[Window, ...] = (512, 1024, 2048)


class CodecTrainingConfig(RunSettings, frozen=True):
    steps: int = Field(600_000, ge=1)
    validate_every: int = Field(5000, ge=1)
    checkpoint_every: int = Field(5000, ge=1)
    batch: int = Field(16, ge=1, le=4096)
    """The number of crops in a step, for each process."""
    crop_s: float = Field(2.56, ge=0.1, le=30)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(3e-4, gt=0, le=1)
    betas: tuple[Fraction, Fraction] = (0.5, 0.9)
    ramp_steps: int = Field(0, ge=0)
    """The number of steps of linear learning-rate warm-up."""
    cooldown: float = Field(0.0, ge=0, le=1)
    """The last fraction of the run, over which the learning rate decays to zero."""
    tune: tuple[str, ...] = Field(PARTS, min_length=1)
    """The trainable parts: any of `PARTS`, or patterns for the names of the network's tensors."""
    network: BackboneConfig = BackboneConfig.model_validate({})
    codebooks: CodebookConfig = CodebookConfig.model_validate({})
    loss: LossConfig = LossConfig.model_validate({})
    discriminators: DiscriminatorConfig = DiscriminatorConfig.model_validate({})


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "steps": 200,
        "validate_every": 50,
        "checkpoint_every": 100,
        "batch": 8,
        "crop_s": 0.8,
        "optimiser": "muon",
        "learning_rate": 4e-3,
        "betas": (0.8, 0.99),
        "ramp_steps": 10,
        "cooldown": 0.5,
        "clip_norm": 10,
        "network": {"filters": 16, "latent": 64, "lstm_layers": 1},
        "codebooks": {
            "levels": 8,
            "depths": (1, 2, 4, 8),
            "start_step": 100,
            "frames": 10_000,
            "nodes": 4000,
        },
        "loss": {"waveform": 50},
        "discriminators": {"start_step": 170, "filters": 4, "windows": (256, 512, 1024)},
    },
    "base": {},
}
FINE_TUNING = {
    "optimiser": "adam",
    "learning_rate": 5e-5,
    "ramp_steps": 20,
    "codebooks": {"decay": 0.9995},  # or a few small batches would dominate the moving averages
}


def preset(
    name: str = "tiny", file: PathLike | None = None, *, parent: Model | None = None, **changes: Any
) -> CodecTrainingConfig:
    """Return the preset `name`, adapted to tune `parent`, with `file` and `changes` applied."""
    overrides = {}
    if parent:
        overrides = merge_settings(FINE_TUNING, get_backbone_class(parent).fine_tuning_settings)
    presets = {key: merge_settings(values, overrides) for key, values in PRESETS.items()}
    return load_preset(CodecTrainingConfig, presets, name, file, changes)
