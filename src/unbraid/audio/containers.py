"""The byte structure of RIFF and Ogg files, where FFmpeg's demuxers lose audio silently.

FFmpeg trusts a WAV header's data size, decodes only the first of several concatenated streams, and
reports no truncation of either format. Decoding is left to FFmpeg.
"""

import itertools
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

_OPEN_ENDED_SIZE = 0x7FFF0000  # programs that write WAV to a pipe declare at least this size
_SIZE_MODULUS = 1 << 32
_TRAILER_PREFIXES = (b"RIFF", b"RF64", b"LIST", b"ID3", b"TAG", b"APETAGEX")
_MAX_PADDING_BYTES = 4096
_MAX_HEADER_CHUNKS = 1024
_OGG_PAGE_HEADER = struct.Struct("<4sxB20xB")  # capture pattern, flags, segment count
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 2, 4
_OGG_CHECKSUM_OFFSET = 22
_SEARCH_BYTES = 1 << 16
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass(frozen=True)
class FilePart:
    """A byte range that is a media file of its own."""

    start: int
    end: int
    is_truncated: bool = False
    is_wav: bool = False
    data_range: range | None = None
    """The offsets of the samples from `start`, if the WAV header understates their size."""


def find_parts(file: BinaryIO, file_size: int) -> list[FilePart]:
    """Return the concatenated parts of `file`. A file of any other format is one part."""
    header = _read_at(file, 0, 12)
    if header.startswith(b"OggS"):
        return list(_iter_ogg_parts(file, file_size))
    if header.endswith(b"WAVE"):
        parts = [_find_wav_part(file, 0, file_size)]
        while parts[-1].end < file_size:
            parts.append(_find_wav_part(file, parts[-1].end, file_size))
        return parts
    is_avi = header.endswith(b"AVI ")
    return [
        FilePart(0, file_size, is_avi and _is_truncated(_read_chunk(file, 0)[1], file_size - 8))
    ]


def replace_in_header(file: BinaryIO, old: bytes, new: bytes) -> None:
    """Overwrite `old`, if it is near the start of `file`, with `new`, which is equally long.

    In an Ogg file, the page's checksum is updated too.
    """
    header = _read_at(file, 0, _SEARCH_BYTES)
    if (offset := header.find(old)) < 0:
        return
    file.seek(offset)
    file.write(new)
    if header.startswith(b"OggS"):
        file_size = file.seek(0, os.SEEK_END)
        page_starts = (start for start, _ in _iter_ogg_pages(file, file_size))
        page_offsets = itertools.chain(page_starts, [file_size])
        start, end = next(pair for pair in itertools.pairwise(page_offsets) if pair[1] > offset)
        page = bytearray(_read_at(file, start, end - start))
        page[_OGG_CHECKSUM_OFFSET : _OGG_CHECKSUM_OFFSET + 4] = bytes(4)
        # Ogg's CRC is zlib's with the bit order reversed, and without the two inversions.
        checksum = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        file.seek(start + _OGG_CHECKSUM_OFFSET)
        file.write(checksum.to_bytes(4, "big").translate(_REVERSED_BITS))


def _find_wav_part(file: BinaryIO, start: int, file_size: int) -> FilePart:
    """Return the WAV file at the offset `start`, which ends where the next one begins."""
    form = _read_chunk(file, start)[0]
    chunks = {
        name: (offset, size) for name, offset, size in _iter_chunks(file, start + 12, b"data")
    }
    if form not in (b"RIFF", b"RF64") or b"data" not in chunks:
        return FilePart(start, file_size)
    data_start, data_size = chunks[b"data"][0] + 8, chunks[b"data"][1]
    if b"ds64" in chunks:
        data_size = int.from_bytes(_read_at(file, chunks[b"ds64"][0] + 16, 8), "little")
    if data_start + data_size > file_size:
        return FilePart(
            start, file_size, _is_truncated(data_size, file_size - data_start), is_wav=True
        )

    # A 32-bit size wraps around every 4 GiB. A recorder that crashed leaves a stale one.
    data_end = next(
        (
            end
            for end in range(data_start + data_size, file_size + 1, _SIZE_MODULUS)
            if any(_is_trailer(file, end + pad, file_size) for pad in {0, data_size % 2})
        ),
        file_size,
    )
    trailers = _iter_chunks(file, data_end + data_size % 2, b"RIFF")
    end = next((offset for name, offset, _ in trailers if name in (b"RIFF", b"RF64")), file_size)
    is_stale = data_end != data_start + data_size
    data_range = range(data_start - start, data_end - start)
    return FilePart(start, end, is_wav=True, data_range=data_range if is_stale else None)


