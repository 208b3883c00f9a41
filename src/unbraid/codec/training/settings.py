"""The configuration of codebook training, and its presets."""

import warnings
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from ...training import load_preset
from ..model import Assignment


class CodebookTrainingConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    hours: float = Field(5.0, gt=0)
    """The maximum duration of speech to use."""
    augment: bool = True
    levels: int = Field(32, ge=1, le=64)
    nodes: int = Field(10_000, ge=100, le=30_000)
    """The number of frames in each level's graph. With the edges, it sets the codebook size."""
    neighbours: int = Field(5, ge=1, le=1000)
    threshold: float | None = Field(None, ge=0, lt=1)
    """If given, edges are the cosines above it instead of the nearest neighbours."""
    minimiser: Literal["partition", "hierarchical"] = "partition"
    block_size: int | None = Field(None, ge=1)
    """The subset size of the hierarchical minimiser (Algorithm 1); 1,024 if None."""
    start: Literal["entropy", "k-means"] = "entropy"
    """The method that clusters each level's nodes."""
    codewords: int | None = Field(None, ge=2, le=30_000)
    """The number of k-means clusters; if None, as many as structural entropy finds."""
    steps: int = Field(6, ge=0)
    """Lloyd steps on all frames, starting from the clusters' centroids."""
    vclub: float = Field(0.0, ge=0, le=1000)
    """The weight of the disentangling step; 0 disables it."""
    assignment: Assignment = "beam"
    keep_graphs: bool = False
    """Store the graphs in a beam model too, so that it loads with either assignment."""
    contrast: float = Field(1.08, ge=0.5, le=2)
    """The gain on the decoder's input, which compensates for the shrinkage of centroids."""
    seed: int = Field(0, ge=0)

    @pydantic.model_validator(mode="after")
    def _reject_unused_settings(self) -> Self:
        validate_block_size(self.block_size, self.minimiser)
        if self.codewords and self.start != "k-means":
            raise ValueError(f"codewords={self.codewords} requires start=k-means.")
        return self


def validate_block_size(block_size: int | None, minimiser: str) -> None:
    """Raise `ValueError` if `minimiser` would ignore `block_size`."""
    if block_size and minimiser != "hierarchical":
        raise ValueError(f"block_size={block_size} requires minimiser=hierarchical.")


def limit_cluster_sizes[Config: pydantic.BaseModel](config: Config, frame_count: int) -> Config:
    """Return `config` with `nodes` at most `frame_count`, and `codewords` at most `nodes`."""
    values, limit, unit = dict(config), frame_count, "frames"
    for name in ["nodes", "codewords"] if values["start"] == "k-means" else ["nodes"]:
        if (values[name] or 0) > limit:
            message = f"{name}={values[name]} exceeds the number of {unit}; using {name}={limit}."
            warnings.warn(message, stacklevel=1)
            values[name] = limit
        limit, unit = values[name], name
    return config.model_copy(update=values)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "tiny": {"hours": 0.1, "levels": 16, "nodes": 2000, "steps": 3},
    "paper": {
        "hours": 0.5,
        "augment": False,
        "levels": 8,
        "threshold": 0.2,
        "minimiser": "hierarchical",
        "steps": 0,
        "vclub": 1.0,
        "assignment": "node-game",
        "contrast": 1.0,
    },
}


def preset(name: str = "default", **changes: Any) -> CodebookTrainingConfig:
    """Return the preset `name`, with `changes` applied."""
    return load_preset(CodebookTrainingConfig, PRESETS, name, overrides=changes)
