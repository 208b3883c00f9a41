"""A recording from a file or an array, as a validated stream of blocks."""

import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from .. import progress
from ..errors import UnbraidError
from ..files import PathLike
from .blocks import BLOCK_SAMPLES, iter_chunks, join

if TYPE_CHECKING:
    from .source import MediaSource

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_TIME_S = 1e7  # upper bound for a time in a table or a label
MAX_AMPLITUDE = 1e12  # far above unscaled 32-bit PCM; spectra of more overflow float32 when squared


@dataclass(frozen=True)
class Recording:
    """Audio that can be read any number of times, in blocks of bounded size."""

    name: str
    rate: int
    channels: int
    expected_sample_count: int | None
    """For progress and planning only: a compressed file's header may be wrong."""
    decode: Callable[[], Iterator[np.ndarray]]
    decode_from: Callable[[int], Iterator[np.ndarray]] | None = None
    """Starts at a given sample index, for formats that can seek exactly."""
    source: MediaSource | None = None
    """The file's tracks and tags, if this recording is a whole track of a file."""

    def __post_init__(self) -> None:
        validate_sample_rate(self.rate, self.name)
        validate_channel_count(self.channels, self.name)

    @classmethod
    def open(cls, path: PathLike, *, track: int | None = None) -> Recording:
        """Open an audio or video file, a pipe, or standard input ("-").

        `track` selects an audio track, counted from 1; None selects the file's default track.
        """
        if os.fspath(path) == "-":
            return cls._from_pipe(sys.stdin.buffer, "standard input", track)
        path = Path(path)
        try:
            mode = path.stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            raise UnbraidError(f"{path} does not exist; give the path of a recording.") from None
        if stat.S_ISFIFO(mode):
            with path.open("rb") as pipe:
                return cls._from_pipe(pipe, str(path), track)
        if not stat.S_ISREG(mode):
            raise UnbraidError(f"{path} is not a file; give the path of a recording.")
        return cls._from_file(path.absolute(), str(path), track)

    @classmethod
    def _from_pipe(cls, pipe: BinaryIO, name: str, track: int | None) -> Recording:
        with ExitStack() as stack:
            copy = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="unbraid-")), "input"
            )
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            recording = cls._from_file(copy, name, track)
            weakref.finalize(recording.source, stack.pop_all().close)
        return recording

    @classmethod
    def _from_file(cls, path: Path, name: str, track: int | None) -> Recording:
        from .decoder import decode_blocks  # FFmpeg takes 50 ms to load, and arrays do not need it
        from .source import probe_source

        source = probe_source(path, name, track)
        decode = partial(decode_blocks, source)
        return cls(
            name,
            source.sample_rate,
            source.channel_count,
            source.expected_sample_count,
            decode,
            decode if source.is_seekable else None,
            source,
        )

    @classmethod
    def from_array(cls, audio: ArrayLike, sample_rate: float, name: str = "The audio") -> Recording:
        """Wrap (samples,) or (channels, samples); int16 and int32 are scaled to ±1."""
        samples = to_channels_first(audio, name)
        sample_count = samples.shape[1]
        if sample_count == 0:
            raise UnbraidError(f"{name} is empty; give at least one sample.")

        def decode() -> Iterator[np.ndarray]:
            for start in range(0, sample_count, BLOCK_SAMPLES):
                yield samples[:, start : start + BLOCK_SAMPLES]

        return cls(
            name, validate_sample_rate(sample_rate, name), len(samples), sample_count, decode
        )

    def blocks(self, label: str | None = None) -> Iterator[np.ndarray]:
        """Yield finite float32 (channels, samples) blocks; `label` names a progress bar."""
        blocks: Iterator[np.ndarray] = (to_float32(block, self.name) for block in self.decode())
        if label:
            blocks = progress.track(
                blocks, label, self.expected_sample_count, lambda block: block.shape[1]
            )
        is_empty = True
        for block in blocks:
            is_empty = False
            yield block
        if is_empty:
            raise UnbraidError(
                f"{self.name} has no samples; give a time range within the recording."
            )

    def read(self) -> np.ndarray:
        """Return the whole recording as (channels, samples)."""
        return join(self.blocks())

    def select_channels(self, indices: Sequence[int]) -> Recording:
        """Return a recording of the channels at `indices`."""
        if not all(0 <= index < self.channels for index in indices):
            raise UnbraidError(
                f"{self.name} has {self.channels} channel(s), but the indices are {list(indices)}; "
                "channels are numbered from 0."
            )

        def decode() -> Iterator[np.ndarray]:
            return (block[list(indices)] for block in self.decode())

        return Recording(self.name, self.rate, len(indices), self.expected_sample_count, decode)

    def select_spans(self, spans_s: Sequence[tuple[float, float]], name: str) -> Recording:
        """Return the concatenation of the sorted, disjoint (start, end) pairs in `spans_s`."""
        spans = np.round(np.reshape(spans_s, (-1, 2)) * self.rate).astype(np.int64)

        def decode() -> Iterator[np.ndarray]:
            position = int(spans[0, 0]) if self.decode_from and len(spans) else 0
            for block in self.decode_from(position) if self.decode_from else self.decode():
                offsets = (spans - position).clip(0, block.shape[1])
                is_nonempty = offsets[:, 1] > offsets[:, 0]
                yield from (block[:, start:end] for start, end in offsets[is_nonempty])
                position += block.shape[1]
                if position >= spans.max(initial=0):
                    return

        sample_count = int(np.diff(spans.clip(max=self.expected_sample_count)).sum())
        return Recording(
            name,
            self.rate,
            self.channels,
            sample_count,
            lambda: iter_chunks(decode(), BLOCK_SAMPLES),
        )


