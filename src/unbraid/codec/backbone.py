"""The interfaces of the network around the codec's quantiser."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices import has_native_bfloat16
from ..errors import UnbraidError
from ..files import PathLike
from .layers import State

PRECISIONS = ("auto", "float32", "bfloat16")

# OpenMP's threads do not survive a fork, so a child that uses more than one thread deadlocks.
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Backbone(Protocol):
    """Converts audio to latent frames and back.

    A signal may arrive in chunks of whole frames, each with the same `state`, which starts as an
    empty dict. Items of a batch do not affect each other, and neither does padding at their ends.
    The output of a non-causal network is delayed by the `lookahead` in its model's config.
    """

    rate: int
    hop: int
    """The number of samples in a frame."""
    device: torch.device

    def encode(self, audio: Tensor, state: State) -> Tensor:
        """Map (batch, frames * hop) to (batch, frames, width)."""

    def decode(self, latents: Tensor, state: State) -> Tensor:
        """Map (batch, frames, width) to (batch, frames * hop)."""


@runtime_checkable
class PolyphaseEncoder(Protocol):
    """An optional ability of a backbone: to encode several frame alignments in one pass."""

    def encode_phases(self, audio: Tensor) -> Tensor:
        """Map (frames * hop,) to (phases, frames, width).

        Phase p is the encoding of `audio` delayed by p / phases of a frame.
        """


@dataclass(eq=False, repr=False)
class StoredBackbone(ABC):
    """A `Backbone` that a model directory can name, and that `train_codec` can train.

    A subclass is listed in `loader.BACKBONES`. It builds its layers from `tensors` on first use,
    and they are differentiable if the tensors require gradients.
    """

    tensors: Mapping[str, Tensor]
    """The contents of the model's network.safetensors."""
    device: torch.device
    precision: str

    name: ClassVar[str]
    component_patterns: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "encoder": ("encoder*",),
        "decoder": ("decoder*",),
    }
    """Glob patterns for the names of each component's tensors."""
    fine_tuning_settings: ClassVar[Mapping[str, Any]] = {}
    """Overrides of `train_codec`'s presets for a parent model with this backbone."""
    rate: int = field(init=False)
    hop: int = field(init=False)

    def __post_init__(self) -> None:
        self.dtypes = select_dtypes(self.precision, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments; the layers are closures, and are built again."""
        return type(self), tuple(getattr(self, item.name) for item in fields(self) if item.init)

    @classmethod
    def load(
        cls,
        tensors: Mapping[str, Tensor],
        checkpoint_directory: PathLike | None,
        device: torch.device,
        precision: str,
    ) -> Self:
        """Return the backbone. Only one with pretrained weights takes `checkpoint_directory`."""
        if checkpoint_directory is not None:
            raise UnbraidError(
                f"A {cls.name} model has its own network and does not use {checkpoint_directory}; "
                "omit `backbone`."
            )
        return cls(tensors, device, precision)

    def read_all_tensors(self) -> dict[str, Tensor]:
        """Return every weight of the encoder and the decoder, pretrained ones included."""
        return dict(self.tensors)

    @abstractmethod
    def is_compatible(self, latent_size: int) -> bool:
        """Return whether `tensors` have valid shapes for latent frames of `latent_size`."""

    @abstractmethod
    def encode(self, audio: Tensor, state: State) -> Tensor:
        """Implement `Backbone.encode`."""

    @abstractmethod
    def decode(self, latents: Tensor, state: State) -> Tensor:
        """Implement `Backbone.decode`."""


def encode_whole(backbone: Backbone, audio: Tensor, lookahead: int, state: State) -> Tensor:
    """Encode complete signals, followed by silence, and remove the delay of `lookahead` frames."""
    return backbone.encode(F.pad(audio, (0, lookahead * backbone.hop)), state)[:, lookahead:]


def decode_whole(backbone: Backbone, latents: Tensor, lookahead: int, state: State) -> Tensor:
    """Decode complete `latents`, and remove the delay that `lookahead` causes."""
    audio = backbone.decode(F.pad(latents, (0, 0, 0, lookahead)), state)
    return audio[:, lookahead * backbone.hop :]


def select_dtypes(precision: str, device: torch.device) -> tuple[torch.dtype, torch.dtype]:
    """Return the types for most matrix products, and for those of the encoder's transformer.

    bfloat16 is used only on CPUs with native support; elsewhere it is slower. The rounding of
    attention, unlike that of convolutions, depends on the chunk boundaries, and in bfloat16 that
    changes tokens. So "auto" keeps the encoder's transformer in float32.
    """
    if precision not in PRECISIONS:
        raise UnbraidError(
            f"`precision` must be one of {', '.join(PRECISIONS)}, got {precision!r}."
        )
    use_bfloat16 = precision != "float32" and device.type == "cpu" and has_native_bfloat16(device)
    dtype = torch.bfloat16 if use_bfloat16 else torch.float32
    return dtype, dtype if precision == "bfloat16" else torch.float32
