"""The files that describe an output directory: its manifest, its errors and its Parquet shards."""

import hashlib
import itertools
import json
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..corpus.reader import MANIFEST
from ..files import atomic_write
from .exports import EXPORTS
from .job import Job
from .ledger import CompletedTarget, FileRecord, JobStateStore
from .outputs import OutputDirectory, StagedFile, compute_digest

if TYPE_CHECKING:
    import pyarrow

    from ..codec import Model

ERRORS, SHARDS = "errors.jsonl", "parquet/"

_SOURCE = "index"  # the source in the records of these files, which describe all inputs
_SIDECAR_SUFFIXES = (".rttm", ".vtt", ".json")  # these accompany stems, and get no manifest line
_SHARD_TARGET_COUNT, _ROW_GROUP_TARGET_COUNT = 20_000, 500


def get_index_files(job: Job) -> list[str]:
    """Return the names of the JSON Lines files that `job` may write."""
    return [MANIFEST, ERRORS, *(EXPORTS if job.clean == "prepare" else [])]


def check_indexes(output: OutputDirectory, job: Job) -> None:
    """Raise before the work if an index file of `job` is the user's, or has been edited."""
    shards = _find_shards(output.path) if job.codec == "encode" else []
    for file in [*get_index_files(job), *shards]:
        output.check_file(file, _SOURCE)


def migrate_indexes(store: JobStateStore) -> None:
    """Record the index files of a version 1 ledger, which has no digests.

    A manifest that differs from the ledger's entries may have been edited, and is backed up.
    """
    directory = store.output_directory
    for file in [MANIFEST, ERRORS, *_find_shards(directory)]:
        path, sizes = directory / file, store.get_target_files(file)
        if (
            sizes is None
            or not path.is_file()
            or sizes.get(file) not in (None, path.stat().st_size)
        ):
            continue
        if file in (MANIFEST, ERRORS):
            records = _iter_manifest_records(store) if file == MANIFEST else store.iter_errors()
            with path.open("rb") as lines:
                pairs = itertools.zip_longest(lines, map(_format_line, records))
                is_unchanged = all(
                    (line or b"").rstrip() == (other or b"").rstrip() for line, other in pairs
                )
            if not is_unchanged:
                backup = path.with_name(f"{file}.{compute_digest(path)[:8]}.bak")
                with atomic_write(backup, force=True) as temporary:
                    shutil.copyfile(path, temporary)
                warnings.warn(
                    f"{path} differs from the ledger; it is kept as {backup}.", stacklevel=1
                )
        store.add_file_record(file, FileRecord(compute_digest(path), path.stat().st_size, _SOURCE))


def write_manifest(output: OutputDirectory) -> None:
    """Write a line for each output, so that the manifest is itself a corpus, and the errors."""
    _write_records(output, MANIFEST, _iter_manifest_records(output.store))
    errors = output.store.iter_errors()
    if first := next(errors, None):
        _write_records(output, ERRORS, itertools.chain([first], errors))
    else:
        output.remove_stale_file(ERRORS, _SOURCE)


def write_exports(output: OutputDirectory) -> None:
    """Write the manifest of prepared utterances again in the formats of other libraries."""
    for file, convert_record in EXPORTS.items():
        records = _iter_manifest_records(output.store)
        _write_records(output, file, (convert_record(record, output.path) for record in records))


def write_shards(output: OutputDirectory, model: Model, level_count: int | None) -> None:
    """Write the shards whose rows have changed, and remove those that are no longer needed.

    `level_count` is the job's `levels`.
    """
    import pyarrow.parquet

    schema, stale_files = _build_schema(model, level_count), set(_find_shards(output.path))
    targets = output.store.iter_completed_targets()
    for index, shard in enumerate(itertools.batched(targets, _SHARD_TARGET_COUNT)):
        file = f"{SHARDS}train-{index:05}.parquet"
        stale_files.discard(file)
        signature = hashlib.blake2s(json.dumps([schema.names, shard]).encode()).hexdigest()
        if output.store.get_completed_duration(file, signature) is not None:
            continue
        with (
            _stage_index(output, file, signature) as path,
            path.open("wb") as stream,
            pyarrow.parquet.ParquetWriter(stream, schema, compression="zstd") as writer,
        ):
            for group in itertools.batched(shard, _ROW_GROUP_TARGET_COUNT):
                rows = _build_rows(output.store, group, model)
                writer.write_table(pyarrow.Table.from_pylist(rows, schema))
    for file in stale_files:
        output.remove_stale_file(file, _SOURCE)


