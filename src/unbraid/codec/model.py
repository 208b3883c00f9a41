"""A model directory: settings, a quantiser and an optional network. Reading needs no PyTorch."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pydantic
import safetensors
import safetensors.numpy

from ..errors import UnbraidError
from ..files import PathLike, atomic_write, check_outputs, read_at_most
from ..hub import fetch_snapshot
from .mimi_checkpoint import CHECKPOINT
from .prior import Prior

if TYPE_CHECKING:
    from .backbone import Backbone

DEFAULT_DIRECTORY = Path(__file__).parent / "default"
CONFIG_FILE = "config.json"
QUANTISER_FILE, NETWORK_FILE = "quantiser.safetensors", "network.safetensors"
FILES = CONFIG_FILE, QUANTISER_FILE, NETWORK_FILE
VERSION = 2
_MAX_CONFIG_BYTES, _MAX_TENSOR_BYTES = 1 << 20, 1 << 32

Tensors = Mapping[str, np.ndarray]
Assignment = Literal["beam", "node-game"]


class ModelConfig(pydantic.BaseModel, frozen=True):
    format: Literal["unbraid-codec"]
    version: pydantic.PositiveInt
    backbone: str
    rate: pydantic.PositiveInt
    hop: pydantic.PositiveInt
    assignment: Assignment
    neighbours: pydantic.PositiveInt
    threshold: float | None
    """With `neighbours`, how the node game links a new frame to a level's graph."""
    sha256: str
    """The digest of the quantiser's file."""
    network_sha256: str | None = None
    """The digest of the network's file, which version 1 lacks."""
    lookahead: int = pydantic.Field(0, ge=0, le=1000)
    """The delay of the backbone's encoder, and that of its decoder, in frames."""
    training: dict[str, Any]
    """The training settings, for information only."""

    @property
    def fingerprint(self) -> str:
        return self.sha256[:8]


