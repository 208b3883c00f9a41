"""The command line. Commands parse, call and print; they import the library only when run."""

import atexit
import gc
import io
import sys
import warnings
from contextlib import nullcontext
from typing import Annotated

import typer

from .. import __version__, progress
from ..errors import UnbraidError
from ..files import DISK_FULL_ERRORS
from . import batch, codec, demo, diarize, info, live, mix, score, separation, speak, train
from .common import print_to_stderr, set_termination_handler, translate_parameters

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    demo.demo,
    separation.separate,
    diarize.diarize,
    separation.learn,
    separation.denoise,
    separation.tune,
    live.live,
    mix.mix,
    score.score,
    codec.encode,
    codec.decode,
    speak.speak,
    info.info,
):
    app.command()(command)
app.add_typer(batch.app, name="batch")
train.app.command()(speak.lm)
app.add_typer(train.app, name="train")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"unbraid {__version__}")
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Separate speakers and noise, convert speech to tokens and back, and speak text."""


def _skip_final_collection() -> None:
    """Exclude all objects from the garbage collection at exit, which takes PyTorch 0.5 s."""
    # PyTorch's optimizers import Triton, whose bindings would print each such object as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`; report an input or system error in one line, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are paths, which must print as they are
        sys.stdout.reconfigure(encoding=sys.getfilesystemencoding(), errors="surrogateescape")
    # As after Ctrl-C, the exception removes incomplete files. nohup's SIG_IGN is respected.
    set_termination_handler(lambda number, frame: sys.exit(128 + number))
    atexit.register(_skip_final_collection)
    try:
        with (
            warnings.catch_warnings(),
            progress.enable_display() if sys.stderr.isatty() else nullcontext(),
        ):
            warnings.showwarning = lambda message, *details: print_to_stderr(
                f"Warning: {translate_parameters(message)}"
            )
            app(arguments, prog_name="unbraid")
    except UnbraidError as error:
        sys.exit(f"Error: {translate_parameters(error)}")
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        is_full = error.errno in DISK_FULL_ERRORS
        remedy = "free disk space" if is_full else "correct that"
        sys.exit(f"Error: {error.strerror or error}{location}; {remedy} and try again.")
    except MemoryError:
        sys.exit("Error: Out of memory; free memory, or use fewer threads or smaller settings.")
