"""`unbraid encode` and `unbraid decode`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import UnbraidError
from ..files import check_outputs
from .common import Force, OutputFile, SampleFormat, Track, print_to_stderr

if TYPE_CHECKING:
    from ..codec import Codec, Model

ModelName = Annotated[
    str | None, typer.Option("--model", help="A model directory or hub name, such as kyutai/mimi.")
]
BackboneFolder = Annotated[
    Path | None, typer.Option("--backbone", help="A local copy of kyutai/mimi.")
]
Bitrate = Annotated[
    float | None, typer.Option(help="The maximum bit/s of a .sec file.", show_default="1100")
]
Levels = Annotated[
    int | None, typer.Option(help="Instead of --bitrate: this many levels in every frame.")
]
Normalise = Annotated[
    bool | None,
    typer.Option(
        "--normalise/--no-normalise",
        help="Encode at a standard loudness, which decoding undoes.",
        show_default="yes; no for kyutai/mimi",
    ),
]
Beam = Annotated[
    int | None,
    typer.Option(help="Beam width of the codeword search.", show_default="8; 1 for kyutai/mimi"),
]
Assignment = Annotated[
    str | None, typer.Option(help="The rule that selects codewords: beam or node-game.")
]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto, float32 or bfloat16.")]


def encode(
    recording: Annotated[Path, typer.Argument(help="Audio or video file, or - for stdin.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .sec file, or .npy for the codes alone.")
    ],
    bitrate: Bitrate = None,
    levels: Levels = None,
    normalise: Normalise = None,
    beam: Beam = None,
    assignment: Assignment = None,
    track: Track = None,
    model: ModelName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    force: Force = False,
) -> None:
    """Encode a recording to speech tokens."""
    from ..audio import Recording
    from ..codec.tokens import is_npy, is_token_file

    if not is_token_file(output):
        raise UnbraidError(f"{output} has no token file suffix; end it in .sec or .npy.")
    check_outputs([output], [recording], force)
    source = Recording.open(recording, track=track)

    codec = _load_codec(
        model,
        backbone=backbone,
        device=device,
        precision=precision,
        beam=beam,
        assignment=assignment,
    )
    tokens = codec.encode_file(source, bitrate=bitrate, levels=levels, normalise=normalise)
    tokens.save(output, force=force)
    if is_npy(output):
        print_to_stderr(
            f"Shape {tokens.codes.shape}; vocabulary sizes {list(tokens.vocabulary_sizes)}"
        )
    else:
        file_bitrate = 8 * output.stat().st_size / tokens.duration_s
        print_to_stderr(f"{tokens.duration_s:.1f} s at {file_bitrate:.0f} bit/s")
    typer.echo(output)


def decode(
    file: Annotated[Path, typer.Argument(help="A .sec file, or a .npy array of codes.")],
    output: OutputFile,
    sample_format: SampleFormat = None,
    model: ModelName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    force: Force = False,
) -> None:
    """Decode speech tokens to a recording. The file's model is found if it is shipped or cached."""
    from ..audio import check_format
    from ..codec import Tokens

    check_format(output, sample_format)
    check_outputs([output], [file], force)
    tokens = Tokens.load(file, model)

    codec = _load_codec(tokens.model, backbone=backbone, device=device, precision=precision)
    codec.decode_file(tokens, output, sample_format=sample_format, force=force)
    typer.echo(output)


def _load_codec(model: Model | str | None, **options: Any) -> Codec:
    """Return `Codec.load(model, **options)`. Importing PyTorch is slow, so validate first."""
    gc.disable()  # collections take a fifth of PyTorch's import time, and free nothing
    try:
        from ..codec import Codec
    finally:
        gc.enable()
    return Codec.load(model, **options)
