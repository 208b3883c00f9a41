"""SECodec: speech to tokens and back. Only `Codec` and training need PyTorch."""

from typing import TYPE_CHECKING

from ..errors import require_extra
from .model import Model
from .tokens import Tokens

if TYPE_CHECKING:
    from .api import Codec

__all__ = ["Codec", "Model", "Tokens"]


def __getattr__(name: str) -> object:
    if name != "Codec":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with require_extra("codec"):
        from .api import Codec
    return Codec
