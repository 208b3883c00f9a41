"""The learn, separate, denoise and tune commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import UnbraidError
from ..files import check_outputs, validate_filename
from .codec import Device
from .common import (
    Force,
    Input,
    Language,
    MaxAttenuation,
    Noise,
    OutputDirectory,
    OutputFile,
    Rest,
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
    check_suffix,
    print_to_stderr,
)
from .diarize import print_talk_times
from .recipes import Preset, Quality, RecipeFields, Sparsity, parse_recipe

if TYPE_CHECKING:
    from ..separation.stereo import Scene
    from ..spans import Span

Labels = Annotated[
    Path | None,
    typer.Option("--labels", "--rttm", help="Audacity labels or an .rttm file of who talks when."),
]


def learn(
    audio: Annotated[list[Path], typer.Argument(help="Recordings of one speaker, or directories.")],
    output: OutputFile,
    ranges: Annotated[
        str | None, typer.Option(help="Use only these times, as in 5-20,1:10-1:30.")
    ] = None,
    labels: Labels = None,
    talker: Annotated[str | None, typer.Option(help="The speaker whose labels to use.")] = None,
    atoms: Annotated[int | None, typer.Option(help="Number of atoms in the dictionary.")] = None,
    preset: Preset = None,
    recipe_fields: RecipeFields = None,
    keep_speech: Annotated[
        bool,
        typer.Option("--keep-speech", help="Store up to 90 s of speech, for discriminative NMF."),
    ] = False,
    track: Track = None,
    force: Force = False,
) -> None:
    """Learn what one speaker sounds like, from 5 s to hours of their speech."""
    from ..audio import Recording
    from ..diarization.labels import parse_ranges, read_labels
    from ..separation.recipe import resolve_recipe
    from ..separation.voice_loading import learn_voice_from_paths, learn_voices_from_turns

    check_suffix(output, ".voice")
    check_outputs([output], audio, force)
    recipe = resolve_recipe(parse_recipe(preset, recipe_fields) or "default", atoms)
    if talker and not labels:
        raise UnbraidError("--talker requires --labels.")
    if ranges is None and labels is None:
        voice = learn_voice_from_paths(audio, recipe, track)
    elif len(audio) > 1 or (ranges and labels):
        raise UnbraidError("Give one recording, and either --ranges or --labels for it.")
    else:
        turns = (
            read_labels(labels, audio[0].stem)
            if labels
            else {output.stem: parse_ranges(ranges or "")}
        )
        name = talker or (next(iter(turns)) if len(turns) == 1 else output.stem)
        [voice] = learn_voices_from_turns(
            Recording.open(audio[0], track=track), turns, [name], recipe
        )
    voice.save(output, force=force, keep_speech=keep_speech)
    print_to_stderr(f"Learned from {voice.seconds:.0f} s of speech.")
    typer.echo(output)


def separate(
    mixture: Input,
    output: OutputDirectory,
    voice: Voices = None,
    alone: Annotated[
        list[str] | None,
        typer.Option(help="Learn a voice from the mixture itself, as in alice=5-20,1:10-1:30."),
    ] = None,
    labels: Labels = None,
    oracle: Annotated[
        list[Path] | None,
        typer.Option(help="For experiments: learn a voice from a true source of this mixture."),
    ] = None,
    rest: Rest = False,
    sharpness: Sharpness = 1.0,
    quality: Quality = "default",
    tuned: Tuned = None,
    sources: Sources = None,
    spacing: Spacing = None,
    preset: Preset = None,
    recipe_fields: RecipeFields = None,
    sparsity: Sparsity = None,
    delay: Annotated[
        list[float] | None,
        typer.Option(
            help="Stereo: a speaker's delay at the left microphone, in ms. Repeat for each."
        ),
    ] = None,
    segmentation: Segmentation = None,
    denoise: Annotated[
        bool, typer.Option("--denoise", help="Move the background to a track of its own.")
    ] = False,
    transcribe: Transcribe = False,
    whisper: Whisper = None,
    language: Language = None,
    device: Device = "cpu",
    report: Annotated[
        bool, typer.Option("--report", help="Also write report.html, with audio and plots.")
    ] = False,
    track: Track = None,
    sample_format: SampleFormat = None,
    force: Force = False,
) -> None:
    """Write a track for each speaker, and turns.rttm. It needs no samples, labels or count."""
    from ..audio import Recording, find_audio, write_stems
    from ..diarization.labels import TURNS_NAME, read_labels, write_rttm
    from ..separation.options import SeparationOptions
    from ..separation.selection import separate_recording
    from ..transcription import TRANSCRIPT_NAMES, Recognizer, transcribe_stems, write_transcript

    if not transcribe and (whisper or language or device != "cpu"):
        raise UnbraidError("--whisper, --language and --device are for --transcribe; add that.")
    paths = [*(voice or []), *(oracle or [])]
    inputs = [mixture, *(file for path in paths for file in find_audio(path))]
    inputs += filter(None, [labels, tuned])
    rttm_path, report_path = output / TURNS_NAME, output / "report.html"
    transcript_paths = [output / name for name in TRANSCRIPT_NAMES]
    is_rerun = bool(labels and labels.resolve() == rttm_path.resolve())

    def validate_outputs(stem_names: Sequence[str], *, has_turns: bool) -> list[Path]:
        paths = [output / f"{name}.wav" for name in stem_names]
        paths += [rttm_path] * (has_turns and not is_rerun)
        paths += transcript_paths * transcribe + [report_path] * report
        check_outputs(paths, inputs, force)
        return paths

    recording = Recording.open(mixture, track=track)
    examples = _parse_examples(alone or [])
    options = SeparationOptions(
        voices=paths,
        examples=examples,
        labels=_merge_spans(read_labels(labels, mixture.stem), examples) if labels else {},
        tuned=tuned,
        rest=rest,
        sharpness=sharpness,
        quality=quality,
        preset=parse_recipe(preset, recipe_fields),
        sparsity=sparsity,
        sources=sources,
        spacing_m=spacing,
        delays_ms=delay or (),
        segmentation=segmentation,
        split_noise=denoise,
    )
    # Fail before the slow first pass, where the names are already known.
    validate_outputs(options.stem_names or ["source1"], has_turns=not options.has_known_voices)
    recognizer = Recognizer(whisper, language, device) if transcribe else None
    analysis, blocks = separate_recording(recording, options)
    output_paths = validate_outputs(analysis.stem_names, has_turns=bool(analysis.turns))
    stem_paths = output_paths[: len(analysis.stem_names)]
    write_stems(
        stem_paths,
        blocks,
        recording.rate,
        recording.channels,
        sample_format=sample_format,
        like=recording,
        force=force,
    )
    if rttm_path in output_paths:
        write_rttm(rttm_path, analysis.turns, mixture.stem, force=force)
    cues = []
    if recognizer:
        stems = [Recording.open(path) for path in stem_paths]
        cues = transcribe_stems(stems, analysis, recognizer, recording.name, segmentation)
        write_transcript(transcript_paths, cues, force=force)
    if report:
        from ..report import write_report

        oracle_names = analysis.stem_names[len(voice or []) :]
        true_sources = {
            name: Recording.open(path)
            for name, path in zip(oracle_names, oracle or [], strict=False)
            if path.is_file() and path.suffix.lower() != ".voice"
        }
        write_report(
            report_path,
            recording,
            stem_paths,
            analysis,
            cues=cues,
            true_sources=true_sources,
            force=force,
        )
    print_talk_times(analysis.turns)
    if analysis.scene:
        _print_directions(analysis.scene)
    existing_paths = [*output.glob("source*.wav"), *filter(Path.exists, transcript_paths)]
    if stale_names := sorted(path.name for path in existing_paths if path not in output_paths):
        print_to_stderr(
            f"Warning: {output} also contains {', '.join(stale_names)}, from another run."
        )
    typer.echo("\n".join(map(str, output_paths)))


def denoise(
    audio: Input,
    output: OutputFile,
    noise: Noise = None,
    max_attenuation: MaxAttenuation = None,
    track: Track = None,
    sample_format: SampleFormat = None,
    force: Force = False,
) -> None:
    """Remove the background from a recording, and keep the speech of all speakers.

    A video output gets a copy of the input's video stream.
    """
    from ..audio import Recording, check_format, write_blocks
    from ..separation.options import SeparationOptions
    from ..separation.selection import separate_recording

    check_format(output, sample_format)
    check_outputs([output], filter(None, [audio, noise]), force)
    recording = Recording.open(audio, track=track)
    options = SeparationOptions(denoise=True, noise=noise, max_attenuation_db=max_attenuation)
    _, blocks = separate_recording(recording, options)
    speech = (stems[0] for stems in blocks)
    write_blocks(
        output,
        speech,
        recording.rate,
        recording.channels,
        sample_format=sample_format,
        like=recording,
        force=force,
    )
    typer.echo(output)


def tune(
    voices: Annotated[list[Path], typer.Argument(help="Two or more .voice files or recordings.")],
    output: OutputFile,
    force: Force = False,
) -> None:
    """Do the tuning of --quality best once, and save it for `separate --tuned`."""
    from ..separation import tuning
    from ..separation.voice_loading import get_voice_name, load_voices

    check_suffix(output, ".tuned")
    check_outputs([output], voices, force)
    names = [get_voice_name(path) for path in voices]
    tuning.tune(load_voices(voices, None), names).save(output, force=force)
    typer.echo(output)


def _parse_examples(alone: list[str]) -> dict[str, list[Span]]:
    """Return each speaker's spans in the values of --alone."""
    from ..diarization.labels import parse_ranges

    examples: dict[str, list[Span]] = {}
    for number, option in enumerate(alone, 1):
        name, _, ranges = option.rpartition("=")
        name = name.strip() or f"voice{number}"
        validate_filename(name, "--alone")
        examples.setdefault(name, []).extend(parse_ranges(ranges))
    return examples


def _merge_spans(
    first: dict[str, list[Span]], second: dict[str, list[Span]]
) -> dict[str, list[Span]]:
    return {name: first.get(name, []) + second.get(name, []) for name in first | second}


def _print_directions(scene: Scene) -> None:
    for index, delay_s in enumerate(scene.delays_s):
        angle = "" if scene.directions_deg is None else f", at {scene.directions_deg[index]:+.0f}°"
        position = f"delay {1000 * delay_s:+.3f} ms{angle}"
        if scene.panning:
            position = f"pan {scene.panning.pans[index]:+z.2f}, from -1 (left) to +1 (right)"
        print_to_stderr(f"source{index + 1}: {position}")
