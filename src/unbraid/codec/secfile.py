"""The .sec format, as docs/codec-format.md specifies it: a header, coded tokens, a checksum."""

import io
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..audio.recording import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from ..errors import UnbraidError, require_extra
from .loudness import WINDOWS_PER_S, GainChanges
from .model import Model
from .prior import Prior

MAGIC, VERSION = b"SEC", 2
_FIELD_BYTES = {"sample_rate": 3, "sample_count": 5, "min_level_count": 1, "max_level_count": 1}
_FINGERPRINT_BYTES = _CHECKSUM_BYTES = 4
_CODER_TAIL_BYTES = 8
_CHANGE_COUNT_BYTES = 3
_GAIN_CHANGE = struct.Struct("<BIb")  # channel, window index, gain in dB


@dataclass(frozen=True)
class Header:
    fingerprint: str
    sample_rate: int
    sample_count: int
    min_level_count: int
    max_level_count: int
    gains_db: tuple[int, ...]
    """The initial gain of each channel."""
    gain_changes: GainChanges = ()

    def to_bytes(self) -> bytes:
        """Return the header in version 1 if that can hold it, so that older releases read it."""
        start = MAGIC + bytes([2 if self.gain_changes else 1]) + bytes.fromhex(self.fingerprint)
        numbers = (getattr(self, name).to_bytes(n, "little") for name, n in _FIELD_BYTES.items())
        gains = bytes([len(self.gains_db)]) + np.array(self.gains_db, np.int8).tobytes()
        return b"".join([start, *numbers, gains, pack_gain_changes(self.gain_changes)])


def pack_gain_changes(changes: GainChanges) -> bytes:
    """Return the part of a version 2 header that holds `changes`, or nothing if there are none."""
    count_bytes = len(changes).to_bytes(_CHANGE_COUNT_BYTES, "little") if changes else b""
    return count_bytes + b"".join(_GAIN_CHANGE.pack(*change) for change in changes)


