"""A backbone's tensors as trainable parameters, used by the same layers as `Codec`."""

import fnmatch
import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import UnbraidError
from ...files import PathLike
from .. import funcodec
from ..backbone import StoredBackbone, decode_whole, encode_whole
from ..layers import WHOLE
from ..loader import load_backbone
from ..model import Model
from .settings import CodecTrainingConfig


class TrainableBackbone(nn.Module):
    """Registers the trainable tensors as parameters; frozen ones are not in checkpoints."""

    def __init__(
        self,
        settings: CodecTrainingConfig,
        parent: Model | None,
        checkpoint_directory: PathLike | None,
        device: torch.device,
    ) -> None:
        super().__init__()
        if parent:
            backbone = load_backbone(parent, checkpoint_directory, device, "auto")
        else:
            initial_tensors = funcodec.initialize_tensors(**settings.network.model_dump())
            backbone = funcodec.FunCodec(initial_tensors, device, "auto")
        self._initial_backbone = backbone
        self.name, self.sample_rate, self.hop = backbone.name, backbone.rate, backbone.hop
        self.lookahead = parent.config.lookahead if parent else funcodec.LOOKAHEAD

        # Layers are differentiable only if their weights require gradients, so the frozen ones do
        # too. The training loop computes only the gradients of the optimizers' parameters.
        self._frozen_tensors = {
            name: tensor.detach().to(device, torch.float32).requires_grad_()
            for name, tensor in sorted(backbone.read_all_tensors().items())
        }
        self._shapes = {
            name: self._frozen_tensors[name].shape
            for name in self._select_tensor_names(settings.tune)
        }
        self.trainable_parameters = [  # flattened, because Muon takes only matrices
            nn.Parameter(
                self._frozen_tensors.pop(name).detach().flatten(min(1, len(shape) - 1)).clone()
            )
            for name, shape in self._shapes.items()
        ]
        self.add_module("learning", nn.ParameterList(self.trainable_parameters))  # checkpoints' key
        self.is_encoder_trainable = any(map(self._is_encoder_tensor, self._shapes))

    def encode(self, audio: Tensor) -> Tensor:
        if self.is_encoder_trainable:
            backbone = self._build_current_backbone()
            return encode_whole(backbone, audio, self.lookahead, {WHOLE: torch.is_grad_enabled()})
        with torch.autocast(audio.device.type, enabled=False):
            return encode_whole(self._initial_backbone, audio, self.lookahead, {})

    def decode(self, latents: Tensor) -> Tensor:
        backbone = self._build_current_backbone()
        return decode_whole(backbone, latents, self.lookahead, {WHOLE: torch.is_grad_enabled()})

    def get_changed_tensors(self) -> dict[str, np.ndarray]:
        """Return the tensors that a model directory must store: the inherited and the trained."""
        tensors = {**self._initial_backbone.tensors, **self._get_trainable_tensors()}
        return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}

    def hash_encoder(self) -> np.ndarray:
        """Return the SHA-256, as uint8, of the encoder's weights among the changed tensors."""
        tensors = sorted(self.get_changed_tensors().items())
        data = b"".join(array.tobytes() for name, array in tensors if self._is_encoder_tensor(name))
        return np.frombuffer(hashlib.sha256(data).digest(), np.uint8)

    def _get_trainable_tensors(self) -> dict[str, Tensor]:
        pairs = zip(self._shapes.items(), self.trainable_parameters, strict=True)
        return {name: parameter.view(shape) for (name, shape), parameter in pairs}

    def _build_current_backbone(self) -> StoredBackbone:
        is_mixed_precision = torch.is_autocast_enabled(self._initial_backbone.device.type)
        return replace(
            self._initial_backbone,
            tensors=self._frozen_tensors | self._get_trainable_tensors(),
            precision="auto" if is_mixed_precision else "float32",
        )

    def _is_encoder_tensor(self, name: str) -> bool:
        return _matches_patterns(name, self._initial_backbone.component_patterns["encoder"])

    def _select_tensor_names(self, parts: Sequence[str]) -> list[str]:
        names, selected_names = list(self._frozen_tensors), set()
        for part in parts:
            patterns = self._initial_backbone.component_patterns.get(part, (part, f"{part}.*"))
            matches = [name for name in names if _matches_patterns(name, patterns)]
            if not matches and part != "codebooks":
                prefixes = sorted({name.split(".")[0] for name in names})
                raise UnbraidError(
                    f"The network has no part {part} to tune; give encoder, codebooks, decoder, "
                    f"or a pattern for tensors, whose names start with: {', '.join(prefixes)}."
                )
            selected_names.update(matches)
        return sorted(selected_names)


def _matches_patterns(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
