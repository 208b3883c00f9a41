"""The demo command, which separates a bundled conversation."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..files import check_outputs
from .common import Force, OutputDirectory, print_to_stderr

if TYPE_CHECKING:
    from ..codec import Codec
    from ..report import RoundTrip


def demo(
    output: OutputDirectory = Path("demo"),
    tokens: Annotated[
        bool | None,
        typer.Option(
            "--tokens/--no-tokens",
            help="Also encode and decode a voice; by default only if that needs no download.",
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Separate a bundled conversation of three synthetic voices, score it and write a report."""
    from .. import audio, metrics, samples
    from ..diarization.labels import TURNS_NAME, read_labels, write_rttm
    from ..diarization.segmentation import SegmentationUnavailableError
    from ..metrics.cases import Case
    from ..report import write_report
    from ..separation.options import SeparationOptions
    from ..separation.selection import separate_recording
    from .diarize import print_talk_times
    from .score import print_table, score_case

    mixture_path, report_path = output / "conversation.wav", output / "report.html"
    reference_paths = [output / "original" / f"{speaker.name}.wav" for speaker in samples.TALKERS]
    rttm_path = output / "separated" / TURNS_NAME
    codec_paths = [output / "tokens" / f"source1{suffix}" for suffix in (".sec", ".wav")]
    check_outputs(
        [mixture_path, report_path, rttm_path, *reference_paths, *codec_paths], force=force
    )
    codec = None if tokens is False else _load_codec(is_requested=bool(tokens))

    tracks, [sample_rate, *_] = zip(
        *(audio.read(speaker.conversation) for speaker in samples.TALKERS), strict=True
    )
    for path, signal in zip([mixture_path, *reference_paths], [sum(tracks), *tracks], strict=True):
        audio.write(path, signal, sample_rate, force=force)

    print_to_stderr(f"Running: unbraid separate {mixture_path} -o {rttm_path.parent}")
    recording = audio.Recording.open(mixture_path)
    try:
        analysis, blocks = separate_recording(recording, SeparationOptions())
    except SegmentationUnavailableError as error:
        print_to_stderr(f"Warning: The demo uses the conversation's true turns instead. {error}")
        labels = read_labels(samples.CONVERSATION_TURNS, mixture_path.stem)
        analysis, blocks = separate_recording(recording, SeparationOptions(labels=labels))
    stem_paths = [rttm_path.with_name(f"{name}.wav") for name in analysis.stem_names]
    audio.write_stems(stem_paths, blocks, sample_rate, recording.channels, force=force)
    write_rttm(rttm_path, analysis.turns, mixture_path.stem, force=force)
    print_talk_times(analysis.turns)

    rows = score_case(Case(stem_paths, reference_paths, mixture_path), perceptual=False)
    print_table(rows)
    scores = {
        Path(row["estimate"]): {metrics.format_title("si_sdr"): row["si_sdr"]} for row in rows
    }
    round_trip = _write_round_trip(codec, stem_paths[0], codec_paths, force) if codec else None
    write_report(
        report_path,
        recording,
        stem_paths,
        analysis,
        scores=scores,
        round_trip=round_trip,
        force=force,
    )
    print_to_stderr("Open this page in a browser to listen:")
    typer.echo(report_path)


def _load_codec(*, is_requested: bool) -> Codec | None:
    """Return the codec if `is_requested`, or if it needs neither an install nor a download."""
    if not is_requested and not all(map(find_spec, ["torch", "constriction"])):
        return None
    from ..codec import Codec

    if is_requested:
        return Codec.load()
    from ..codec.mimi_checkpoint import CHECKPOINT

    if CHECKPOINT.find_cached_path():
        return Codec.load()
    print_to_stderr("To see speech tokens too, add --tokens, which downloads Mimi (385 MB) once.")
    return None


def _write_round_trip(
    codec: Codec, stem_path: Path, output_paths: list[Path], force: bool
) -> RoundTrip:
    """Encode `stem_path` to the first of `output_paths`, and decode that to the second."""
    from ..codec import Tokens
    from ..report import RoundTrip

    tokens_path, decoded_path = output_paths
    codec.encode_file(stem_path).save(tokens_path, force=force)
    tokens = Tokens.load(tokens_path, codec.model)
    codec.decode_file(tokens, decoded_path, force=force)
    byte_count = tokens_path.stat().st_size
    print_to_stderr(f"Encoded {tokens.duration_s:.1f} s of {stem_path.stem} in {byte_count} bytes.")
    return RoundTrip(stem_path.stem, tokens.codes, byte_count, decoded_path)