def _are_gain_changes_valid(header: Header) -> bool:
    """Return whether the gain changes of `header` are sorted and lie inside its recording."""
    positions = [change[:2] for change in header.gain_changes]
    window_count = header.sample_count / (header.sample_rate // WINDOWS_PER_S)
    return positions == sorted(set(positions)) and all(
        0 <= channel < len(header.gains_db) and 0 < index < window_count
        for channel, index in positions
    )


def count_overhead_bits(channel_count: int) -> int:
    """Return the maximum size of the header, the coder's final words and the checksum."""
    header = Header("00" * _FINGERPRINT_BYTES, 0, 0, 0, 0, (0,) * channel_count)
    return 8 * (len(header.to_bytes()) + _CODER_TAIL_BYTES + _CHECKSUM_BYTES)


def pack_file(
    codes: np.ndarray,
    model: Model,
    sample_rate: int,
    sample_count: int,
    gains_db: tuple[int, ...],
    gain_changes: GainChanges,
) -> bytes:
    """Return the file for `codes` (channels, levels, frames)."""
    codes = codes + 1 - model.first_code
    depths = np.count_nonzero(codes, axis=1)
    if ((codes > 0) != (np.arange(codes.shape[1])[:, None] < depths[:, None])).any():
        raise UnbraidError(
            "A frame uses a level below an unused one (0); save these codes as .npy."
        )
    header = Header(
        model.fingerprint,
        sample_rate,
        sample_count,
        int(depths.min()),
        codes.shape[1],
        gains_db,
        gain_changes,
    )
    encoder = _import_constriction().queue.RangeEncoder()

    def encode_symbols(symbols: np.ndarray, distribution: Any) -> np.ndarray:
        encoder.encode(symbols.astype(np.int32), distribution)
        return symbols

    for channel in codes:
        _transfer_symbols(channel, header, model.prior, encode_symbols)
    payload = encoder.get_compressed().astype("<u4").tobytes()
    body = header.to_bytes() + payload.ljust(_get_min_payload_size(depths.size), b"\0")
    return body + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def parse_file(data: bytes, name: str) -> tuple[Header, bytes]:
    """Validate `data`, the file `name`, and return its header and its range-coded payload."""
    if not data.startswith(MAGIC):
        raise UnbraidError(f"{name} is not a .sec file; give one that `unbraid encode` wrote.")
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if zlib.crc32(body) != int.from_bytes(checksum, "little"):
        raise _build_corruption_error(name)
    read = io.BytesIO(body[len(MAGIC) :]).read
    if (version := int.from_bytes(read(1))) > VERSION:
        raise UnbraidError(f"{name} has format version {version}; upgrade unbraid to read it.")
    fingerprint = read(_FINGERPRINT_BYTES).hex()
    numbers = {field: int.from_bytes(read(size), "little") for field, size in _FIELD_BYTES.items()}
    gains_db = tuple(np.frombuffer(read(int.from_bytes(read(1))), np.int8).tolist())
    change_count = int.from_bytes(read(_CHANGE_COUNT_BYTES), "little") if version == 2 else 0
    if len(packed := read(change_count * _GAIN_CHANGE.size)) < change_count * _GAIN_CHANGE.size:
        raise _build_corruption_error(name)
    changes = tuple(_GAIN_CHANGE.iter_unpack(packed))
    header = Header(fingerprint, gains_db=gains_db, gain_changes=changes, **numbers)
    payload = read()
    if not (
        MIN_SAMPLE_RATE <= header.sample_rate <= MAX_SAMPLE_RATE
        and 1 <= len(gains_db) <= MAX_CHANNELS
        and max(1, header.min_level_count) <= header.max_level_count
        and header.sample_count
        and len(payload) % 4 == 0
        and _are_gain_changes_valid(header)
    ):
        raise _build_corruption_error(name)
    return header, payload


def decode_payload(header: Header, payload: bytes, model: Model, name: str) -> np.ndarray:
    """Return the codes (channels, levels, frames) in the `payload` of the file `name`."""
    channel_count = len(header.gains_db)
    frame_count = model.count_frames(header.sample_count, header.sample_rate)
    if header.max_level_count > model.level_count or len(payload) < _get_min_payload_size(
        channel_count * frame_count
    ):
        raise _build_corruption_error(name)
    decoder = _import_constriction().queue.RangeDecoder(
        np.frombuffer(payload, "<u4").astype(np.uint32)
    )

    def decode_symbols(symbols: np.ndarray, distribution: Any) -> np.ndarray:
        return decoder.decode(distribution, len(symbols))

    codes = np.zeros((channel_count, header.max_level_count, frame_count), np.int32)
    try:
        for channel in codes:
            _transfer_symbols(channel, header, model.prior, decode_symbols)
    except AssertionError as error:  # how constriction reports words that no encoder writes
        raise _build_corruption_error(name) from error
    return codes - 1 + model.first_code


def _transfer_symbols(
    codes: np.ndarray,
    header: Header,
    prior: Prior,
    transfer: Callable[[np.ndarray, Any], np.ndarray],
) -> None:
    """Pass a channel's symbols through `transfer` in the file's order, and store what it returns.

    The writer and the reader both use this function, so their symbol orders are identical.
    """
    categorical = _import_constriction().model.Categorical

    def transfer_weighted(symbols: np.ndarray, weights: np.ndarray, min_symbol: int) -> np.ndarray:
        if len(weights) == 1:
            return np.full_like(symbols, min_symbol)
        distribution = categorical(weights.astype(float), lazy=len(symbols) == 1, perfect=False)
        return transfer(symbols - min_symbol, distribution) + min_symbol

    depth_weights = np.ones(header.max_level_count - header.min_level_count + 1, int)
    depths = transfer_weighted(
        np.count_nonzero(codes, axis=0), depth_weights, header.min_level_count
    )
    previous = np.zeros_like(codes[:, :1])
    for frame, depth in zip(codes.T[..., None], depths, strict=True):
        for level in range(min(depth, prior.predicted_level_count)):
            frame[level] = transfer_weighted(
                frame[level], prior.predict_weights(level, frame, previous)[0], 1
            )
        previous = frame
    for level in range(prior.predicted_level_count, depths.max()):
        is_used = depths > level
        codes[level, is_used] = transfer_weighted(
            codes[level, is_used], prior.get_fixed_weights(level), 1
        )


def _get_min_payload_size(frame_count: int) -> int:
    """Return the minimum payload size, a bit per frame, which bounds the claimed length."""
    return frame_count // 32 * 4


def _import_constriction() -> Any:
    with require_extra("codec"):
        import constriction
    return constriction.stream


def _build_corruption_error(name: str) -> UnbraidError:
    return UnbraidError(f"{name} is truncated or damaged; copy or encode it again.")
