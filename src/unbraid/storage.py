"""The container of voices and speech models: safetensors, with a JSON header and a checksum."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from .errors import UnbraidError
from .files import PathLike, atomic_write, read_at_most

VERSIONS = {"voice": 2, "tuned": 2}
"""The current format version of each kind of file; the default is 1."""
MAX_BYTES = 1 << 28

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def get_version(kind: str) -> int:
    return VERSIONS.get(kind, 1)


def read_version(path: PathLike, kind: str) -> int:
    with open_container(path, kind) as (header, _):
        return int(header["version"])


def save_container(path: PathLike, kind: str, header: Header, arrays: Arrays, force: bool) -> None:
    """Write `arrays` to `path` atomically, with `kind`, its version and a CRC-32 in `header`."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = {"format": kind, "version": get_version(kind), **header}
    text = json.dumps(header | {"crc32": _compute_checksum(header, arrays)})
    with atomic_write(path, force=force) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {"unbraid": text}))


@contextmanager
def open_container(
    path: PathLike, kind: str, max_bytes: int = MAX_BYTES
) -> Iterator[tuple[Header, Arrays]]:
    """Yield the header and arrays of the `kind` file at `path`, after verifying its checksum.

    A lookup, type or value error inside the block is reported as damage to the file.
    """
    content = read_at_most(path, max_bytes)
    try:
        arrays = safetensors.numpy.load(content)
        # The library reads metadata only from paths that are valid UTF-8.
        index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        header = json.loads(index["__metadata__"]["unbraid"])
        is_newer = header["format"] == kind and header["version"] > get_version(kind)
        if not is_newer:
            if header.pop("crc32") != _compute_checksum(header, arrays) or header["format"] != kind:
                raise ValueError("checksum or format mismatch")
            yield header, arrays
    except (
        safetensors.SafetensorError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise UnbraidError(
            f"{path} is damaged or not a {kind} file; copy or create it again."
        ) from error
    if is_newer:
        raise UnbraidError(f"{path} was written by a later version of unbraid; upgrade to read it.")


def _compute_checksum(header: Header, arrays: Arrays) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum
