"""Data parallelism over threads, with BLAS limited to one thread in each.

The thread count is that of NumPy's BLAS, so OMP_NUM_THREADS and threadpoolctl control both.
threadpoolctl can neither read nor limit Apple's Accelerate, so there the environment decides.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy  # noqa: F401 (loads the BLAS that ThreadpoolController searches for)
from threadpoolctl import LibController, ThreadpoolController

_THREAD_NAME = "unbraid-worker"


class _BlasThreadLimiter:
    """A reference-counted limit on the BLAS thread count, which is a process-wide setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_counts: list[int] = []

    @contextmanager
    def limit_threads(self) -> Iterator[int]:
        """Limit BLAS to one thread, and yield the number of threads that the caller may use."""
        libraries = _find_blas_libraries()
        with self._lock:
            if self._reference_count == 0:
                self._original_counts = [library.num_threads for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._reference_count += 1
        try:
            is_nested = threading.current_thread().name.startswith(_THREAD_NAME)
            yield 1 if is_nested else min(self._original_counts, default=0) or _read_thread_limit()
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    for library, count in zip(libraries, self._original_counts, strict=True):
                        library.set_num_threads(count)


limit_blas_threads = _BlasThreadLimiter().limit_threads


def imap[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, with one call in flight per thread.

    BLAS and nested calls inside `function` use one thread, unless there is only one item.
    """
    remaining = iter(items)
    first_items = list(itertools.islice(remaining, 2))
    has_several, items = len(first_items) > 1, itertools.chain(iter(first_items), remaining)
    del first_items  # otherwise they stay in memory until the iteration ends
    with limit_blas_threads() if has_several else nullcontext(1) as thread_count:
        if thread_count == 1:
            yield from map(function, items)
            return
        pool = _get_thread_pool(thread_count, os.getpid())
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def map_shares[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return `function(item)` for each of `items`, of which the calling thread computes one share.

    It suits calls of a millisecond. `imap` wakes its workers while the calling thread still runs,
    so the operating system often queues two of them on one core.
    """
    with limit_blas_threads() as thread_count:
        share_size = -(-len(items) // thread_count) or 1
        first_share, *shares = list(itertools.batched(items, share_size, strict=False)) or [()]
        pool = _get_thread_pool(thread_count, os.getpid())
        futures = [pool.submit(list, map(function, share)) for share in shares]
        results = list(map(function, first_share))
        return results + [result for future in futures for result in future.result()]


def _read_thread_limit() -> int:
    """Return the thread count that the environment sets, or else the number of usable cores."""
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            return int(outermost)
    return os.process_cpu_count() or 1


@cache
def _find_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool for `process_id`, which is in the key because a fork copies no threads."""
    return ThreadPoolExecutor(thread_count, _THREAD_NAME)
