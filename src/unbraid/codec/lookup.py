"""Lookup of the model that made a token file, by its fingerprint."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..errors import UnbraidError
from ..files import PathLike
from .model import DEFAULT_DIRECTORY, QUANTISER_FILE, Model, read_config
from .stock import StockMimiModel


def resolve_model(model: Model | PathLike | None, fingerprint: str | None, name: str) -> Model:
    """Return the model for the tokens `name`, which record `fingerprint` unless it is None.

    If `model` is None, the shipped models and those in the hub's cache are searched.
    """
    if model is None and fingerprint is not None:
        with suppress(LookupError):
            return _find_model(fingerprint)
        raise UnbraidError(
            f"{name} was made with model {fingerprint}, which is neither shipped nor cached; "
            "set `model` to its directory or hub name."
        )
    model = Model.load(model)
    if fingerprint not in (None, model.fingerprint):
        raise UnbraidError(
            f"{name} was made with model {get_model_name(fingerprint)}, not {model.name}; "
            "set `model` to that one."
        )
    return model


def get_model_name(fingerprint: str) -> str:
    """Return the hub name of stock Mimi if `fingerprint` is its own, or else `fingerprint`."""
    stock = StockMimiModel()
    return stock.name if fingerprint == stock.fingerprint else fingerprint


@lru_cache(maxsize=4)
def _find_model(fingerprint: str) -> Model:
    """Return the first model with `fingerprint`, or raise `LookupError`."""
    if (stock := StockMimiModel()).fingerprint == fingerprint:
        return stock
    for directory in _iter_model_directories():
        with suppress(UnbraidError, OSError):  # an incomplete download, or another program's model
            if read_config(directory).fingerprint == fingerprint:
                return Model.load(directory)
    raise LookupError(fingerprint)


def _iter_model_directories() -> Iterator[Path]:
    yield DEFAULT_DIRECTORY
    from huggingface_hub.constants import HF_HUB_CACHE

    paths = Path(HF_HUB_CACHE).glob(f"models--*/snapshots/*/{QUANTISER_FILE}")
    yield from sorted(path.parent for path in paths)