def _find_shards(directory: Path) -> list[str]:
    return [SHARDS + path.name for path in (directory / SHARDS).glob("train-*.parquet")]


@contextmanager
def _stage_index(output: OutputDirectory, file: str, signature: str = "") -> Iterator[Path]:
    """Yield a path to write, and publish it as `file` if the block succeeds."""
    path = output.make_staging_path()
    yield path
    files = {file: StagedFile.from_path(path)}
    output.reserve_target(file, _SOURCE, files)
    output.store.commit()
    output.publish_target(file, _SOURCE, files)
    output.store.complete_target(file, signature, {file: files[file].size})


def _build_manifest_records(target: CompletedTarget) -> list[dict[str, Any]]:
    if target.details:
        return [record | {"source": target.metadata["source"]} for record in target.details.records]
    return [
        target.metadata
        | {"duration": target.duration_s, "id": file.rpartition(".")[0], "path": file}
        for file in target.files
        if not file.endswith(_SIDECAR_SUFFIXES)
    ]


def _iter_manifest_records(store: JobStateStore) -> Iterator[dict[str, Any]]:
    return itertools.chain.from_iterable(
        map(_build_manifest_records, store.iter_completed_targets())
    )


def _build_rows(
    store: JobStateStore, targets: Iterable[CompletedTarget], model: Model
) -> list[dict[str, Any]]:
    return [
        {name: _replace_surrogates(value) for name, value in record.items()}
        | {"channel": channel, "codes": list(codes.astype(np.int32))}
        | {"vocabulary_sizes": model.vocabulary_sizes[: len(codes)], "model": model.fingerprint}
        for target in targets
        for record, channels in _iter_record_codes(store, target)
        for channel, codes in channels.items()
    ]


def _iter_record_codes(
    store: JobStateStore, target: CompletedTarget
) -> Iterator[tuple[dict[str, Any], dict[int, np.ndarray]]]:
    """Yield each manifest record of `target` with the codes of its token file, by channel."""
    token_files = [file for file in target.files if file.endswith(".sec")]
    codes = dict(zip(token_files, store.get_codes(target.target), strict=True))
    for record in _build_manifest_records(target):
        yield record, codes[record.get("tokens", record["path"])]


def _build_schema(model: Model, level_count: int | None) -> pyarrow.Schema:
    import pyarrow

    columns = {
        **dict.fromkeys(["id", "text", "speaker"], pyarrow.string()),
        "duration": pyarrow.float64(),
        "channel": pyarrow.int32(),
        "codes": pyarrow.list_(pyarrow.list_(pyarrow.int32())),
        "vocabulary_sizes": pyarrow.list_(pyarrow.int32()),
        "model": pyarrow.string(),
    }
    vocabulary_sizes = model.vocabulary_sizes[: level_count or model.default_level_count]
    metadata = {"vocabulary_sizes": json.dumps(vocabulary_sizes), "model": model.fingerprint}
    return pyarrow.schema(columns, metadata)


def _replace_surrogates(value: object) -> object:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _format_line(record: dict[str, Any]) -> bytes:
    # The undecodable bytes of a file name become JSON escapes.
    return (json.dumps(record, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _write_records(output: OutputDirectory, file: str, records: Iterable[dict[str, Any]]) -> None:
    with _stage_index(output, file) as path, path.open("wb") as stream:
        stream.writelines(map(_format_line, records))
