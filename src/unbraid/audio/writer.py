"""Atomic writing of audio and video files, in the format that their suffixes select."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UnbraidError
from ..files import PathLike, atomic_writes, check_outputs, name_os_errors
from .blocks import BLOCK_SAMPLES
from .formats import SampleFormat, check_format
from .recording import Recording
from .resampler import resample_blocks
from .tags import select_tags

if TYPE_CHECKING:
    from .encoder import BlockWriter, EncoderSettings


def write(
    path: PathLike,
    audio: ArrayLike,
    rate: int,
    *,
    sample_format: SampleFormat | None = None,
    like: Recording | None = None,
    force: bool = False,
) -> None:
    """Write `audio`, (samples,) or (channels, samples). `write_stems` describes the options."""
    recording = Recording.from_array(audio, rate)
    write_blocks(
        path,
        recording.blocks(),
        recording.rate,
        recording.channels,
        sample_format=sample_format,
        like=like,
        force=force,
    )


def write_blocks(
    path: PathLike,
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    channel_count: int,
    *,
    sample_format: SampleFormat | None = None,
    like: Recording | None = None,
    comment: str = "",
    force: bool = False,
) -> None:
    """Write `blocks` of (channels, samples). `write_stems` describes the options."""
    write_stems(
        [path],
        (block[None] for block in blocks),
        sample_rate,
        channel_count,
        sample_format=sample_format,
        like=like,
        comment=comment,
        force=force,
    )


def write_stems(
    paths: Sequence[PathLike],
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    channel_count: int,
    *,
    sample_format: SampleFormat | None = None,
    like: Recording | None = None,
    comment: str = "",
    force: bool = False,
) -> None:
    """Write `blocks` of (stems, channels, samples), one file per stem: all of them or none.

    Float samples keep any level. Any other file that would clip is attenuated as a whole, and one
    whose format lacks `sample_rate` is resampled, each with a warning.

    Parameters
    ----------
    sample_format : "int16", "int24" or "float32", optional
        For lossless formats. WAV defaults to float32. FLAC defaults to int16 if the samples or
        `like` have 16 bits, and to int24 otherwise.
    like : Recording, optional
        The file that the audio was made from. Its tags are kept, and a video output gets a copy
        of its other streams.
    comment : str
        A tag for each file.
    """
    source = like.source if like else None
    check_outputs(paths, [source.path] if source else [], force)
    settings = [
        _build_settings(path, sample_rate, channel_count, sample_format, like, comment)
        for path in paths
    ]
    with atomic_writes(paths, force=force) as temporaries, ExitStack() as stack:
        writers = [
            stack.enter_context(_open_writer(temporary, entry, sample_rate, sample_format))
            for temporary, entry in zip(temporaries, settings, strict=True)
        ]
        for block in blocks:
            for write_block, stem in zip(writers, block, strict=True):
                write_block(stem.astype(np.float32, copy=False))


def _build_settings(
    path: PathLike,
    sample_rate: int,
    channel_count: int,
    sample_format: SampleFormat | None,
    like: Recording | None,
    comment: str,
) -> EncoderSettings:
    from .encoder import EncoderSettings

    output_format = check_format(path, sample_format)
    encoding = output_format.default_encoding
    if sample_format:
        encoding = output_format.lossless_encodings[sample_format]
    if channel_count > encoding.max_channel_count:
        raise UnbraidError(
            f"{path} can store at most {encoding.max_channel_count} channels, but the audio has "
            f"{channel_count}; write a .wav file."
        )
    output_rate = encoding.select_sample_rate(sample_rate)
    if output_rate != sample_rate:
        warnings.warn(
            f"{path} is resampled from {sample_rate} to {output_rate} Hz to suit its format.",
            stacklevel=1,
        )
    source = like.source if like else None
    tags = select_tags(source.tags, output_rate / source.sample_rate) if source else {}
    return EncoderSettings(
        path=path,
        output_format=output_format,
        encoding=encoding,
        sample_rate=output_rate,
        channel_count=channel_count,
        tags=tags | ({"comment": comment} if comment else {}),
        source=source,
    )


@contextmanager
def _open_writer(
    temporary: Path, settings: EncoderSettings, input_rate: int, sample_format: SampleFormat | None
) -> Iterator[BlockWriter]:
    """Yield a function that takes each block. Unless samples stay float, they are spooled to disk.

    The gain and the bit depth depend on all the samples, so encoding must wait for the last.
    """
    from .encoder import check_encoder, open_encoder

    if settings.encoding.codec == "pcm_f32le":
        with open_encoder(temporary, settings) as write_block:
            yield write_block
        return
    check_encoder(temporary, settings)

    may_use_16_bits = sample_format is None and settings.encoding.codec == "flac"
    peak, is_16_bit_exact = 1.0, may_use_16_bits
    with tempfile.TemporaryFile(dir=temporary.parent, buffering=0) as spool:

        def spool_block(block: np.ndarray) -> None:
            nonlocal peak, is_16_bit_exact
            peak = max(peak, float(np.abs(block).max(initial=0)))
            is_16_bit_exact = is_16_bit_exact and _is_16_bit_exact(block)
            content = memoryview(block.T.tobytes())
            with name_os_errors(settings.path):
                while content:
                    content = content[spool.write(content) :]

        def iter_spooled_blocks() -> Iterator[np.ndarray]:
            spool.seek(0)
            while content := spool.read(BLOCK_SAMPLES * settings.channel_count * 4):
                yield (
                    np.frombuffer(content, np.float32).reshape(-1, settings.channel_count).T / peak
                )

        yield spool_block
        if peak > 1:
            warnings.warn(
                f"{os.fspath(settings.path)} was attenuated by {20 * np.log10(peak):.2f} dB to "
                "prevent clipping; a float32 .wav file keeps any level.",
                stacklevel=1,
            )
        has_16_bit_source = settings.source and settings.source.has_16_bit_samples
        if may_use_16_bits and (has_16_bit_source or is_16_bit_exact):
            settings = replace(
                settings, encoding=settings.output_format.lossless_encodings["int16"]
            )
        with open_encoder(temporary, settings) as write_block:
            for block in resample_blocks(iter_spooled_blocks(), input_rate, settings.sample_rate):
                write_block(block)


def _is_16_bit_exact(block: np.ndarray) -> bool:
    scaled = block * 32768
    return np.array_equal(scaled, np.rint(scaled).clip(-32768, 32767))
