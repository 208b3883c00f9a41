"""Encoding one audio track into a file, beside the streams that are copied from the input."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from ..errors import UnbraidError
from ..files import PathLike, name_os_errors
from .demuxer import is_video_stream, iter_packets, open_part
from .formats import MP3, VORBIS, Encoding, OutputFormat
from .libsndfile_encoders import open_mp3_encoder, open_vorbis_encoder
from .source import MediaSource
from .tags import build_bext_tags, mask_comment_key, restore_comment_key, select_tags

_FRAME_SAMPLES = 1 << 14
_MAX_BITS_PER_SAMPLE = 4  # lossy encoders reject bit rates far above their sample rate
_VORBIS_COMMENT_MUXERS = ("flac", "opus")
_SURROUND_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")

type BlockWriter = Callable[[np.ndarray], None]
"""Takes float32 (channels, samples)."""


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """The format, tags and source of an output file."""

    path: PathLike
    """The final path, for messages."""
    output_format: OutputFormat
    encoding: Encoding
    sample_rate: int
    channel_count: int
    tags: Mapping[str, str]
    source: MediaSource | None
    """Supplies the channel layout, and the streams to copy."""


def check_encoder(temporary: Path, settings: EncoderSettings) -> None:
    """Raise now what `open_encoder` would raise later, by writing only a header to `temporary`."""
    if settings.encoding is not VORBIS:
        with ExitStack() as stack, _convert_errors(settings.path):
            _FfmpegEncoder(temporary, settings, stack)


@contextmanager
def open_encoder(temporary: Path, settings: EncoderSettings) -> Iterator[BlockWriter]:
    """Yield a function that appends a block to the file `temporary`."""
    layout = settings.sample_rate, settings.channel_count
    with ExitStack() as stack:
        stack.enter_context(name_os_errors(settings.path))
        if settings.encoding is VORBIS:
            file = stack.enter_context(temporary.open("w+b"))
            yield stack.enter_context(open_vorbis_encoder(file, *layout, settings.tags))
            return
        with _convert_errors(settings.path):
            encoder = _FfmpegEncoder(temporary, settings, stack)
        if settings.encoding is MP3:
            encoder.finish()  # writes only the ID3 tag, which libsndfile limits to Latin-1
            frames = stack.enter_context(tempfile.TemporaryFile(dir=temporary.parent))
            with open_mp3_encoder(frames, *layout) as write_block:
                yield write_block
            frames.seek(0)
            shutil.copyfileobj(frames, stack.enter_context(temporary.open("ab")))
        else:
            yield encoder.write_block
            encoder.finish()


@contextmanager
def _convert_errors(path: PathLike) -> Iterator[None]:
    """Name `path` in an I/O error, and turn FFmpeg's other errors into an `UnbraidError`."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    except av.FFmpegError as error:
        raise UnbraidError(
            f"FFmpeg cannot write {path} ({error.strerror}); use the input's suffix, .mkv or .wav."
        ) from error


