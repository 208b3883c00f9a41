"""The output formats, by file name suffix, and what each of them can store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..errors import UnbraidError
from ..files import PathLike

SampleFormat = Literal["int16", "int24", "float32"]


@dataclass(frozen=True)
class Encoding:
    """An audio encoder and its limits."""

    codec: str
    """FFmpeg's name of the encoder."""
    frame_format: str = "fltp"
    """FFmpeg's name of the sample format that the encoder takes."""
    sample_rates: Sequence[int] = range(1, 1 << 20)
    """In ascending order."""
    max_channel_count: int = 64
    channel_bit_rate: int | None = None
    """Bits per second for each channel of a lossy encoder."""

    def select_sample_rate(self, sample_rate: int) -> int:
        """Return the lowest supported rate that is at least `sample_rate`, or else the highest."""
        if sample_rate in self.sample_rates:
            return sample_rate
        if sample_rate > self.sample_rates[-1]:
            return self.sample_rates[-1]
        return next(rate for rate in self.sample_rates if rate > sample_rate)


@dataclass(frozen=True)
class OutputFormat:
    """A container and the encodings that it is written with."""

    muxer: str
    """FFmpeg's name of the container."""
    default_encoding: Encoding
    lossless_encodings: Mapping[SampleFormat, Encoding] = field(default_factory=dict)
    supports_video: bool = False
    supports_cover_art: bool = False
    muxer_options: Mapping[str, str] = field(default_factory=dict)


_MPEG_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_AAC = Encoding("aac", "fltp", (*_MPEG_RATES, 64_000, 88_200, 96_000), 8, 96_000)
_MP2 = Encoding("mp2", "s16", (32_000, 44_100, 48_000), 2, 128_000)
_OPUS = Encoding("libopus", "flt", (8_000, 12_000, 16_000, 24_000, 48_000), 64, 64_000)
_WMA = Encoding("wmav2", "fltp", _MPEG_RATES[3:], 2, 96_000)
VORBIS = Encoding("libvorbis", "flt", range(8_000, 192_001))
MP3 = Encoding("libmp3lame", "fltp", _MPEG_RATES, 2)

_PCM: Mapping[SampleFormat, Encoding] = {
    "int16": Encoding("pcm_s16le", "s16"),
    "int24": Encoding("pcm_s24le", "s32"),
    "float32": Encoding("pcm_f32le", "flt"),
}
_FLAC: Mapping[SampleFormat, Encoding] = {
    "int16": Encoding("flac", "s16", max_channel_count=8),
    "int24": Encoding("flac", "s32", max_channel_count=8),
}
_MP4 = OutputFormat("mp4", _AAC, supports_video=True, supports_cover_art=True)
_MATROSKA = OutputFormat("matroska", _FLAC["int24"], {**_PCM, **_FLAC}, supports_video=True)
_MPEG_TS = OutputFormat("mpegts", _AAC, supports_video=True)

OUTPUT_FORMATS = {
    ".wav": OutputFormat("wav", _PCM["float32"], _PCM, muxer_options={"rf64": "auto"}),
    ".flac": OutputFormat("flac", _FLAC["int24"], _FLAC, supports_cover_art=True),
    ".mp3": OutputFormat("mp3", MP3, supports_cover_art=True, muxer_options={"write_xing": "0"}),
    ".m4a": OutputFormat("mp4", _AAC, supports_cover_art=True, muxer_options={"brand": "M4A "}),
    ".ogg": OutputFormat("ogg", VORBIS),
    ".opus": OutputFormat("opus", _OPUS),
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": OutputFormat("mov", _AAC, _PCM, supports_video=True),
    ".mkv": _MATROSKA,
    ".webm": OutputFormat("webm", _OPUS, supports_video=True),
    ".avi": OutputFormat("avi", _PCM["int16"], _PCM, supports_video=True),
    ".ts": _MPEG_TS,
    ".mts": _MPEG_TS,
    ".m2ts": _MPEG_TS,
    ".mpg": OutputFormat("mpeg", _MP2, supports_video=True),
    ".wmv": OutputFormat("asf", _WMA, supports_video=True),
    ".flv": OutputFormat("flv", _AAC, supports_video=True),
}


def check_format(path: PathLike, sample_format: SampleFormat | None = None) -> OutputFormat:
    """Return the format that the suffix of `path` selects, if it can store `sample_format`."""
    output_format = OUTPUT_FORMATS.get(Path(path).suffix.lower())
    if output_format is None:
        raise UnbraidError(
            f"{path} has no known audio suffix; end its name in one of {', '.join(OUTPUT_FORMATS)}."
        )
    if sample_format is not None and sample_format not in output_format.lossless_encodings:
        choices = " or ".join(output_format.lossless_encodings)
        remedy = f"give {choices}" if choices else "omit it, or write .wav or .flac"
        raise UnbraidError(f"{path} cannot store sample_format={sample_format!r}; {remedy}.")
    return output_format
