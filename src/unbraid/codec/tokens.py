"""`Tokens`, and its .sec and .npy files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..audio.recording import MAX_CHANNELS
from ..errors import UnbraidError
from ..files import PathLike, atomic_write, read_at_most
from . import secfile
from .lookup import resolve_model
from .loudness import GainChanges
from .model import Model

_MAX_SEC_BYTES = 1 << 28  # 500 hours at the default bit rate
_NPY_TRAILER_PREFIX = b"\nunbraid model "  # follows the array's data, where NumPy does not read


@dataclass(frozen=True, eq=False)
class Tokens:
    """Codes, and what decoding needs to restore the recording's rate, length and level."""

    codes: np.ndarray
    """([channels,] levels, frames), int32. 0 marks an unused level, except with stock Mimi."""
    rate: int
    samples: int
    gains_db: tuple[int, ...]
    """The gain that was applied to each channel before encoding; decoding undoes it."""
    model: Model
    gain_changes: GainChanges = ()
    """Changes from `gains_db`, as (channel, index of a 40 ms window, gain in dB)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", validate_codes(self.codes, self.model))
        channel_count, _, frame_count = self.channel_codes.shape
        expected_count = self.model.count_frames(self.samples, self.rate)
        if not frame_count or (channel_count, frame_count) != (len(self.gains_db), expected_count):
            raise UnbraidError(
                f"Codes of shape {self.codes.shape} do not fit {len(self.gains_db)} channel(s) of "
                f"{self.samples} samples; give Tokens.from_codes at least one frame."
            )

    @classmethod
    def from_codes(cls, codes: ArrayLike, model: Model | PathLike | None = None) -> Tokens:
        """Wrap bare `codes`, such as a language model's, which decode at the rate of `model`."""
        model = Model.load(model)
        codes = validate_codes(codes, model)
        gains_db = (0,) * (len(codes) if codes.ndim == 3 else 1)
        return cls(codes, model.config.rate, codes.shape[-1] * model.config.hop, gains_db, model)

    @classmethod
    def from_row(cls, row: Mapping[str, Any], model: Model | PathLike | None = None) -> Tokens:
        """Return the tokens of a `row` of a Parquet shard. `model` is as in `load`."""
        model = resolve_model(model, row.get("model") or None, f"Row {row.get('id')}")
        return cls.from_codes([np.asarray(level) for level in row["codes"]], model)

    @classmethod
    def from_bytes(
        cls, data: bytes, model: Model | PathLike | None = None, name: str = "The data"
    ) -> Tokens:
        """Parse `data`, the contents of a .sec file. `model` is as in `load`."""
        header, payload = secfile.parse_file(data, name)
        model = resolve_model(model, header.fingerprint, name)
        codes = secfile.decode_payload(header, payload, model, name)
        return cls(
            codes[0] if len(codes) == 1 else codes,
            header.sample_rate,
            header.sample_count,
            header.gains_db,
            model,
            header.gain_changes,
        )

    @classmethod
    def load(cls, path: PathLike, model: Model | PathLike | None = None) -> Tokens:
        """Read the .sec or .npy file at `path`, which `model` must have made.

        By default the model is found by the file's fingerprint, among those that are shipped or
        in the hub's cache. A file without a fingerprint gets the default model.
        """
        if is_npy(path):
            codes, fingerprint = read_npy(path)
            return cls.from_codes(codes, resolve_model(model, fingerprint, str(path)))
        return cls.from_bytes(read_sec(path), model, str(path))

    def to_bytes(self) -> bytes:
        """Return the contents of a .sec file."""
        return secfile.pack_file(
            self.channel_codes,
            self.model,
            self.rate,
            self.samples,
            self.gains_db,
            self.gain_changes,
        )

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write a .sec file, or the codes and the model's fingerprint if `path` ends in .npy."""
        with atomic_write(path, force=force) as temporary, temporary.open("wb") as file:
            if is_npy(path):
                np.save(file, self.codes)
                file.write(_NPY_TRAILER_PREFIX + self.model.fingerprint.encode() + b"\n")
            else:
                file.write(self.to_bytes())

    @property
    def channel_codes(self) -> np.ndarray:
        """The codes as (channels, levels, frames), for mono too."""
        return self.codes if self.codes.ndim == 3 else self.codes[None]

    @property
    def vocabulary_sizes(self) -> tuple[int, ...]:
        """For each level, one more than its highest possible code."""
        return self.model.vocabulary_sizes[: self.codes.shape[-2]]

    @property
    def duration_s(self) -> float:
        return self.samples / self.rate


def validate_codes(codes: ArrayLike, model: Model) -> np.ndarray:
    """Return ([channels,] levels, frames) as int32, or raise if `codes` do not fit `model`."""
    codes = np.asarray(codes)
    if not (
        codes.dtype.kind in "iu"
        and (codes.ndim == 2 or (codes.ndim == 3 and 1 <= len(codes) <= MAX_CHANNELS))
        and 1 <= codes.shape[-2] <= model.level_count
    ):
        raise UnbraidError(
            f"The codes are {codes.dtype} of shape {codes.shape}; give integers of shape "
            f"([channels,] levels, frames) with 1 to {model.level_count} levels."
        )
    sizes = np.array(model.vocabulary_sizes[: codes.shape[-2]])[:, None]
    if ((codes < 0) | (codes >= sizes)).any():
        raise UnbraidError(
            f"Some codes lie outside the vocabularies of model {model.name}; "
            "use the model that made them."
        )
    return codes.astype(np.int32, copy=False)


def is_token_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".sec", ".npy")


def is_npy(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npy"


def read_sec(path: PathLike) -> bytes:
    return read_at_most(path, _MAX_SEC_BYTES)


def read_npy(path: PathLike) -> tuple[np.ndarray, str | None]:
    """Return the codes in `path`, and their model's fingerprint if the file records it.

    The file is mapped first, so that a header cannot claim more than the file holds.
    """
    try:
        with np.errstate(over="raise"):
            mapped = np.lib.format.open_memmap(path, "r")
    except (ArithmeticError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise UnbraidError(f"{path} is not a whole .npy array; export it again.") from error
    if mapped.dtype.kind not in "iu":
        raise UnbraidError(f"{path} holds {mapped.dtype}, not codes; save them as integers.")
    with Path(path).open("rb") as file:
        file.seek(mapped.offset + mapped.nbytes)
        trailer = file.read(64)
    match = re.fullmatch(_NPY_TRAILER_PREFIX + rb"([0-9a-f]{8})\n", trailer)
    if (
        trailer
        and not match
        and _NPY_TRAILER_PREFIX.startswith(trailer[: len(_NPY_TRAILER_PREFIX)])
    ):
        raise UnbraidError(f"{path} is not a whole .npy array; export it again.")
    return np.array(mapped), match[1].decode() if match else None
