"""Audio in pipes: a `LiveFilter` between two of them, or a WAV stream into one."""

import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import soundfile

from ..errors import UnbraidError
from .blocks import BLOCK_SAMPLES
from .live import LiveFilter
from .recording import to_float32, validate_channel_count, validate_sample_rate

_OPEN_ENDED = 0xFFFFFFFF
_IEEE_FLOAT = 3


class RawFormat(NamedTuple):
    sample_rate: int
    channel_count: int
    sample_type: Literal["int16", "float32"]


def filter_pipe(
    source: BinaryIO,
    sink: BinaryIO,
    make_filter: Callable[[int, int], LiveFilter],
    raw: RawFormat | None,
) -> None:
    """Filter `source` into `sink`, compensating for the filter's latency.

    WAV input gives float WAV output, and `raw` input gives the same raw format. `make_filter`
    receives the sample rate and the channel count.
    """
    with _open_input(source, raw) as sound:
        live_filter = make_filter(
            validate_sample_rate(sound.samplerate, "The input"), sound.channels
        )

        # A file has no latency constraint, and long blocks are several times faster.
        # `seekable` cannot tell: on Windows it is also true of pipes.
        step = BLOCK_SAMPLES if stat.S_ISREG(os.fstat(source.fileno()).st_mode) else live_filter.hop

        def iter_outputs() -> Iterator[np.ndarray]:
            while len(block := sound.read(step, "float32", always_2d=True)):
                yield live_filter.push(to_float32(block.T, "The input"))
            yield live_filter.flush()

        delay_to_trim = live_filter.latency_samples
        for index, output in enumerate(iter_outputs()):
            audio = output.reshape(-1, output.shape[-1])
            if index == 0 and not raw:
                sink.write(_build_wav_header(sound.samplerate, len(audio)))
            samples = audio[:, delay_to_trim:].T.astype("<f4")
            delay_to_trim = max(delay_to_trim - output.shape[-1], 0)
            if raw and raw.sample_type == "int16":
                samples = np.round(samples * 32768).clip(-32768, 32767).astype("<i2")
            sink.write(samples.tobytes())
            sink.flush()


def write_wav_stream(
    sink: BinaryIO, blocks: Iterable[np.ndarray], sample_rate: int, comment: str = ""
) -> None:
    """Write mono `blocks` of (samples,) to `sink` as float WAV, flushing after each."""
    for index, block in enumerate(blocks):
        if index == 0:
            sink.write(_build_wav_header(sample_rate, 1, comment))
        sink.write(block.astype("<f4").tobytes())
        sink.flush()


def _open_input(source: BinaryIO, raw: RawFormat | None) -> soundfile.SoundFile:
    if raw:
        subtype = "PCM_16" if raw.sample_type == "int16" else "FLOAT"
        sample_rate = validate_sample_rate(raw.sample_rate, "The input")
        layout = (
            sample_rate,
            validate_channel_count(raw.channel_count, "The input"),
            subtype,
            "LITTLE",
            "RAW",
        )
    try:
        sound = soundfile.SoundFile(source.fileno(), "r", *layout if raw else (), closefd=False)
    except soundfile.LibsndfileError as error:
        raise UnbraidError("The input is not WAV; for raw samples, pass `sample_rate`.") from error
    if not raw and not sound.frames:
        raise UnbraidError(
            "The input's WAV header declares no samples; pass `sample_rate` for raw input."
        )
    return sound


def _build_wav_header(sample_rate: int, channel_count: int, comment: str = "") -> bytes:
    """Return an open-ended float WAV header, which libsndfile cannot write to a pipe."""
    layout = struct.pack(
        "<HHIIHH",
        _IEEE_FLOAT,
        channel_count,
        sample_rate,
        4 * channel_count * sample_rate,
        4 * channel_count,
        32,
    )
    size = struct.pack("<I", _OPEN_ENDED)
    chunks = _build_chunk(b"fmt ", layout)
    if comment:
        chunks += _build_chunk(b"LIST", b"INFO" + _build_chunk(b"ICMT", comment.encode() + b"\0"))
    return b"RIFF" + size + b"WAVE" + chunks + b"data" + size


def _build_chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content + b"\0" * (len(content) % 2)
