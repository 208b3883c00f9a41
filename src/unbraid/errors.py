"""Errors caused by the user's input, which the command line prints without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnbraidError(ValueError):
    """Invalid input or settings. The message states the cause and the remedy.

    Messages and warnings name a Python parameter in backticks, as `track` or `force=True`. The
    command line prints the corresponding option instead (`cli.common.translate_parameters`).
    """


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an `UnbraidError` on how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnbraidError(
            f"The module {error.name} is not installed; in your clone of unbraid, run: "
            f'pip install ".[{extra}]"'
        ) from error
