"""The Numba decorator for the inner loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba


def compile_kernel[Function: Callable](**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit(nogil=True, **options)` decorator that caches where it can.

    Numba's own `cache=True` fails on import if no directory is writable.
    """

    def decorate(function: Function) -> Function:
        kernel = numba.njit(function, nogil=True, **options)
        with suppress(RuntimeError):  # a read-only install and no home: compile in each process
            kernel.enable_caching()
        return cast(Function, kernel)

    return decorate