class Model:
    """A codec model: its codebooks, prior, configuration and optional network weights."""

    is_stock = False
    """Whether the codebooks are those of the backbone's checkpoint, as for `kyutai/mimi`."""
    first_code = 1
    """The code of each level's first codeword. If it is 1, code 0 marks an unused level."""
    default_level_count: int | None = None
    """The levels in every frame by default; if None, a bit rate sets them for each frame."""

    def __init__(
        self, config: ModelConfig, quantiser_bytes: bytes, network_bytes: bytes | None = None
    ) -> None:
        self.config = config
        self._quantiser_bytes, self._network_bytes = quantiser_bytes, network_bytes
        self.tensors = safetensors.numpy.load(quantiser_bytes)
        self._directory: Path | None = None
        self.name = self.fingerprint = config.fingerprint
        self.vocabulary_sizes = tuple(self.first_code + count for count in self.codeword_counts)
        self.level_count = len(self.vocabulary_sizes)
        self.has_graphs = "graph.labels.0" in self.tensors

    @classmethod
    def create(cls, tensors: Tensors, network: Tensors | None = None, **config: Any) -> Model:
        """Return a model with the quantiser's `tensors` and the backbone's weights in `network`.

        For a backbone with a checkpoint, `network` has only the weights that replace its own.
        """
        quantiser_bytes = serialize_tensors(tensors)
        network_bytes = serialize_tensors(network) if network else None
        config |= {
            "format": "unbraid-codec",
            "version": VERSION if network_bytes else 1,
            "sha256": _compute_sha256(quantiser_bytes),
            "network_sha256": network_bytes and _compute_sha256(network_bytes),
        }
        return cls(ModelConfig(**config), quantiser_bytes, network_bytes)

    @classmethod
    def load(cls, source: Model | PathLike | None = None) -> Model:
        """Read `source`: the default model, a directory, or `owner/name` on the hub."""
        if isinstance(source, Model):
            return source
        if source == CHECKPOINT.repository:
            from .stock import StockMimiModel  # a subclass, so it imports this module

            return StockMimiModel()
        directory = _resolve_directory(source)
        if not all((directory / name).is_file() for name in (CONFIG_FILE, QUANTISER_FILE)):
            raise UnbraidError(
                f"{source} is not a codec model; "
                f"give a directory with {CONFIG_FILE} and {QUANTISER_FILE}."
            )
        config, network_bytes = read_config(directory), None
        if config.network_sha256:
            network_bytes = _read_verified(directory / NETWORK_FILE, config.network_sha256)
        quantiser_bytes = _read_verified(directory / QUANTISER_FILE, config.sha256)
        try:
            model = cls(config, quantiser_bytes, network_bytes)
            model._validate_tensors()
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise UnbraidError(
                f"The tensors in {directory} are not those of a codec model; train it again."
            ) from error
        model._directory = directory.resolve()
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a loaded model as a reference to its directory, since every `Tokens` has one."""
        if self._directory is None:
            return type(self), (self.config, self._quantiser_bytes, self._network_bytes)
        is_default = self._directory == DEFAULT_DIRECTORY.resolve()
        digests = self.config.sha256, self.config.network_sha256
        return _restore_model, (None if is_default else self._directory, *digests)

    def validate_assignment(self, assignment: str) -> None:
        """Raise `UnbraidError` unless this model supports the rule `assignment`."""
        if assignment not in get_args(Assignment):
            raise UnbraidError(f"`assignment` must be beam or node-game, got {assignment!r}.")
        if assignment == "node-game" and not self.has_graphs:
            raise UnbraidError(
                f"`assignment=node-game` requires graphs, which model {self.name} lacks; "
                "use beam, or a model trained with `keep_graphs=True` or for the node game."
            )

    def validate_trainable(self) -> None:
        """Raise `UnbraidError` if training cannot use this model."""
        if self.is_stock:
            raise UnbraidError(
                f"{self.name} only encodes and decodes; train with the default model or your own."
            )

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the model's files into the directory `folder`."""
        check_outputs([Path(folder, name) for name in FILES], force=force)
        config = self.config.model_dump_json(indent=2, exclude_defaults=True) + "\n"
        contents = config.encode(), self._quantiser_bytes, self._network_bytes
        with ExitStack() as stack:
            for name, data in zip(FILES, contents, strict=True):
                if data:
                    path = stack.enter_context(atomic_write(Path(folder, name), force=force))
                    path.write_bytes(data)

    def read_network_tensors(self) -> dict[str, np.ndarray]:
        """Return the backbone's weights that the model directory holds, if any."""
        return safetensors.numpy.load(self._network_bytes) if self._network_bytes else {}

    def read_quantiser_tensors(self, backbone: Backbone) -> Mapping[str, Any]:
        """Return the codebooks and affine maps for `backbone`, as arrays or PyTorch tensors."""
        return self.tensors

    @property
    def codeword_counts(self) -> tuple[int, ...]:
        level_count = sum(name.startswith("codebook.") for name in self.tensors)
        return tuple(len(self.tensors[f"codebook.{level}"]) for level in range(level_count))

    @cached_property
    def prior(self) -> Prior:
        return Prior(self.tensors)

    @property
    def frame_rate(self) -> float:
        return self.config.rate / self.config.hop

    def count_frames(self, sample_count: int, sample_rate: int) -> int:
        """Return the number of frames that cover `sample_count` samples at `sample_rate`."""
        return -(-sample_count * self.config.rate // (sample_rate * self.config.hop))

    def _validate_tensors(self) -> None:
        """Raise unless the tensors are finite and have consistent shapes."""
        tensors, predicted_count = self.tensors, self.prior.predicted_level_count
        feature_size, latent_size = tensors["analysis.weight"].shape
        shapes: dict[str, tuple[int, ...]] = {
            "analysis.bias": (feature_size,),
            "synthesis.weight": (latent_size, feature_size),
            "synthesis.bias": (latent_size,),
            "codebook.0": (len(tensors["codebook.0"]), feature_size),
        }
        for level in range(self.level_count):
            codeword_count, width = tensors[f"codebook.{level}"].shape
            if not (codeword_count and 0 < width <= feature_size):
                raise ValueError(f"codebook.{level} is empty or too wide")
            shapes[f"prior.scores.{level}"] = (codeword_count,)
            if level < predicted_count:
                rank = tensors["prior.output.0"].shape[1]
                shapes[f"prior.output.{level}"] = (codeword_count, rank)
                for part in ["previous"] + ["current"] * (level < predicted_count - 1):
                    shapes[f"prior.{part}.{level}"] = (1 + codeword_count, rank)
            if self.has_graphs or self.config.assignment == "node-game":
                labels = tensors[f"graph.labels.{level}"]
                if (
                    labels.dtype.kind != "i"
                    or not 0 <= labels.min() <= labels.max() < codeword_count
                ):
                    raise ValueError(f"graph.labels.{level} are not codeword indices")
                shapes[f"graph.nodes.{level}"] = (*labels.shape, width)
                shapes |= {
                    f"graph.{part}.{level}": (codeword_count,) for part in ("volumes", "cuts")
                }
        if any(tensors[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the shapes are inconsistent")
        if not all(
            np.isfinite(x).all() for x in [*tensors.values(), *self.read_network_tensors().values()]
        ):
            raise ValueError("a tensor is not finite")

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.level_count} levels on {self.config.backbone}>"


def read_config(directory: Path) -> ModelConfig:
    """Return the validated configuration of the model in `directory`."""
    path = directory / CONFIG_FILE
    try:
        config = ModelConfig.model_validate_json(read_at_most(path, _MAX_CONFIG_BYTES))
    except pydantic.ValidationError as error:
        raise UnbraidError(
            f"{path} is damaged or from a newer unbraid; restore it, or upgrade."
        ) from error
    if config.version > VERSION:
        raise UnbraidError(f"{directory} has format version {config.version}; upgrade unbraid.")
    return config


@lru_cache(maxsize=4)
def _restore_model(directory: Path | None, sha256: str, network_sha256: str | None) -> Model:
    """Load the model that a pickle refers to, once for each process."""
    model = Model.load(directory)
    if (model.config.sha256, model.config.network_sha256) != (sha256, network_sha256):
        raise UnbraidError(
            f"The model in {directory or DEFAULT_DIRECTORY} has changed since model {sha256[:8]} "
            "was pickled; restore that model."
        )
    return model


def serialize_tensors(tensors: Tensors) -> bytes:
    return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()})


def _compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _read_verified(path: Path, sha256: str) -> bytes:
    if (
        not path.is_file()
        or _compute_sha256(data := read_at_most(path, _MAX_TENSOR_BYTES)) != sha256
    ):
        raise UnbraidError(f"{path} is damaged or missing; copy or train the model again.")
    return data


def _resolve_directory(source: PathLike | None) -> Path:
    if source is None:
        return DEFAULT_DIRECTORY
    is_hub_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source, re.ASCII)
    if not is_hub_name or Path(source).parent.is_dir():
        return Path(source)
    return fetch_snapshot(str(source), FILES, remedy="give an existing hub name or model directory")
