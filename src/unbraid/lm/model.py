"""The files of a speech model's directory. Reading them does not need PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from pydantic import Field

from .. import storage
from ..errors import UnbraidError
from ..files import PathLike, atomic_write, check_outputs, read_at_most

DEFAULT_DIRECTORY = Path(__file__).parent / "default"
WEIGHTS_FILENAME = "seslm.safetensors"
CALIBRATION_FILENAME = "calibration.json"
KIND = "speech model"
MAX_BYTES = 1 << 33


class SpeechModelConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The architecture of a speech model. Its vocabulary sizes come from the codec."""

    aligned: bool
    """Condition each frame on its phonemes and F0. Otherwise attention learns the alignment."""
    stepwise: bool
    """Choose levels 2 and up one after another. Otherwise predict their sum, in one pass."""
    levels: int = Field(ge=2, le=64)
    width: int = Field(ge=8, le=8192)
    heads: int = Field(ge=2, le=128)
    widening: int = Field(ge=1, le=8)
    text_layers: int = Field(ge=0, le=64)
    first_layers: int = Field(ge=1, le=64)
    rest_layers: int = Field(ge=1, le=64)

    @pydantic.model_validator(mode="after")
    def _validate_head_count(self) -> SpeechModelConfig:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width={self.width} must be a multiple of 2 * heads = {2 * self.heads}."
            )
        return self

    @property
    def layer_parameter_count(self) -> int:
        layer_count = self.text_layers + self.first_layers + self.rest_layers
        return layer_count * (4 + 2 * self.widening) * self.width**2


class Calibration(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Corrections to an aligned model's predicted prosody. The defaults change nothing."""

    duration_scale: float = Field(default=1.0, ge=0.5, le=2)
    """The factor on each phoneme's duration."""
    pace_normalization: float = Field(default=0.0, ge=0, le=1)
    """How far each sentence's log duration moves to the typical one for its phoneme count."""
    f0_contrast: float = Field(default=1.0, ge=0, le=3)
    """The factor on the log F0 around its median, which regression to the mean flattens."""
    f0_bias_octaves: float = Field(default=0.0, ge=-1, le=1)
    """The amount by which the decoded F0 exceeds the F0 that the model is conditioned on."""

    @classmethod
    def load(cls, model_directory: PathLike) -> Calibration:
        """Return the calibration in `model_directory`, or the defaults if it has none."""
        path = Path(model_directory, CALIBRATION_FILENAME)
        if not path.exists():
            return cls()
        try:
            return cls.model_validate_json(read_at_most(path, 1 << 16))
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            reason = ": ".join([*map(str, details["loc"]), details["msg"]])
            raise UnbraidError(f"{path} is invalid ({reason}); correct or delete it.") from error


@dataclass(frozen=True)
class SpeechModel:
    config: SpeechModelConfig
    codec_fingerprint: str
    """Identifies the codec whose tokens the model predicts."""
    weights: storage.Arrays
    aligner: storage.Arrays
    """Empty unless `config.aligned`."""
    training: dict[str, Any]
    """The training settings, for information only."""
    calibration: Calibration

    @classmethod
    def load(cls, model_directory: PathLike | None = None) -> SpeechModel:
        """Read the default model, or a directory that `unbraid train lm` wrote."""
        directory = Path(DEFAULT_DIRECTORY if model_directory is None else model_directory)
        path = directory / WEIGHTS_FILENAME
        if not path.is_file():
            raise UnbraidError(f"{directory} is not a speech model: it has no {WEIGHTS_FILENAME}.")
        calibration = Calibration.load(directory)
        with storage.open_container(path, KIND, MAX_BYTES) as (header, arrays):
            weights, aligner = (
                {name.partition("/")[2]: a for name, a in arrays.items() if name.startswith(prefix)}
                for prefix in ("network/", "aligner/")
            )
            config = SpeechModelConfig(**header["shape"])
            if config.layer_parameter_count > sum(array.size for array in weights.values()):
                raise ValueError("the header specifies more parameters than the file holds")
            if not all((abs(array) <= np.finfo(np.float16).max).all() for array in arrays.values()):
                raise ValueError("a weight is outside the float16 range")
            return cls(
                config, str(header["codec"]), weights, aligner, header["training"], calibration
            )

    def save(self, model_directory: PathLike, *, force: bool = False) -> None:
        weights_path = Path(model_directory, WEIGHTS_FILENAME)
        calibration_path = Path(model_directory, CALIBRATION_FILENAME)
        check_outputs([weights_path, calibration_path], force=force)
        header = {
            "shape": self.config.model_dump(),
            "codec": self.codec_fingerprint,
            "training": self.training,
        }
        arrays = {f"network/{name}": array for name, array in self.weights.items()}
        arrays |= {f"aligner/{name}": array for name, array in self.aligner.items()}
        storage.save_container(weights_path, KIND, header, arrays, force)
        with atomic_write(calibration_path, force=force) as temporary:
            temporary.write_text(self.calibration.model_dump_json(indent=2) + "\n", "utf-8")

    def describe(self) -> dict[str, Any]:
        return {
            "kind": KIND,
            "version": storage.get_version(KIND),
            "codec": self.codec_fingerprint,
            "parameters": sum(array.size for array in self.weights.values()),
            **self.config.model_dump(),
            **self.calibration.model_dump(),
        }
