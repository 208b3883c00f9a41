"""Worker pools: local processes or a Dask cluster, both with `concurrent.futures` futures."""

import itertools
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from .. import parallel
from ..errors import UnbraidError, require_extra

_MAX_JOBS = 1024
_CONNECT_TIMEOUT_S = 10


class WorkerCrashError(Exception):
    """The process that was running a task died."""


class Pool(Protocol):
    def get_worker_count(self) -> int: ...

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future: ...

    def get_result(self, future: Future) -> Any:
        """Return the result of a finished `future`, or raise `WorkerCrashError`."""

    def close(self) -> None:
        """Stop at once, dropping unfinished work."""


def open_pool(
    jobs: int | None, scheduler: str | None, device: str, entries: Iterable[object]
) -> Pool:
    """Return the cluster of `scheduler`, or else `jobs` local processes that run on `device`.

    By default there are no more processes than `entries`, and they share all the cores as threads.
    """
    if scheduler is not None and jobs is not None:
        raise UnbraidError("A cluster has its own workers; give `jobs` or `scheduler`, not both.")
    if scheduler is not None:
        return _DaskPool(scheduler)
    if jobs is not None and not 1 <= jobs <= _MAX_JOBS:
        raise UnbraidError(f"`jobs` must be from 1 to {_MAX_JOBS}, got {jobs}.")
    with parallel.limit_blas_threads() as core_count:
        # Each process would put its own CUDA context and copy of the model on the same GPU.
        max_count = 1 if device.startswith("cuda") else core_count
    worker_count = jobs or sum(1 for _ in itertools.islice(entries, max_count))
    return _LocalPool(worker_count, max(1, core_count // worker_count))


class _LocalPool:
    def __init__(self, worker_count: int, thread_count: int) -> None:
        self._worker_count, self._thread_count = worker_count, thread_count
        self._executor: ProcessPoolExecutor | None = self._create_executor()

    def get_worker_count(self) -> int:
        return self._worker_count

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        if self._executor is not None:
            with suppress(BrokenProcessPool):
                return self._executor.submit(function, *arguments)
        self.close()
        self._executor = self._create_executor()
        return self._executor.submit(function, *arguments)

    def get_result(self, future: Future) -> Any:
        try:
            return future.result()
        except BrokenProcessPool as error:
            raise WorkerCrashError from error

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.kill_workers()

    def _create_executor(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")  # forking a process with threads can hang
        return ProcessPoolExecutor(
            self._worker_count, context, _initialize_worker, (self._thread_count,)
        )


def _initialize_worker(thread_count: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(thread_count)
    threadpool_limits(thread_count)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class _DaskPool:
    def __init__(self, address: str) -> None:
        with require_extra("cluster"):
            import distributed

        try:
            distributed.comm.get_address_host(address)  # Client hangs on an unknown scheme
            self._client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UnbraidError(
                f"No Dask scheduler answers at {address}; start one, or omit `scheduler`."
            ) from error
        self._address, self._executor = address, self._client.get_executor(pure=False)
        # The client would log a traceback for a lost connection, which is reported as an error.
        self._logger = logging.getLogger("distributed.client")
        self._previous_log_level = self._logger.level
        self._logger.setLevel(logging.CRITICAL)

    def get_worker_count(self) -> int:
        """Return at least 1, so that an adaptive cluster receives work and scales up."""
        with self._report_lost_scheduler():
            return max(1, sum(self._client.nthreads().values()))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        with self._report_lost_scheduler():
            return self._executor.submit(function, *arguments)

    def get_result(self, future: Future) -> Any:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            raise WorkerCrashError from error
        except CancelledError:  # which the client does to every future when it is disconnected
            with self._report_lost_scheduler():
                raise

    def close(self) -> None:
        self._client.close()
        self._logger.setLevel(self._previous_log_level)

    @contextmanager
    def _report_lost_scheduler(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the type depends on the stage of the client's shutdown
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise UnbraidError(
                f"The connection to the Dask scheduler at {self._address} was lost; start it "
                "again, and run the same command to resume."
            ) from error