def read(path: PathLike, *, track: int | None = None) -> tuple[np.ndarray, int]:
    """Return a file's float32 audio, (samples,) if mono or (channels, samples), and its rate."""
    recording = Recording.open(path, track=track)
    audio = recording.read()
    return audio[0] if len(audio) == 1 else audio, recording.rate


def validate_sample_rate(sample_rate: float, name: str = "The audio") -> int:
    """Return `sample_rate` as an int, or raise if it is outside the supported range."""
    if not (
        isinstance(sample_rate, Real)
        and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
        and sample_rate == int(sample_rate)
    ):
        raise UnbraidError(
            f"{name} has the sample rate {sample_rate}; give a whole number of Hz "
            f"from {MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,}."
        )
    return int(sample_rate)


def validate_channel_count(channel_count: int, name: str = "The audio") -> int:
    if channel_count not in range(1, MAX_CHANNELS + 1):
        raise UnbraidError(f"{name} has {channel_count} channels; give 1 to {MAX_CHANNELS}.")
    return channel_count


def to_array(audio: ArrayLike, name: str = "The audio") -> np.ndarray:
    """Return `audio` as a NumPy array. It may be a PyTorch tensor on any device."""
    torch = sys.modules.get("torch")
    if torch and isinstance(audio, torch.Tensor):
        return (audio.float() if audio.is_floating_point() and audio.itemsize < 4 else audio).numpy(
            force=True
        )
    if isinstance(audio, list | tuple) and audio and not np.isscalar(audio[0]):
        audio = [to_array(channel, name) for channel in audio]
    try:
        return np.asarray(audio)
    except (TypeError, ValueError) as error:
        raise UnbraidError(
            f"{name} is not a rectangular array; give (samples,) or (channels, samples), "
            "and the sample rate separately."
        ) from error


def to_channels_first(audio: ArrayLike, name: str = "The audio") -> np.ndarray:
    """Return `audio`, which is (samples,) or (channels, samples), as (channels, samples)."""
    samples = to_array(audio, name)
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise UnbraidError(f"{name} has type {samples.dtype}; give floats, int16 or int32.")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and len(samples) == 0):
        raise UnbraidError(
            f"{name} has shape {samples.shape}; give (samples,) or (channels, samples)."
        )
    if samples.ndim == 2 and len(samples) > MAX_CHANNELS:
        raise UnbraidError(
            f"{name} has shape {samples.shape}, but (channels, samples) is expected, with at most "
            f"{MAX_CHANNELS} channels; transpose it with .T."
        )
    return np.atleast_2d(samples)


def to_float32(block: np.ndarray, name: str = "The audio") -> np.ndarray:
    """Return `block` as contiguous float32, or raise if a sample is not finite or too large."""
    if block.dtype.kind == "i":
        block = block / -float(np.iinfo(block.dtype).min)
    peak = float(np.abs(block).max(initial=0))
    if not np.isfinite(peak):
        raise UnbraidError(f"{name} has NaN or infinite samples; replace them or export it again.")
    if peak > MAX_AMPLITUDE:
        raise UnbraidError(f"{name} has samples as large as {peak:.1g}; scale it to about ±1.")
    return np.ascontiguousarray(block, np.float32)
