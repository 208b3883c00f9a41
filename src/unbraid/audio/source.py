"""Probing of a media file's headers, and selection of one of its audio tracks."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from ..errors import UnbraidError
from .containers import FilePart, find_parts
from .demuxer import is_video_stream, iter_packets, open_part

_OPUS_SAMPLE_RATES = (8_000, 12_000, 16_000, 24_000, 48_000)
_MAX_WARNINGS = 5


@dataclass(frozen=True)
class Track:
    """One audio stream of a file."""

    number: int
    """Counted from 1, among the audio streams."""
    codec: str | None
    channels: int
    language: str | None
    title: str | None
    is_default: bool

    def __str__(self) -> str:
        details = [self.codec, f"{self.channels} channel(s)", self.language, self.title]
        details.append("default" if self.is_default else None)
        return f"{self.number} ({', '.join(filter(None, details))})"


@dataclass(frozen=True, eq=False, kw_only=True)
class MediaSource:
    """A media file and the selected audio track in it."""

    path: Path
    name: str
    """The file's name in messages."""
    file_size: int
    format_name: str
    parts: list[FilePart]
    tracks: list[Track]
    track: Track
    sample_rate: int
    layout: str
    """FFmpeg's name for the channel layout."""
    channel_count: int
    has_16_bit_samples: bool
    """Whether the track is stored losslessly in at most 16 bits."""
    expected_sample_count: int | None
    is_seekable: bool
    """Whether timestamps identify samples exactly, also after a seek."""
    origin_s: float | None
    """The timestamp of sample 0, if other streams begin before the track or with it."""
    tags: Mapping[str, str]
    _issued_warnings: set[str] = field(default_factory=set)

    def warn(self, problem: str) -> None:
        """Warn of `problem` in this file once, however many passes read it."""
        if len(self._issued_warnings) >= _MAX_WARNINGS and problem not in self._issued_warnings:
            problem = "has further problems, which are not listed."
        if problem not in self._issued_warnings:
            self._issued_warnings.add(problem)
            warnings.warn(f"{self.name} {problem}", stacklevel=1)


def probe_source(path: Path, name: str, track_number: int | None) -> MediaSource:
    """Describe the file at `path`; `track_number` None selects its default audio track."""
    try:
        file_size = path.stat().st_size
        with path.open("rb") as file:
            parts = find_parts(file, file_size)
        with open_part(path, parts) as container:
            format_name = container.format.name
            tracks = [_describe_track(*entry) for entry in enumerate(container.streams.audio, 1)]
            track = _select_track(tracks, track_number, name)
            stream = container.streams.audio[track.number - 1]
            frame = _decode_first_frame(container, stream, name)
            sample_rate = _get_original_sample_rate(stream, frame.sample_rate)
            has_other_streams = len(tracks) > 1 or any(map(is_video_stream, container.streams))
            origin_s = (container.start_time or 0) / av.time_base if has_other_streams else None
            duration_s = _get_duration(container, stream, origin_s)
            if parts[0].data_range and stream.cctx.bit_rate:
                duration_s = 8 * len(parts[0].data_range) / stream.cctx.bit_rate
            duration_s *= file_size / parts[0].end
            codec = stream.cctx.codec
            is_exact = codec.name.startswith("pcm_") or format_name in ("flac", "ogg")
            source = MediaSource(
                path=path,
                name=name,
                file_size=file_size,
                format_name=format_name,
                parts=parts,
                tracks=tracks,
                track=track,
                sample_rate=sample_rate,
                layout=frame.layout.name,
                channel_count=frame.layout.nb_channels,
                has_16_bit_samples=codec.lossless and frame.format.bits <= 16,
                expected_sample_count=round(duration_s * sample_rate) or None,
                is_seekable=is_exact
                and stream.time_base * frame.sample_rate == 1
                and len(parts) == 1
                and not parts[0].data_range
                and not has_other_streams,
                origin_s=origin_s,
                # Ogg attaches the tags to the stream.
                tags=dict(stream.metadata if format_name == "ogg" else container.metadata),
            )
    except av.FFmpegError as error:
        raise _make_format_error(name) from error
    if len(tracks) > 1 and track_number is None:
        source.warn(
            f"has {len(tracks)} audio tracks; using track {track}. Pass `track` for another."
        )
    return source


def _describe_track(number: int, stream: av.AudioStream) -> Track:
    return Track(
        number,
        codec=stream.cctx.codec.canonical_name if stream.cctx else None,
        channels=stream.cctx.channels if stream.cctx else 0,
        language=None if stream.language == "und" else stream.language,
        title=stream.metadata.get("title") or stream.metadata.get("name"),
        is_default=bool(stream.disposition & Disposition.default),
    )


def _select_track(tracks: list[Track], track_number: int | None, name: str) -> Track:
    if not tracks:
        raise _make_no_audio_error(name)
    if track_number is None:
        return max(tracks, key=lambda track: (track.channels > 0, track.is_default))
    if track_number not in range(1, len(tracks) + 1):
        raise UnbraidError(
            f"`track={track_number!r}` is out of range: {name} has the audio track(s) "
            f"{', '.join(map(str, tracks))}; give one of these numbers."
        )
    return tracks[int(track_number) - 1]


def _decode_first_frame(
    container: InputContainer, stream: av.AudioStream, name: str
) -> av.AudioFrame:
    """Return the first decodable frame, whose parameters are more reliable than the header's."""
    if stream.cctx is None:
        raise UnbraidError(f"FFmpeg has no decoder for the audio of {name}; convert it to WAV.")
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all
    has_packets = False
    for packet in iter_packets(container, [stream]):
        has_packets = True
        with suppress(av.FFmpegError):
            for frame in stream.decode(packet):
                return frame
    for frame in stream.decode(None):
        return frame
    raise _make_format_error(name) if has_packets else _make_no_audio_error(name)


def _get_original_sample_rate(stream: av.AudioStream, decoded_sample_rate: int) -> int:
    """Return the rate that was encoded. FFmpeg decodes all Opus at 48 kHz (RFC 7845, 5.1)."""
    header = stream.cctx.extradata or b""
    if stream.cctx.codec.canonical_name != "opus" or len(header) < 16:
        return decoded_sample_rate
    input_rate = int.from_bytes(header[12:16], "little") or decoded_sample_rate
    return next((rate for rate in _OPUS_SAMPLE_RATES if rate >= input_rate), decoded_sample_rate)


def _get_duration(
    container: InputContainer, stream: av.AudioStream, origin_s: float | None
) -> float:
    """Return the declared or estimated duration in seconds, or 0 if there is none."""
    if stream.duration is None or origin_s is not None:
        return max(container.duration or 0, 0) / av.time_base
    is_ogg_opus = container.format.name == "ogg" and stream.cctx.codec.canonical_name == "opus"
    pre_skip = int.from_bytes((stream.cctx.extradata or b"")[10:12], "little") * is_ogg_opus
    return max(stream.duration - pre_skip, 0) * float(stream.time_base)


def _make_format_error(name: str) -> UnbraidError:
    return UnbraidError(
        f"{name} is damaged or not audio; give WAV, FLAC, MP3, Ogg, Opus, m4a or video."
    )


def _make_no_audio_error(name: str) -> UnbraidError:
    return UnbraidError(f"{name} has no audio samples; give a recording with at least one.")
