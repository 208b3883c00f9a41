"""Opening a media file with FFmpeg, and reading its packets on a continuous timeline."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from .containers import FilePart

_COPY_BYTES = 1 << 20
_MAX_BACKWARD_JUMP_S = 0.5
_MAX_FORWARD_JUMP_S = 10  # FFmpeg's dts_delta_threshold


@contextmanager
def open_part(path: Path, parts: Sequence[FilePart], index: int = 0) -> Iterator[InputContainer]:
    """Open the part at `index` of the file `path`, which consists of `parts`.

    FFmpeg gets the methods of a built-in file object: a path could be taken for a URL, and PyAV
    drops a KeyboardInterrupt that is raised inside a `read` method written in Python.
    """
    part = parts[index]
    # With no protocol allowed, a playlist cannot make FFmpeg open other files or hosts.
    options = {"protocol_whitelist": "none"}
    if part.is_wav:
        # Large packets decode fastest. FFmpeg searches 16-bit ones for compressed audio, slowly.
        packet_size = min(max((part.end - part.start) >> 8, 1 << 13), 1 << 18)
        options |= {"max_size": str(packet_size), "max_probe_packets": "1"}
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if len(parts) > 1:
            file = stack.enter_context(_copy_part(file, part))
        if part.data_range:
            # If it could seek, FFmpeg would parse the undeclared samples as chunks, at 1 MB/s.
            file, options["ignore_length"] = SimpleNamespace(read=file.read), "1"
        yield stack.enter_context(av.open(file, "r", options=options))


@contextmanager
def _copy_part(file: BinaryIO, part: FilePart) -> Iterator[BinaryIO]:
    with tempfile.TemporaryDirectory(prefix="unbraid-") as directory:
        path = Path(directory, "part")
        file.seek(part.start)
        with path.open("w+b") as copy:
            for offset in range(part.start, part.end, _COPY_BYTES):
                copy.write(file.read(min(_COPY_BYTES, part.end - offset)))
            copy.seek(0)
            yield copy


def is_video_stream(stream: Stream) -> bool:
    """Return whether `stream` is video, as opposed to audio or cover art."""
    return stream.type == "video" and not stream.disposition & Disposition.attached_pic


def has_discontinuities(container: InputContainer) -> bool:
    """Return whether the format of `container` allows timestamps to jump, as MPEG-TS does."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def iter_packets(container: InputContainer, streams: Sequence[Stream]) -> Iterator[av.Packet]:
    """Yield the non-empty packets of `streams`, with timestamp discontinuities removed.

    After its nth discontinuity each stream gets the same nth offset, so the streams stay in sync.
    """
    offsets_s = [0.0]
    offset_indices: dict[int, int] = defaultdict(int)
    latest_times_s: dict[int, float] = {}
    end_s = 0.0
    may_jump = has_discontinuities(container) and container.format.name != "ogg"
    for packet in container.demux(list(streams)):
        if not packet.size:
            continue
        stream = container.streams[packet.stream_index]
        if may_jump and packet.dts is not None and stream.type in ("audio", "video"):
            tick_s, index = float(stream.time_base), stream.index
            time_s = packet.dts * tick_s
            earliest_s = latest_times_s.get(index, 0) - _MAX_BACKWARD_JUMP_S
            shifted_s = time_s + offsets_s[offset_indices[index]]
            if index in latest_times_s and not earliest_s < shifted_s < end_s + _MAX_FORWARD_JUMP_S:
                offset_indices[index] += 1
                if offset_indices[index] == len(offsets_s):
                    offsets_s.append(end_s - time_s)
            shift = round(offsets_s[offset_indices[index]] / tick_s)
            packet.dts += shift
            packet.pts = None if packet.pts is None else packet.pts + shift
            latest_times_s[index] = packet.dts * tick_s
            end_s = max(end_s, (packet.dts + (packet.duration or 0)) * tick_s)
        yield packet
