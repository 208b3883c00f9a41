"""Collecting a worker's warnings, so that the main process can issue them.

`warnings.catch_warnings` is unsuitable: it changes global state, and a Dask worker runs several
tasks in threads of one process.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_messages: ContextVar[list[str] | None] = ContextVar("messages", default=None)


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Append each distinct warning that this thread issues in the block to `messages`."""
    _install_warning_hook()
    token = _messages.set(messages)
    try:
        yield
    finally:
        _messages.reset(token)


@cache
def _install_warning_hook() -> None:
    show_original = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if (messages := _messages.get()) is None:
            show_original(message, *arguments, **options)
        elif str(message) not in messages:
            messages.append(str(message))

    warnings.showwarning = show_warning
    # A Dask worker outlives a run, and by default would not repeat a warning in the next one.
    warnings.filterwarnings("always", category=UserWarning, module=r"unbraid\.")
