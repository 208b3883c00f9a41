"""The mix command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import UnbraidError
from ..files import check_outputs, validate_filename
from .common import Force, Root, SampleFormat, print_to_stderr


def mix(
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A file for the mixture, or a directory for it and its sources."
        ),
    ],
    audio: Annotated[list[Path] | None, typer.Argument(help="Two or more recordings.")] = None,
    snr: Annotated[
        float | None,
        typer.Option(help="dB of the first recording over each other; 0 if not given."),
    ] = None,
    mixture_list: Annotated[
        Path | None, typer.Option("--list", help="A wsj0-2mix list, or a LibriMix .csv.")
    ] = None,
    root: Root = None,
    noise_root: Annotated[
        Path | None, typer.Option(help="The WHAM! directory, for LibriMix's noisy mixtures.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="Subdirectory for a list; by default from the list's name.")
    ] = None,
    rate: Annotated[
        int | None,
        typer.Option(
            help="Sample rate; by default the highest given, or 8000 and 16000 for a list."
        ),
    ] = None,
    length: Annotated[
        Literal["min", "max"] | None,
        typer.Option(help="Cut to the shortest or pad to the longest; min, or both for a list."),
    ] = None,
    sample_format: SampleFormat = None,
    force: Force = False,
) -> None:
    """Mix recordings at a given ratio, or make all the mixtures of a list."""
    import numpy as np

    from ..audio import Recording, write_stems
    from ..audio.discovery import SUFFIXES
    from ..audio.recording import validate_sample_rate
    from ..corpus import mixture_lists
    from ..corpus.mixing import iter_scaled_sources

    rate = rate if rate is None else validate_sample_rate(rate, "The mixture")
    if mixture_list:
        if audio or snr is not None or sample_format:
            raise UnbraidError(
                "--list defines the recordings and levels; omit AUDIO, --snr and --sample-format."
            )
        split = split or mixture_lists.derive_split_name(mixture_list)
        validate_filename(split, "--split")
        mixtures = mixture_lists.read_mixture_list(
            mixture_list, root or mixture_list.parent, noise_root
        )
        mixture_lists.write_mixtures(
            mixtures,
            output,
            split,
            [rate] if rate else [8_000, 16_000],
            [length] if length else ["min", "max"],
            force=force,
        )
        print_to_stderr(f"Made {len(mixtures)} mixture(s).")
        typer.echo(output)
        return

    if not audio or root or noise_root or split:
        raise UnbraidError("Give two or more recordings, or a --list with its options.")
    output_paths = [output]
    if output.suffix.lower() not in SUFFIXES:
        output_paths = [output / "mix.wav", *(output / f"s{n + 1}.wav" for n in range(len(audio)))]
    check_outputs(output_paths, audio, force)
    recordings = [Recording.open(path) for path in audio]
    rate = rate or max(recording.rate for recording in recordings)
    sources = iter_scaled_sources(recordings, rate, snr or 0, length or "min")
    blocks = (
        np.concatenate([[block.sum(axis=0)], block])[: len(output_paths)] for block in sources
    )
    write_stems(
        output_paths,
        blocks,
        rate,
        max(recording.channels for recording in recordings),
        sample_format=sample_format,
        force=force,
    )
    typer.echo("\n".join(map(str, output_paths)))
