"""The info command."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .common import Json, Track


def info(
    path: Annotated[Path, typer.Argument(help="A file or model directory, or a recording.")],
    track: Track = None,
    as_json: Json = False,
) -> None:
    """Describe a voice, a token file, a model or a recording."""
    from ..codec.describe import describe_tokens

    describers = {
        ".voice": _describe_voice,
        ".tuned": _describe_tuned,
        ".sec": describe_tokens,
        ".npy": describe_tokens,
    }
    describe = (
        _describe_model
        if path.is_dir()
        else describers.get(path.suffix.lower(), partial(_describe_recording, track=track))
    )
    metadata = describe(path)
    if as_json:
        typer.echo(json.dumps(metadata, indent=2, default=asdict))
        return
    width = max(map(len, metadata))
    for name, value in metadata.items():
        text = ", ".join(map(str, value)) if name == "tracks" else value
        typer.echo(f"{name:{width}}  {text}")


def _describe_model(directory: Path) -> dict[str, Any]:
    from ..codec.describe import describe_model
    from ..lm.model import WEIGHTS_FILENAME, SpeechModel

    return (
        SpeechModel.load(directory).describe()
        if (directory / WEIGHTS_FILENAME).exists()
        else describe_model(directory)
    )


def _describe_voice(path: Path) -> dict[str, Any]:
    from .. import storage
    from ..separation import Voice
    from ..separation.recipe import SAMPLE_RATE

    voice = Voice.load(path)
    return {
        "kind": "voice",
        "version": storage.read_version(path, "voice"),
        "learned_from_s": round(voice.seconds, 1),
        "speech_kept_s": round(len(voice.speech) / SAMPLE_RATE, 1),
        "bandwidth_hz": voice.bandwidth_hz,
        **asdict(voice.recipe),
        "atoms": voice.dictionary.shape[1],
    }


def _describe_tuned(path: Path) -> dict[str, Any]:
    from .. import storage
    from ..separation import TunedVoices

    tuned = TunedVoices.load(path)
    return {
        "kind": "tuned voices",
        "version": storage.read_version(path, "tuned"),
        "names": tuned.names,
        "bandwidth_hz": tuned.model.bandwidth_hz,
    }


def _describe_recording(path: Path, track: int | None) -> dict[str, Any]:
    from ..audio import Recording

    recording = Recording.open(path, track=track)
    assert recording.source
    tracks = recording.source.tracks
    sample_count, peak = 0, 0.0
    for block in recording.blocks("Reading"):
        sample_count += block.shape[1]
        peak = max(peak, float(abs(block).max()))
    return {
        "kind": "recording",
        "rate": recording.rate,
        "channels": recording.channels,
        "samples": sample_count,
        "duration_s": round(sample_count / recording.rate, 3),
        "peak": round(peak, 4),
        "track": recording.source.track.number,
        "tracks": tracks,
        "tags": dict(recording.source.tags),
    }
