"""Loading of the backbone that a model's configuration names."""

import torch

from ..errors import UnbraidError
from ..files import PathLike
from .backbone import StoredBackbone
from .funcodec import FunCodec
from .mimi import Mimi
from .model import Model

BACKBONES: dict[str, type[StoredBackbone]] = {cls.name: cls for cls in (FunCodec, Mimi)}


def get_backbone_class(model: Model) -> type[StoredBackbone]:
    """Return the class of the backbone that `model` names."""
    if model.config.backbone not in BACKBONES:
        raise UnbraidError(f"The backbone {model.config.backbone} is unknown; upgrade unbraid.")
    return BACKBONES[model.config.backbone]


def load_backbone(
    model: Model, checkpoint_directory: PathLike | None, device: torch.device, precision: str
) -> StoredBackbone:
    """Return the backbone of `model`, after validating the shapes of its tensors."""
    tensors = {name: torch.from_numpy(x) for name, x in model.read_network_tensors().items()}
    backbone = get_backbone_class(model).load(tensors, checkpoint_directory, device, precision)
    if not (model.is_stock or backbone.is_compatible(model.tensors["analysis.weight"].shape[1])):
        raise UnbraidError(
            f"The model's tensors do not fit the backbone {backbone.name}; train it again."
        )
    return backbone
