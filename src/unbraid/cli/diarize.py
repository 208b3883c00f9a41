"""The diarize command."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from ..files import check_outputs
from .common import (
    Force,
    Input,
    OutputFile,
    Segmentation,
    Sources,
    Track,
    check_suffix,
    print_to_stderr,
)

if TYPE_CHECKING:
    from ..diarization import Turn


def diarize(
    audio: Input,
    output: OutputFile,
    sources: Sources = None,
    segmentation: Segmentation = None,
    track: Track = None,
    force: Force = False,
) -> None:
    """Find who speaks when, and write the turns as an .rttm file."""
    from ..audio import Recording
    from ..diarization import diarize_recording, write_rttm

    check_suffix(output, ".rttm")
    check_outputs([output], [audio], force)
    diarization = diarize_recording(Recording.open(audio, track=track), sources, segmentation)
    write_rttm(output, diarization.turns, audio.stem, force=force)
    for message in diarization.warnings:
        print_to_stderr(f"Warning: {message}")
    print_talk_times(diarization.turns)
    typer.echo(output)


def print_talk_times(turns: Iterable[Turn]) -> None:
    """Print each speaker's talk time and first appearance on standard error."""
    from ..diarization.turns import format_time, group_turns, sum_durations

    for speaker, spans in group_turns(turns).items():
        talk_time, start = format_time(sum_durations(spans)), format_time(spans[0][0])
        print_to_stderr(f"{speaker}: talks for {talk_time}, first at {start}")
