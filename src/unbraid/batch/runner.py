"""The main loop of a batch job: read the corpus, submit tasks, and publish their results."""

import itertools
import shutil
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .. import progress
from ..audio import check_format
from ..corpus.utterance import Entry
from ..errors import UnbraidError, require_extra
from ..files import PathLike
from . import indexes
from .item_voices import load_shared_options, validate_voice_sources
from .job import Job
from .ledger import TargetDetails, open_ledger
from .outputs import OutputDirectory
from .planner import Planner, Task, build_metadata, iter_input_entries
from .pools import Pool, WorkerCrashError, open_pool
from .worker import ItemResult, format_os_error, process_items

_MAX_GROUP_ITEMS, _MAX_GROUP_BYTES = 64, 1 << 20
_GROUPS_PER_WORKER = 2  # one running and one queued
_ISOLATION_CRASH_COUNT, _MAX_CRASH_COUNT = 2, 3
_POLL_INTERVAL_S = 5


@dataclass
class Summary:
    """The numbers of entries of a run, by outcome."""

    made: int = 0
    kept: int = 0
    """Entries whose outputs an earlier run had made."""
    failed: int = 0
    duration_s: float = 0.0
    """The total duration of the entries that were made or kept."""
    utterance_count: int = 0
    utterance_duration_s: float = 0.0
    dropped_s: dict[str, float] = field(default_factory=dict)
    """The time in no utterance, by key of `DROP_REASONS`. Only "prepare" sets these three."""

    def add_details(self, details: TargetDetails) -> None:
        """Count the utterances and the dropped time of one prepared recording."""
        self.utterance_count += len(details.records)
        self.utterance_duration_s += sum(record["duration"] for record in details.records)
        for reason, duration_s in details.dropped_s.items():
            self.dropped_s[reason] = self.dropped_s.get(reason, 0) + duration_s


def format_duration(duration_s: float) -> str:
    """Return `duration_s` in seconds, minutes or hours, with its unit."""
    if (minutes := duration_s / 60) < 1:
        return f"{duration_s:.0f} s"
    return f"{minutes:.1f} min" if minutes < 60 else f"{minutes / 60:,.1f} h"


