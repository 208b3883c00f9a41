"""batch: a job over a whole corpus."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import UnbraidError
from .codec import (
    Assignment,
    BackboneFolder,
    Beam,
    Bitrate,
    Device,
    Levels,
    ModelName,
    Normalise,
    Precision,
)
from .common import (
    Language,
    MaxAttenuation,
    Noise,
    OutputDirectory,
    Rest,
    Root,
    SampleFormat,
    Segmentation,
    Sharpness,
    Sources,
    Spacing,
    Track,
    Transcribe,
    Tuned,
    Voices,
    Whisper,
    print_to_stderr,
)
from .recipes import Preset, Quality, RecipeFields, Sparsity, parse_recipe

if TYPE_CHECKING:
    from ..batch import Job, Summary

app = typer.Typer(no_args_is_help=True, help="Run a job over a corpus. Run it again to resume.")

Corpus = Annotated[
    Path,
    typer.Argument(help="A directory, a Kaldi wav.scp, or a Lhotse, CSV, TSV or JSONL manifest."),
]
Jobs = Annotated[
    int | None,
    typer.Option(help="Local processes; by default one for each core, or one for a GPU."),
]
Scheduler = Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")]
ForceRerun = Annotated[
    bool, typer.Option("--force", "-f", help="Process every entry again, and replace any file.")
]
Format = Annotated[
    Literal["wav", "flac", "m4a", "mp3", "ogg", "opus"],
    typer.Option("--format", help="The format of the outputs."),
]


@app.command("encode")
def encode_corpus(
    corpus: Corpus,
    output: OutputDirectory,
    bitrate: Bitrate = None,
    levels: Levels = None,
    normalise: Normalise = None,
    beam: Beam = None,
    assignment: Assignment = None,
    denoise: Annotated[bool, typer.Option("--denoise", help="Denoise first.")] = False,
    separate: Annotated[
        bool, typer.Option("--separate", help="Separate first, and encode each stem.")
    ] = False,
    noise: Noise = None,
    max_attenuation: MaxAttenuation = None,
    voice: Voices = None,
    tuned: Tuned = None,
    rest: Rest = False,
    sharpness: Sharpness = 1.0,
    sources: Sources = None,
    spacing: Spacing = None,
    segmentation: Segmentation = None,
    model: ModelName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    track: Track = None,
    root: Root = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: ForceRerun = False,
) -> None:
    """Turn recordings into .sec files, and into Parquet shards of tokens."""
    from ..batch import Job

    separate = separate or bool(voice or tuned)
    if denoise and separate:
        raise UnbraidError("Give --denoise or --separate; --rest keeps noise out of known voices.")
    job = Job(
        clean="denoise" if denoise else "separate" if separate else None,
        codec="encode",
        noise=noise,
        max_attenuation_db=max_attenuation,
        voices=tuple(voice or ()),
        tuned=tuned,
        rest=rest,
        sharpness=sharpness,
        sources=sources,
        spacing=spacing,
        segmentation=segmentation,
        track=track,
        model=model,
        backbone=backbone,
        device=device,
        precision=precision,
        bitrate=bitrate,
        levels=levels,
        normalise=normalise,
        beam=beam,
        assignment=assignment,
    )
    _run_job(job, corpus, output, root=root, jobs=jobs, scheduler=scheduler, force=force)


@app.command("decode")
def decode_corpus(
    corpus: Annotated[Path, typer.Argument(help="A directory of .sec files.")],
    output: OutputDirectory,
    audio_format: Format = "wav",
    sample_format: SampleFormat = None,
    model: ModelName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: ForceRerun = False,
) -> None:
    """Turn .sec files back into recordings."""
    from ..batch import Job

    job = Job(
        codec="decode",
        model=model,
        backbone=backbone,
        device=device,
        precision=precision,
        audio_suffix=f".{audio_format}",
        sample_format=sample_format,
    )
    _run_job(job, corpus, output, root=None, jobs=jobs, scheduler=scheduler, force=force)


@app.command("separate")
def separate_corpus(
    corpus: Corpus,
    output: OutputDirectory,
    voice: Voices = None,
    oracle: Annotated[
        list[Path] | None,
        typer.Option(help="A directory of true sources, named as the mixtures. Repeat for each."),
    ] = None,
    voice_table: Annotated[
        Path | None,
        typer.Option(help="A table with each recording's id, and a column for each of its voices."),
    ] = None,
    tuned: Tuned = None,
    quality: Quality = "default",
    preset: Preset = None,
    recipe_fields: RecipeFields = None,
    sparsity: Sparsity = None,
    rest: Rest = False,
    sharpness: Sharpness = 1.0,
    sources: Sources = None,
    spacing: Spacing = None,
    segmentation: Segmentation = None,
    transcribe: Transcribe = False,
    whisper: Whisper = None,
    language: Language = None,
    device: Device = "cpu",
    audio_format: Format = "wav",
    sample_format: SampleFormat = None,
    track: Track = None,
    root: Root = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: ForceRerun = False,
) -> None:
    """Split each recording into a directory with a track for each speaker, and turns.rttm."""
    from ..batch import Job

    job = Job(
        clean="separate",
        voices=tuple(voice or ()),
        oracle=tuple(oracle or ()),
        voice_table=voice_table,
        tuned=tuned,
        quality=quality,
        preset=parse_recipe(preset, recipe_fields),
        sparsity=sparsity,
        rest=rest,
        sharpness=sharpness,
        sources=sources,
        spacing=spacing,
        segmentation=segmentation,
        transcribe=transcribe,
        whisper=whisper,
        language=language,
        device=device,
        track=track,
        audio_suffix=f".{audio_format}",
        sample_format=sample_format,
    )
    _run_job(job, corpus, output, root=root, jobs=jobs, scheduler=scheduler, force=force)


@app.command("denoise")
def denoise_corpus(
    corpus: Corpus,
    output: OutputDirectory,
    noise: Noise = None,
    max_attenuation: MaxAttenuation = None,
    audio_format: Format = "wav",
    sample_format: SampleFormat = None,
    track: Track = None,
    root: Root = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: ForceRerun = False,
) -> None:
    """Remove the background of each recording."""
    from ..batch import Job

    job = Job(
        clean="denoise",
        noise=noise,
        max_attenuation_db=max_attenuation,
        track=track,
        audio_suffix=f".{audio_format}",
        sample_format=sample_format,
    )
    _run_job(job, corpus, output, root=root, jobs=jobs, scheduler=scheduler, force=force)


@app.command("prepare")
def prepare_corpus(
    corpus: Corpus,
    output: OutputDirectory,
    min_duration: Annotated[float, typer.Option(help="The shortest utterance, in seconds.")] = 1.0,
    max_duration: Annotated[float, typer.Option(help="The longest utterance, in seconds.")] = 30.0,
    min_sdr: Annotated[
        float, typer.Option(help="The minimum estimated ratio of speech to other speakers, in dB.")
    ] = 15.0,
    min_snr: Annotated[
        float, typer.Option(help="The minimum estimated ratio of speech to background, in dB.")
    ] = 13.0,
    voice: Voices = None,
    sources: Sources = None,
    denoise: Annotated[bool, typer.Option("--denoise", help="Remove the background.")] = False,
    sample_rate: Annotated[
        int | None, typer.Option("--rate", help="Resample the utterances to this many Hz.")
    ] = None,
    transcribe: Annotated[
        bool, typer.Option("--transcribe", help="Add each utterance's text to the manifest.")
    ] = False,
    whisper: Whisper = None,
    language: Language = None,
    encode: Annotated[
        bool, typer.Option("--encode", help="Also write .sec files and Parquet shards of tokens.")
    ] = False,
    bitrate: Bitrate = None,
    levels: Levels = None,
    model: ModelName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    segmentation: Segmentation = None,
    audio_format: Annotated[
        Literal["flac", "wav"], typer.Option("--format", help="The format of the utterances.")
    ] = "flac",
    sample_format: Annotated[
        Literal["int16", "int24", "float32"] | None,
        typer.Option(help="By default int16 for FLAC, and float32 for WAV."),
    ] = None,
    track: Track = None,
    root: Root = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: ForceRerun = False,
) -> None:
    """Cut recordings into clean utterances of one speaker, with a manifest to train on."""
    from ..batch import Job

    job = Job(
        clean="prepare",
        codec="encode" if encode else None,
        min_duration_s=min_duration,
        max_duration_s=max_duration,
        min_sdr_db=min_sdr,
        min_snr_db=min_snr,
        voices=tuple(voice or ()),
        sources=sources,
        denoise=denoise,
        sample_rate=sample_rate,
        transcribe=transcribe,
        whisper=whisper,
        language=language,
        bitrate=bitrate,
        levels=levels,
        model=model,
        backbone=backbone,
        device=device,
        segmentation=segmentation,
        audio_suffix=f".{audio_format}",
        sample_format=sample_format,
        track=track,
    )
    _run_job(job, corpus, output, root=root, jobs=jobs, scheduler=scheduler, force=force)


def _run_job(
    job: Job,
    corpus: Path,
    output: Path,
    *,
    root: Path | None,
    jobs: int | None,
    scheduler: str | None,
    force: bool,
) -> None:
    """Run `job`, print its summary, and raise `UnbraidError` if any entry failed."""
    from ..batch import run
    from ..batch.indexes import ERRORS, MANIFEST
    from ..batch.runner import format_duration

    summary = run(job, corpus, output, root=root, jobs=jobs, scheduler=scheduler, force=force)
    print_to_stderr(
        f"{summary.made:,} made, {summary.kept:,} already done, {summary.failed:,} failed; "
        f"{format_duration(summary.duration_s)} of audio."
    )
    if summary.dropped_s:
        _print_durations(summary)
    typer.echo(output / MANIFEST)
    if summary.failed:
        raise UnbraidError(f"{output / ERRORS} lists what failed; correct that and run again.")


def _print_durations(summary: Summary) -> None:
    """Print how much of the audio is in utterances, and why the rest was dropped."""
    from ..batch.runner import format_duration
    from ..preparation import DROP_REASONS

    rows = [(summary.utterance_duration_s, f"kept, in {summary.utterance_count:,} utterance(s)")]
    rows += sorted(
        (
            (duration_s, f"dropped: {DROP_REASONS[key]}")
            for key, duration_s in summary.dropped_s.items()
            if duration_s >= 0.5
        ),
        reverse=True,
    )
    for duration_s, label in rows:
        fraction = duration_s / summary.duration_s
        print_to_stderr(f"{format_duration(duration_s):>10} {fraction:4.0%}  {label}")
