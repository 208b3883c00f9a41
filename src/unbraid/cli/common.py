"""Options and output functions that the commands share."""

import re
import signal
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Annotated, Literal

import typer

from ..errors import UnbraidError

PARAMETER_PATTERN = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
# Only the parameters whose option has a different name.
_OPTIONS_BY_PARAMETER = {
    "delays_ms": "--delay",
    "max_attenuation_db": "--max-attenuation",
    "max_duration_s": "--max-duration",
    "min_duration_s": "--min-duration",
    "min_sdr_db": "--min-sdr",
    "min_snr_db": "--min-snr",
    "parent": "--from",
    "sample_rate": "--rate",
    "text": "--prompt-text",
    "voices": "--voice",
}

Force = Annotated[bool, typer.Option("--force", "-f", help="Replace outputs that exist.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
OutputFile = Annotated[Path, typer.Option("--output", "-o", help="File to write.")]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="Output directory.")]
Voices = Annotated[
    list[Path] | None,
    typer.Option(
        help="A .voice file, or a recording or directory of one speaker. Repeat for each."
    ),
]
Tuned = Annotated[Path | None, typer.Option(help="Voices that `tune` has saved.")]
Rest = Annotated[bool, typer.Option("--rest", help="Also write the sound that matches no voice.")]
Sources = Annotated[int | None, typer.Option(help="The number of speakers, if you know it.")]
Segmentation = Annotated[
    Path | None,
    typer.Option(help="A directory with the segmentation model, to avoid downloading it."),
]
Input = Annotated[Path, typer.Argument(help="Audio or video file, or - for standard input.")]
Spacing = Annotated[float | None, typer.Option(help="Stereo: metres between the microphones.")]
Noise = Annotated[Path | None, typer.Option(help="A recording of the background alone, if any.")]
MaxAttenuation = Annotated[
    float | None, typer.Option(help="Attenuate the background by at most this many dB.")
]
Sharpness = Annotated[
    float, typer.Option(help="1 to 8. Higher leaves less of the other speakers, but distorts more.")
]
Track = Annotated[
    int | None, typer.Option(help="The audio track to read, from 1; `unbraid info` lists them.")
]
SampleFormat = Annotated[
    Literal["int16", "int24", "float32"] | None,
    typer.Option(
        help="For lossless outputs; by default float32 for WAV, and the input's for FLAC."
    ),
]
Transcribe = Annotated[
    bool, typer.Option("--transcribe", help="Also write who says what, as WebVTT and JSON.")
]
Whisper = Annotated[
    str | None,
    typer.Option(help="A Whisper model's hub name or directory; by default openai/whisper-small."),
]
Language = Annotated[
    str | None, typer.Option(help="The speech's language, such as en; by default it is detected.")
]
Root = Annotated[
    Path | None,
    typer.Option(help="Base directory of a list's relative paths; by default the list's."),
]


def check_suffix(output: Path, suffix: str) -> None:
    """Reject `output` unless it ends in `suffix`, by which other commands recognise its format."""
    if output.suffix.lower() != suffix:
        raise UnbraidError(f"The output {output} must have the suffix {suffix}.")


def set_termination_handler(
    handler: Callable[[int, FrameType | None], object] | signal.Handlers,
) -> None:
    """Install `handler` for each termination signal that this system has and does not ignore."""
    for number in signal.Signals:
        is_termination = number.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
        if is_termination and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def print_to_stderr(message: str) -> None:
    """Print a diagnostic `message`. Standard output is reserved for results."""
    typer.echo(message, err=True)


def translate_parameters(message: object) -> str:
    """Return a library `message` with each parameter in backticks replaced by its option."""

    def format_option(match: re.Match[str]) -> str:
        name, value = match.groups()
        option = _OPTIONS_BY_PARAMETER.get(name, f"--{name.replace('_', '-')}")
        return option if value in (None, "True") else f"{option} {value}"

    return PARAMETER_PATTERN.sub(format_option, str(message))
