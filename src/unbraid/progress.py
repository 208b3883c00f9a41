"""Progress bars, which are drawn only inside `enable_display`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def enable_display() -> Iterator[None]:
    """Draw a bar on standard error for each `show_bar` or `track` inside the block."""
    from rich.console import Console
    from rich.progress import Progress

    display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    token = _display.set(display)
    try:
        yield
    finally:
        display.stop()
        _display.reset(token)


@contextmanager
def show_bar(label: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Show a bar, and yield its update function, which takes `advance`, `label` and `total`."""
    display = _display.get()
    if display is None:
        yield lambda advance, label=None, total=None: None
        return
    from rich.markup import escape

    task = display.add_task(escape(label), total=total)
    display.start()
    try:
        yield lambda advance, label=None, total=None: display.update(
            task, advance=advance, description=label and escape(label), total=total
        )
    finally:
        display.remove_task(task)
        if not display.tasks:  # or later output would be interleaved with the display's
            display.stop()


def track[Item](
    items: Iterable[Item],
    label: str,
    total: float | None,
    get_size: Callable[[Item], float] = lambda item: 1,
) -> Iterator[Item]:
    """Yield `items`, advancing a bar towards `total` by `get_size(item)` for each."""
    with show_bar(label, total) as update:
        for item in items:
            yield item
            update(get_size(item))


def is_display_enabled() -> bool:
    return _display.get() is not None
