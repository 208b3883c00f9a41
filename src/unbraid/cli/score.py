"""`unbraid score`."""

import json
import math
import sys
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import progress
from ..errors import UnbraidError
from .common import Json, Whisper, print_to_stderr

if TYPE_CHECKING:
    from ..metrics.cases import Case
    from ..metrics.perceptual import Measure


class MeasureName(StrEnum):
    VISQOL = "visqol"
    WER = "wer"
    SPEAKER = "speaker"
    F0_ERROR = "f0_error"
    MEL_RMSE = "mel_rmse"


def score(
    estimates: Annotated[
        list[Path], typer.Argument(help="Separated files, or directories of them.")
    ],
    reference: Annotated[
        list[Path],
        typer.Option("--reference", "-r", help="A true source or a directory. Repeat for each."),
    ],
    mixture: Annotated[
        Path | None,
        typer.Option(
            "--mixture", "-m", help="The mixture or a directory of them, for improvements."
        ),
    ] = None,
    perceptual: Annotated[
        bool, typer.Option(help="Add PESQ and STOI if they are installed, which is slower.")
    ] = True,
    measure: Annotated[
        list[MeasureName] | None, typer.Option(help="Add a measure for codecs. Repeat for each.")
    ] = None,
    whisper: Whisper = None,
    track: Annotated[
        int | None, typer.Option(help="The audio track to read, from 1, in files with several.")
    ] = None,
    collar: Annotated[
        float, typer.Option(help="For turns: seconds left unscored around each true boundary.")
    ] = 0.25,
    as_json: Json = False,
) -> None:
    """Score tracks against the true sources, or an .rttm file against the true turns."""
    from ..metrics.cases import find_cases

    if any(path.suffix.lower() == ".rttm" for path in [*estimates, *reference]):
        return _score_turns(estimates, reference, collar, as_json)
    if whisper and MeasureName.WER not in (measure or ()):
        raise UnbraidError("--whisper applies only to --measure wer; add that, or omit it.")
    cases = find_cases(estimates, reference, mixture)
    measures = {name.value: _load_measure(name, whisper) for name in measure or ()}
    rows = []
    for case in progress.track(cases, "Scoring", len(cases)):
        rows += score_case(case, perceptual, measures, track)
    if as_json:
        typer.echo(
            json.dumps({"scores": rows, "mean": _compute_means(rows)}, indent=2, allow_nan=False)
        )
    else:
        print_table(rows)


def _score_turns(
    estimates: list[Path], references: list[Path], collar_s: float, as_json: bool
) -> None:
    from ..diarization import read_labels
    from ..metrics.diarization import compute_diarization_errors

    if len(estimates) != 1 or len(references) != 1:
        raise UnbraidError("To score turns, give one .rttm file and one as --reference.")
    estimate, reference = (read_labels(path, estimates[0].stem) for path in estimates + references)
    errors = compute_diarization_errors(estimate, reference, collar_s)
    fractions = {"der": errors.der, **errors._asdict()}
    counts = {"speakers": len(estimate), "reference_speakers": len(reference)}
    if as_json:
        typer.echo(json.dumps(fractions | counts, indent=2))
    else:
        typer.echo(
            "DER {der:.2%}: missed {missed:.2%}, false alarm {false_alarm:.2%}, "
            "confusion {confusion:.2%}. {speakers} speaker(s) for {reference_speakers} "
            "in the reference.".format(**fractions, **counts)
        )


def _load_measure(name: str, whisper: str | None) -> Measure:
    from ..metrics import fidelity

    if name == "speaker":
        from ..diarization.embedding import embed_voice

        return partial(fidelity.compute_speaker_similarity, embed=embed_voice)
    if name == "wer":
        from ..transcription.recognizer import Recognizer, join_words

        recognizer = Recognizer(whisper)

        def transcribe(samples: Any) -> str:
            [(words, _)] = recognizer.recognize_clips([samples])
            return join_words(words)

        return partial(fidelity.compute_wer, transcribe=transcribe)
    return {
        "visqol": fidelity.compute_visqol,
        "f0_error": fidelity.compute_f0_error,
        "mel_rmse": fidelity.compute_mel_rmse,
    }[name]


def score_case(
    case: Case, perceptual: bool, measures: Mapping[str, Measure] = {}, track: int | None = None
) -> list[dict[str, Any]]:
    """Return a table row for each reference of `case`, with None where a measure is undefined."""
    from ..metrics import score_recordings

    estimates, references, mixture = case.open_recordings(track)
    scores = score_recordings(
        estimates, references, mixture=mixture, perceptual=perceptual, measures=measures
    )
    rows = []
    for path, result in zip(case.references, scores, strict=True):
        if result.silent:
            print_to_stderr(f"{path} is silent, so it has no scores and is left out of the mean.")
        files = {"reference": str(path), "estimate": str(case.estimates[result.estimate])}
        values = {
            name: None if math.isnan(value) else value for name, value in result.values.items()
        }
        rows.append(files | {"silent": result.silent} | values)
    return rows


def print_table(rows: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from ..metrics import format_title

    means = _compute_means(rows)
    files = [Column(name, overflow="fold") for name in ("Reference", "Estimate")]
    numbers = [Column(format_title(name), justify="right", no_wrap=True) for name in means]
    table = Table(*files, *numbers, box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for row in [*rows, {"reference": "mean", "estimate": "", **means}]:
        cells = ["-" if row[name] is None else f"{row[name]:.2f}" for name in means]
        table.add_row(*map(typer.format_filename, (row["reference"], row["estimate"])), *cells)
    width = None if sys.stdout.isatty() else 10_000
    Console(width=width, markup=False, emoji=False, highlight=False).print(table)


def _compute_means(rows: list[dict[str, Any]]) -> dict[str, float | None]:
    names = [name for name in rows[0] if name not in ("reference", "estimate", "silent")]
    columns = {name: [row[name] for row in rows if row[name] is not None] for name in names}
    return {name: fmean(values) if values else None for name, values in columns.items()}
