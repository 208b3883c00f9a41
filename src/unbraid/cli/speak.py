"""`unbraid speak` and `unbraid train lm`."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import UnbraidError, require_extra
from ..files import check_outputs
from .codec import BackboneFolder, Device
from .common import Force, OutputDirectory, Root, print_to_stderr
from .train import (
    Afresh,
    Corpus,
    Seed,
    SettingsFile,
    Steps,
    TrainingDevice,
    ValidationCorpus,
    drop_unset_options,
)

CodecName = Annotated[
    str | None, typer.Option("--codec", help="Codec directory or hub name, instead of the default.")
]


def speak(
    text: Annotated[str | None, typer.Argument(help="English text, or - for stdin.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="File to write, or - for WAV on stdout.")
    ] = None,
    show_words: Annotated[
        bool, typer.Option("--show-words", help="Print the words to be said; needs no output.")
    ] = False,
    text_file: Annotated[Path | None, typer.Option(help="Instead of TEXT, a UTF-8 file.")] = None,
    lexicon: Annotated[
        Path | None, typer.Option(help="A file of pronunciations, with lines like: SQL = sequel")
    ] = None,
    prompt: Annotated[
        Path | None, typer.Option(help="3 to 10 s of the voice, with its owner's consent.")
    ] = None,
    prompt_text: Annotated[str | None, typer.Option(help="The prompt's transcript.")] = None,
    denoise: Annotated[
        bool, typer.Option(help="Denoise the prompt, and extend a telephone's bandwidth.")
    ] = True,
    speed: Annotated[float, typer.Option(help="A factor on the speaking rate, 0.5 to 2.")] = 1.0,
    temperature: Annotated[float, typer.Option(help="The sampling temperature, 0 to 2.")] = 0.3,
    seed: Annotated[int, typer.Option(help="The seed for sampling.")] = 0,
    model: Annotated[Path | None, typer.Option(help="A directory that `train lm` wrote.")] = None,
    codec: CodecName = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Say a text in the voice of a prompt, or in a bundled voice."""
    from ..audio import Recording, check_format, pipes
    from ..lm.pronunciations import UserLexicon
    from ..lm.text_normalization import normalize_text

    if (text is None) == (text_file is None):
        raise UnbraidError("There must be one text to say; give TEXT or --text-file.")
    if prompt_text is not None and prompt is None:
        raise UnbraidError("--prompt-text is the transcript of a prompt; give --prompt too.")
    if is_piped := output == Path("-"):
        if show_words or sys.stdout.isatty():
            raise UnbraidError(
                "-o - writes only WAV data, to a pipe: unbraid speak Hi -o - | aplay"
            )
    elif output is not None:
        check_format(output)
        check_outputs([output], filter(None, [prompt, text_file, lexicon]), force)
    elif not show_words:
        raise UnbraidError("There is no output; give --output FILE, or --show-words.")
    user_lexicon = UserLexicon.load(lexicon)
    is_incremental = is_piped and text == "-"
    full_text = "" if is_incremental else _read_text(text, text_file)
    sentences = [] if is_incremental else normalize_text(full_text, user_lexicon)
    if show_words:
        typer.echo("\n".join(" ".join(words).replace(" ,", ",") for words, _ in sentences))
    if output is None:
        return
    recording = prompt and Recording.open(prompt)

    # Imported last, so that invalid arguments are reported before PyTorch loads.
    from ..speaker import SYNTHETIC_SPEECH_COMMENT, Speaker

    speaker = Speaker.load(model, codec=codec, backbone=backbone, device=device)
    speaker.lexicon = user_lexicon
    voice = speaker.prompt_file(recording, prompt_text, denoise=denoise) if recording else None
    options: dict[str, Any] = {"seed": seed, "temperature": temperature, "speed": speed}
    if is_piped:
        blocks = speaker.speak_stream(full_text or _iter_lines(None), voice, **options)
        pipes.write_wav_stream(sys.stdout.buffer, blocks, speaker.rate, SYNTHETIC_SPEECH_COMMENT)
    else:
        speaker.speak_file(full_text, output, voice, force=force, **options)
        typer.echo(output)


def _read_text(text: str | None, path: Path | None) -> str:
    """Return the argument `text`, or the content of `path` or of stdin up to the length limit."""
    from ..lm.text_normalization import MAX_CHARACTERS

    if text is not None and text != "-":
        return text
    return "".join(islice(chain.from_iterable(_iter_lines(path)), MAX_CHARACTERS + 1))


def _iter_lines(path: Path | None) -> Iterator[str]:
    """Yield the lines of `path`, or of stdin if it is None. Very long lines come in parts."""
    try:
        with open(path or sys.stdin.fileno(), encoding="utf-8-sig", closefd=bool(path)) as stream:
            yield from iter(lambda: stream.readline(1 << 16), "")
    except UnicodeDecodeError as error:
        raise UnbraidError(f"{path or 'The input'} is not UTF-8 text; save it as UTF-8.") from error


def lm(
    corpus: Corpus,
    output: OutputDirectory,
    preset: Annotated[str, typer.Option(help="tiny or small; base or paper for GPUs.")] = "small",
    steps: Steps = None,
    settings: SettingsFile = None,
    validation: ValidationCorpus = None,
    codec: CodecName = None,
    cache: Annotated[
        Path | None, typer.Option(help="The token cache directory.", show_default="OUTPUT/cache")
    ] = None,
    seed: Seed = None,
    root: Root = None,
    backbone: BackboneFolder = None,
    device: TrainingDevice = "auto",
    force: Afresh = False,
) -> None:
    """Train a speech model on transcribed speech. Repeat the command to resume a run."""
    from ..corpus import read_corpus

    entries = list(read_corpus(corpus, root=root))
    with require_extra("train"):
        from ..lm import training

    training.train_lm(
        entries,
        training.preset(preset, settings, **drop_unset_options(steps=steps, seed=seed)),
        output,
        validation=read_corpus(validation, root=root) if validation else None,
        codec=codec,
        backbone=backbone,
        cache=cache,
        device=device,
        force=force,
        say=print_to_stderr,
    )
    typer.echo(output)
