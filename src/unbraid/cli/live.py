"""The live command."""

import signal
import sys
from typing import Annotated, Literal

import typer

from ..errors import UnbraidError
from .common import Spacing, Voices, set_termination_handler


def live(
    voice: Voices = None,
    latency: Annotated[float, typer.Option(help="Milliseconds, from 2 to 32.")] = 8.0,
    spacing: Spacing = None,
    direction: Annotated[
        float | None, typer.Option(help="Stereo: keep this angle, from -90 (left) to 90.")
    ] = None,
    preset: Annotated[
        Literal["default", "published"],
        typer.Option(help="Stereo: Wiener filter, or published mask."),
    ] = "default",
    rate: Annotated[
        int | None, typer.Option(help="Read and write raw samples at this rate, not WAV.")
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(help="Channels of raw input; by default 1 with voices and 2 without."),
    ] = None,
    samples: Annotated[
        Literal["int16", "float32"], typer.Option(help="Type of raw samples, little-endian.")
    ] = "int16",
) -> None:
    """Separate or enhance a stream from standard input to standard output.

    With voices, the output has the input's channels once for each voice. Without, the input is
    stereo, and the speaker in one direction is kept.
    """
    from ..audio import LiveFilter, pipes
    from ..separation import LiveEnhancer, LiveSeparator
    from ..separation.voice_loading import load_voices

    if sys.stdin.isatty() or sys.stdout.isatty():
        raise UnbraidError(
            "live requires piped input and output, as in: arecord -f dat | unbraid live | aplay"
        )
    if voice and (spacing is not None or direction is not None or preset != "default"):
        raise UnbraidError("--spacing, --direction and --preset are for stereo without voices.")
    if rate is None and (channels is not None or samples != "int16"):
        raise UnbraidError("--channels and --samples describe raw input; give its --rate too.")
    voices = load_voices(voice or [], None)
    if channels is None:
        channels = 1 if voices else 2
    raw = None if rate is None else pipes.RawFormat(rate, channels, samples)

    def make_filter(sample_rate: int, channel_count: int) -> LiveFilter:
        if voices:
            return LiveSeparator(sample_rate, voices, channels=channel_count, latency_ms=latency)
        if channel_count != 2:
            raise UnbraidError(
                f"The input has {channel_count} channel(s), not 2; "
                "give stereo, or two or more --voice."
            )
        return LiveEnhancer(
            sample_rate,
            spacing_m=spacing,
            direction_deg=direction,
            latency_ms=latency,
            preset=preset,
        )

    set_termination_handler(signal.SIG_DFL)  # a handler would wait for the next sample
    pipes.filter_pipe(sys.stdin.buffer, sys.stdout.buffer, make_filter, raw)