class _FfmpegEncoder:
    """Encode the audio, and interleave it with the copied packets by timestamp."""

    def __init__(self, temporary: Path, settings: EncoderSettings, stack: ExitStack) -> None:
        self._path, self._settings = temporary, settings
        self._sample_count = 0
        self._copies: dict[int, Stream] = {}
        """The output stream for each copied input stream's index."""
        self._latest_dts: dict[int, int] = {}
        output_format, source, tags = settings.output_format, settings.source, settings.tags

        options = {"fflags": "+bitexact", **output_format.muxer_options}  # no random IDs or dates
        if output_format.muxer == "wav" and (bext_tags := build_bext_tags(tags)):
            options, tags = options | {"write_bext": "1"}, {**tags, **bext_tags}
        if output_format.muxer in _VORBIS_COMMENT_MUXERS:
            tags = mask_comment_key(tags)
        # FFmpeg opens the file itself: PyAV prints the errors of a Python file that fails twice.
        url = f"file:{temporary}"
        self._container = av.open(url, "w", output_format.muxer, container_options=options)
        stack.callback(self._close_after_failure)
        self._container.metadata.update(tags)

        self._packets: Iterator[av.Packet] = iter(())
        if source and (output_format.supports_video or output_format.supports_cover_art):
            self._add_source_streams(
                source, stack.enter_context(open_part(source.path, source.parts))
            )
        else:
            self._stream = self._add_audio_stream()
        self._container.start_encoding()
        self._next_packet = next(self._packets, None)

    def write_block(self, block: np.ndarray) -> None:
        sample_rate, frame_format = self._settings.sample_rate, self._settings.encoding.frame_format
        with _convert_errors(self._settings.path):
            for start in range(0, block.shape[1], _FRAME_SAMPLES):
                samples = _quantize(block[:, start : start + _FRAME_SAMPLES], frame_format)
                frame = av.AudioFrame.from_ndarray(samples, frame_format, self._stream.cctx.layout)
                frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
                frame.pts = self._sample_count
                self._sample_count += frame.samples
                self._copy_packets(self._sample_count / sample_rate)
                self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        with _convert_errors(self._settings.path):
            self._container.mux(self._stream.encode(None))
            self._copy_packets(np.inf)
            self._container.close()
            if self._settings.output_format.muxer in _VORBIS_COMMENT_MUXERS:
                restore_comment_key(self._path)

    def _close_after_failure(self) -> None:
        """Close the file after a failure, without hiding that failure behind another."""
        with suppress(OSError, av.FFmpegError):
            self._container.close()

    def _add_audio_stream(self) -> av.AudioStream:
        settings, encoding = self._settings, self._settings.encoding
        stream = self._container.add_stream(encoding.codec, settings.sample_rate)
        assert isinstance(stream, av.AudioStream)
        stream.cctx.layout = _select_layout(settings)
        stream.cctx.format = encoding.frame_format
        if encoding.channel_bit_rate:
            bit_rate = min(encoding.channel_bit_rate, _MAX_BITS_PER_SAMPLE * settings.sample_rate)
            stream.cctx.bit_rate = bit_rate * settings.channel_count
        if encoding.codec == "libopus" and settings.channel_count > 2:
            is_surround = settings.channel_count <= len(_SURROUND_LAYOUTS)
            stream.cctx.options["mapping_family"] = "1" if is_surround else "255"
        return stream

    def _add_source_streams(self, source: MediaSource, container: InputContainer) -> None:
        """Add the streams of `container` in their order, with new audio in place of the track."""
        output_format = self._settings.output_format
        track = container.streams.audio[source.track.number - 1]
        for stream in container.streams:
            is_cover_art = stream.type == "video" and not is_video_stream(stream)
            is_kept = (
                output_format.supports_cover_art if is_cover_art else output_format.supports_video
            )
            output_stream: Stream | None = None
            if stream.index == track.index:
                output_stream = self._stream = self._add_audio_stream()
            elif is_kept and stream.type in ("video", "audio", "subtitle", "attachment"):
                output_stream = self._add_copied_stream(stream, source.name)
            if output_stream is not None and is_kept:
                output_stream.metadata.update(select_tags(stream.metadata))
                output_stream.disposition = stream.disposition
        self._container.set_chapters(container.chapters())
        if self._copies:
            self._packets = self._iter_source_packets(source, container)

    def _add_copied_stream(self, stream: Stream, source_name: str) -> Stream | None:
        """Return the output stream for `stream`, or warn and return None if it cannot be stored."""
        try:
            if stream.type == "attachment" and self._settings.output_format.muxer != "matroska":
                raise ValueError("only Matroska has attachments")  # PyAV checks only codecs
            copy = self._container.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            codec = stream.cctx.codec.canonical_name if stream.cctx else stream.name
            problem = (
                f"{self._settings.path} cannot store the {codec} {stream.type} of {source_name}"
            )
            if is_video_stream(stream):
                raise UnbraidError(f"{problem}; use the input's suffix or .mkv.") from error
            warnings.warn(f"{problem}, so that stream is omitted.", stacklevel=1)
            return None
        self._copies[stream.index] = copy
        return copy

    def _iter_source_packets(
        self, source: MediaSource, container: InputContainer
    ) -> Iterator[av.Packet]:
        """Yield the packets to copy, with the origin of the decoded audio at timestamp 0."""
        with suppress(av.FFmpegError):  # the decoder has stopped at the same byte, and has warned
            for packet in iter_packets(container, list(container.streams)):
                is_audio = container.streams[packet.stream_index].type == "audio"
                if is_audio and not self._settings.output_format.supports_video:
                    return  # cover art precedes the audio
                if packet.stream_index in self._copies:
                    shift = round((source.origin_s or 0) / float(packet.time_base))
                    packet.pts = None if packet.pts is None else packet.pts - shift
                    packet.dts = None if packet.dts is None else packet.dts - shift
                    yield packet

    def _copy_packets(self, end_s: float) -> None:
        """Write the copied packets whose timestamps are before `end_s`."""
        while (packet := self._next_packet) is not None:
            if packet.dts is not None and packet.dts * float(packet.time_base) >= end_s:
                return
            if packet.dts is not None:  # muxers require increasing values
                index = packet.stream_index
                packet.dts = max(packet.dts, self._latest_dts.get(index, packet.dts - 1) + 1)
                packet.pts = None if packet.pts is None else max(packet.pts, packet.dts)
                self._latest_dts[index] = packet.dts
            packet.stream = self._copies[packet.stream_index]
            self._container.mux(packet)
            self._next_packet = next(self._packets, None)


def _select_layout(settings: EncoderSettings) -> str:
    """Return the source's channel layout if PCM or FLAC can keep it, or else the usual one."""
    source, channel_count = settings.source, settings.channel_count
    if channel_count > 2 and not settings.encoding.channel_bit_rate:
        if source and source.channel_count == channel_count:
            return source.layout
        return f"{channel_count} channels"
    if channel_count > len(_SURROUND_LAYOUTS):
        return f"{channel_count} channels"
    layout = _SURROUND_LAYOUTS[channel_count - 1]
    return "6.1(back)" if (layout, settings.encoding.codec) == ("6.1", "aac") else layout


def _quantize(block: np.ndarray, frame_format: str) -> np.ndarray:
    """Return float32 (channels, samples) as the array of an `AudioFrame` of `frame_format`."""
    if frame_format == "fltp":
        return np.ascontiguousarray(block)
    interleaved = np.ascontiguousarray(block.T).reshape(1, -1)
    if frame_format == "flt":
        return interleaved
    full_scale = 1 << (15 if frame_format == "s16" else 23)
    integers = np.rint(interleaved * full_scale).clip(-full_scale, full_scale - 1)
    return integers.astype(np.int16) if frame_format == "s16" else integers.astype(np.int32) << 8