def run(
    job: Job,
    corpus: PathLike,
    output: PathLike,
    *,
    root: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Summary:
    """Bring the directory `output` up to date with `corpus`. Each failed entry is also a warning.

    Local workers are new processes, so a script must call this under `if __name__ == "__main__"`.

    Parameters
    ----------
    root : path, optional
        The base of a manifest's relative paths.
    jobs : int, optional
        The number of local processes; by default one for each core or entry, or one for a GPU.
    scheduler : str, optional
        The address of a Dask scheduler to use instead.
    force : bool
        Redo everything, and replace any existing file.
    """
    job, corpus, output_path = job.resolve_paths(), Path(corpus), Path(output).absolute()
    _validate_arguments(job, corpus, output_path)
    fingerprint = job.compute_fingerprint()

    def iter_entries() -> Iterator[Entry]:
        return iter_input_entries(job, corpus, None if root is None else Path(root), output_path)

    next(iter_entries())  # an unreadable corpus fails before the output directory is created
    pool = open_pool(jobs, scheduler, job.device, iter_entries())
    with closing(pool), open_ledger(output_path) as store:
        directory = OutputDirectory(store, force)
        if store.stored_version == 1:
            indexes.migrate_indexes(store)
        indexes.check_indexes(directory, job)
        store.start_run()
        directory.remove_temporary_files()
        try:
            with progress.show_bar("Starting", None) as update_progress:
                if progress.is_display_enabled():
                    arguments = iter_entries, update_progress
                    threading.Thread(target=_count_entries, args=arguments, daemon=True).start()
                runner = _Runner(job, fingerprint, directory, pool, update_progress)
                runner.process_entries(iter_entries())
            _write_indexes(job, directory)
            for target in store.iter_completed_targets() if job.clean == "prepare" else ():
                runner.summary.add_details(target.details or TargetDetails([], {}))
        finally:
            pool.close()  # so that no worker writes to a staging directory that is being removed
            directory.remove_temporary_files()
    return runner.summary


def _validate_arguments(job: Job, corpus: Path, output: Path) -> None:
    check_format(f"output{job.audio_suffix}", job.sample_format)
    if output.exists() and not output.is_dir():
        raise UnbraidError(f"{output} is a file, not a directory; choose another output.")
    index_paths = [output.resolve() / name for name in indexes.get_index_files(job)]
    is_inside = corpus.resolve().is_relative_to(output.resolve())
    if corpus.resolve() in index_paths or (is_inside and corpus.is_dir() and job.writes_audio):
        raise UnbraidError(f"Outputs in {output} could replace the inputs; choose another output.")
    validate_voice_sources(job)
    load_shared_options(job)
    job.load_voice_embeddings()
    if job.codec:
        with require_extra("codec"):
            import pyarrow  # noqa: F401 (fail now, not when the shards are written)


def _write_indexes(job: Job, output: OutputDirectory) -> None:
    indexes.write_manifest(output)
    if job.clean == "prepare":
        indexes.write_exports(output)
    if job.codec == "encode":
        from ..codec import Model

        indexes.write_shards(output, Model.load(job.model), job.levels)
    output.store.commit()
    if unlisted_count := output.store.count_unlisted_targets():
        warnings.warn(
            f"{unlisted_count:,} output(s) of the previous run stay in {output.path}, but "
            f"{indexes.MANIFEST} lists only those of this run's corpus.",
            stacklevel=1,
        )


def _count_entries(
    iter_entries: Callable[[], Iterator[Entry]], update_progress: Callable[..., None]
) -> None:
    """Read the corpus a second time, concurrently, to give the progress bar its total."""
    with suppress(UnbraidError, OSError, KeyError):  # the run reports these, or has ended
        update_progress(0, total=sum(1 for _ in iter_entries()))


class _TaskGroup(NamedTuple):
    tasks: list[Task]
    staging_directory: Path
    crash_count: int = 0


class _Runner:
    def __init__(
        self,
        job: Job,
        fingerprint: str,
        output: OutputDirectory,
        pool: Pool,
        update_progress: Callable[..., None],
    ) -> None:
        self.summary = Summary()
        self._job, self._fingerprint, self._pool = job, fingerprint, pool
        self._output, self._store, self._update_progress = output, output.store, update_progress
        self._in_flight: dict[Future, _TaskGroup] = {}
        self._retry_queue: deque[_TaskGroup] = deque()
        self._worker_count = 1

    def process_entries(self, entries: Iterator[Entry]) -> None:
        groups = self._group_tasks(self._plan_tasks(entries))
        while True:
            self._worker_count = self._pool.get_worker_count()
            while len(self._in_flight) < self._get_max_in_flight():
                group = self._retry_queue.popleft() if self._retry_queue else next(groups, None)
                if group is None:
                    break
                items = [task.item for task in group.tasks]
                arguments = self._job, self._fingerprint, group.staging_directory, items
                self._in_flight[self._pool.submit(process_items, *arguments)] = group
            if not self._in_flight:
                return
            for future in wait(self._in_flight, _POLL_INTERVAL_S, FIRST_COMPLETED).done:
                group = self._in_flight.pop(future)
                self._publish_results(self._collect_results(future, group))
                shutil.rmtree(group.staging_directory, ignore_errors=True)

    def _get_max_in_flight(self) -> int:
        """Return 1 while a task has crashed repeatedly, so that a crash identifies its cause."""
        groups = itertools.chain(self._in_flight.values(), self._retry_queue)
        is_isolating = any(group.crash_count >= _ISOLATION_CRASH_COUNT for group in groups)
        return 1 if is_isolating else _GROUPS_PER_WORKER * self._worker_count

    def _plan_tasks(self, entries: Iterator[Entry]) -> Iterator[Task]:
        planner = Planner(self._job, self._fingerprint, self._output)
        for entry in entries:
            if isinstance(entry, UnbraidError):
                self._store.add_error({}, str(entry))
                self._report_failure(str(entry))
                continue
            try:
                plan = planner.plan_utterance(entry)
            except (UnbraidError, OSError) as error:
                self._store.add_error(build_metadata(entry), str(error))
                self._report_failure(str(error))
                continue
            if isinstance(plan, Task):
                yield plan
            else:
                self.summary.kept += plan is not None
                self._advance_progress(plan or 0)

    def _group_tasks(self, tasks: Iterator[Task]) -> Iterator[_TaskGroup]:
        """Yield groups that start small, so that a small corpus still reaches every worker."""
        group: list[Task] = []
        for index, task in enumerate(tasks):
            group.append(task)
            max_count = min(_MAX_GROUP_ITEMS, 1 + index // (2 * self._worker_count))
            if len(group) >= max_count or sum(t.input_size for t in group) >= _MAX_GROUP_BYTES:
                yield _TaskGroup(group, self._output.make_staging_path())
                group = []
        if group:
            yield _TaskGroup(group, self._output.make_staging_path())

    def _collect_results(self, future: Future, group: _TaskGroup) -> list[tuple[Task, ItemResult]]:
        """Return the results of `group`, or queue its tasks singly if its worker crashed."""
        try:
            return list(zip(group.tasks, self._pool.get_result(future), strict=True))
        except WorkerCrashError:
            if group.crash_count < _MAX_CRASH_COUNT:
                self._retry_queue.extend(
                    _TaskGroup([task], self._output.make_staging_path(), group.crash_count + 1)
                    for task in group.tasks
                )
                return []
        [task] = group.tasks
        message = (
            f"Workers keep crashing on {task.item.utterance.path}; check it, and their memory."
        )
        return [(task, ItemResult(error=message))]

    def _publish_results(self, results: list[tuple[Task, ItemResult]]) -> None:
        for task, result in results:
            for message in result.warnings:
                _issue_warning(self._replace_staging_paths(message, result))
            if not result.error:
                with _record_output_error(task, result):
                    self._output.reserve_target(task.target, task.source, result.files)
        self._store.commit()
        for task, result in results:
            if not result.error:
                # Utterances of other settings would duplicate the speech of the new ones.
                is_exclusive = bool(result.details and self._store.get_details(task.target))
                with _record_output_error(task, result):
                    self._output.publish_target(
                        task.target, task.source, result.files, is_exclusive=is_exclusive
                    )
            if result.error:
                self._store.fail_entry(task.item.name, result.error)
                self._report_failure(result.error)
                continue
            sizes = {file: staged.size for file, staged in result.files.items()}
            codes = [result.codes[file] for file in sizes if file in result.codes]
            self._store.complete_target(
                task.target, task.signature, sizes, result.duration_s, codes, result.details
            )
            self.summary.made += 1
            self._advance_progress(result.duration_s)
        self._store.commit()

    def _replace_staging_paths(self, message: str, result: ItemResult) -> str:
        """Return `message` with the final path of each file of `result` that it names."""
        for file, staged in result.files.items():
            message = message.replace(str(staged.path), str(self._output.path / file))
        return message

    def _report_failure(self, message: str) -> None:
        _issue_warning(message)
        self.summary.failed += 1
        self._advance_progress(0)

    def _advance_progress(self, duration_s: float) -> None:
        self.summary.duration_s += duration_s
        self._update_progress(1, f"{format_duration(self.summary.duration_s)} of audio")


def _issue_warning(message: str) -> None:
    # Without a registry, Python does not store each of perhaps millions of messages.
    warnings.warn_explicit(message, UserWarning, __file__, 0)


@contextmanager
def _record_output_error(task: Task, result: ItemResult) -> Iterator[None]:
    try:
        yield
    except (UnbraidError, UnicodeEncodeError) as error:
        result.error = str(error)
    except OSError as error:
        result.error = format_os_error(error, task.target)