def _is_truncated(declared_size: int, actual_size: int) -> bool:
    return declared_size > actual_size and not _OPEN_ENDED_SIZE <= declared_size < _SIZE_MODULUS


def _is_trailer(file: BinaryIO, offset: int, file_size: int) -> bool:
    """Return whether the bytes from `offset` on are chunks, tags or padding, and not samples."""
    content = _read_at(file, offset, _MAX_PADDING_BYTES)
    if content.startswith(_TRAILER_PREFIXES):
        return True
    if len(content) < _MAX_PADDING_BYTES and not any(content):
        return True
    name, size = _read_chunk(file, offset)
    return all(32 <= byte < 127 for byte in name) and offset + 8 + size <= file_size


def _iter_chunks(file: BinaryIO, offset: int, last_name: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, offset and size of each RIFF chunk from `offset` up to `last_name`."""
    for _ in range(_MAX_HEADER_CHUNKS):
        name, size = _read_chunk(file, offset)
        yield name, offset, size
        if name in (last_name, b""):
            return
        offset += 8 + size + size % 2


def _read_chunk(file: BinaryIO, offset: int) -> tuple[bytes, int]:
    header = _read_at(file, offset, 8)
    return header[:4], int.from_bytes(header[4:], "little")


def _iter_ogg_parts(file: BinaryIO, file_size: int) -> Iterator[FilePart]:
    """Yield the links of a chain (RFC 3533, section 4), each of which begins with first pages."""
    start, previous_flags = 0, _OGG_FIRST_PAGE
    for offset, flags in _iter_ogg_pages(file, file_size):
        if flags & _OGG_FIRST_PAGE and not previous_flags & _OGG_FIRST_PAGE:
            yield FilePart(start, offset, not previous_flags & _OGG_LAST_PAGE)
            start = offset
        previous_flags = flags
    yield FilePart(start, file_size, not previous_flags & _OGG_LAST_PAGE)


def _iter_ogg_pages(file: BinaryIO, file_size: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and flags of each page. An incomplete page has no flags."""
    offset = _find_ogg_page(file, 0)
    while offset is not None and offset + _OGG_PAGE_HEADER.size <= file_size:
        header = _read_at(file, offset, _OGG_PAGE_HEADER.size + 255).ljust(_OGG_PAGE_HEADER.size)
        _, flags, segment_count = _OGG_PAGE_HEADER.unpack_from(header)
        segment_sizes = header[_OGG_PAGE_HEADER.size :][:segment_count]
        end = offset + _OGG_PAGE_HEADER.size + segment_count + sum(segment_sizes)
        yield offset, flags if end <= file_size else 0
        # After a damaged or cut page, the next one may begin inside its declared extent.
        offset = end if _read_at(file, end, 4) == b"OggS" else _find_ogg_page(file, offset + 1)


def _find_ogg_page(file: BinaryIO, start: int) -> int | None:
    for offset in itertools.count(start, _SEARCH_BYTES):
        content = _read_at(file, offset, _SEARCH_BYTES + 4)
        if (index := content.find(b"OggS\0")) >= 0:
            return offset + index
        if len(content) <= _SEARCH_BYTES:
            break
    return None


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
