"""The state of an output directory between runs: which outputs exist, and what produced them.

It is an SQLite file, so that memory use is constant and a killed run leaves it consistent.

- `targets`: each file or directory of stems, with the signature of the input and the settings.
- `details`: for a target of utterances, their manifest records and the time that was dropped.
- `outputs`: the digest of each file that a run wrote, and the input that it was made from.
- `entries`: the corpus of the current run, in order.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ..errors import UnbraidError
from ..files import normalize_filename

FILENAME = ".unbraid-ledger.sqlite"
VERSION = 2

_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS targets (
        target BLOB PRIMARY KEY, signature TEXT, seconds REAL, files TEXT, codes BLOB
    );
    CREATE TABLE IF NOT EXISTS details (target BLOB PRIMARY KEY, details TEXT);
    CREATE TABLE IF NOT EXISTS outputs (
        file BLOB, digest TEXT, size INTEGER, source TEXT, PRIMARY KEY (file, digest, source)
    );
    CREATE TABLE IF NOT EXISTS entries (
        key BLOB UNIQUE, source TEXT, target BLOB, facts TEXT, error TEXT
    );
    COMMIT;
"""


class FileRecord(NamedTuple):
    """The content of an output file when it was written, and the input that it was made from."""

    digest: str
    size: int
    source: str


class TargetDetails(NamedTuple):
    """The result of preparing one recording, besides its files."""

    records: list[dict[str, Any]]
    dropped_s: dict[str, float]


class CompletedTarget(NamedTuple):
    target: str
    signature: str
    metadata: dict[str, Any]
    duration_s: float
    files: list[str]
    details: TargetDetails | None


class JobStateStore:
    """The tables of a ledger. File names are relative to `output_directory`, with `/`."""

    def __init__(self, database: sqlite3.Connection, output_directory: Path) -> None:
        self._database, self.output_directory = database, output_directory
        self.commit = database.commit
        self.stored_version: int = self._fetch_row("PRAGMA user_version")[0]

    def start_run(self) -> None:
        """Clear the entries of the previous run, and mark the ledger as the current version."""
        self._database.execute("CREATE TEMP TABLE previous_targets (target BLOB)")
        self._database.execute(
            "INSERT INTO previous_targets SELECT target FROM entries "
            "JOIN targets USING (target) WHERE error IS NULL AND signature IS NOT NULL"
        )
        self._database.execute("DELETE FROM entries")
        self._database.execute(f"PRAGMA user_version = {VERSION}")

    def count_unlisted_targets(self) -> int:
        """Return how many targets of the previous run's manifest this run's will not list."""
        return self._fetch_row(
            "SELECT count(*) FROM (SELECT target FROM previous_targets "
            "EXCEPT SELECT target FROM entries)"
        )[0]

    def get_source(self, name: str) -> str | None:
        """Return the source that this run has assigned `name` to, in any letter case."""
        query = "SELECT source FROM entries WHERE key = ?"
        row = self._fetch_row(query, _encode(normalize_filename(name)))
        return row and row[0]

    def add_entry(self, name: str, source: str, target: str, metadata: dict[str, Any]) -> None:
        values = _encode(normalize_filename(name)), source, _encode(target), json.dumps(metadata)
        self._database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, NULL)", values)

    def add_error(self, metadata: dict[str, Any], message: str) -> None:
        values = json.dumps(metadata), json.dumps(message)
        self._database.execute("INSERT INTO entries (facts, error) VALUES (?, ?)", values)

    def fail_entry(self, name: str, message: str) -> None:
        values = json.dumps(message), _encode(normalize_filename(name))
        self._database.execute("UPDATE entries SET error = ? WHERE key = ?", values)

    def get_completed_duration(self, target: str, signature: str) -> float | None:
        """Return the seconds of audio in `target`, if it has `signature` and its files' sizes."""
        query = "SELECT seconds, files FROM targets WHERE target = ? AND signature = ?"
        if not (row := self._fetch_row(query, _encode(target), signature)):
            return None
        for file, size in json.loads(row[1]).items():
            path = self.output_directory / file
            if not path.is_file() or path.stat().st_size != size:
                return None
        return row[0]

    def get_target_files(self, target: str) -> dict[str, int] | None:
        """Return the files and sizes last recorded for `target`, or None if it is unknown."""
        row = self._fetch_row("SELECT files FROM targets WHERE target = ?", _encode(target))
        return row and json.loads(row[0])

    def start_target(self, target: str) -> None:
        """Mark `target` as incomplete, before any of its files is replaced."""
        self._database.execute(
            "INSERT INTO targets (target, files) VALUES (?, '{}') "
            "ON CONFLICT DO UPDATE SET signature = NULL",
            [_encode(target)],
        )

    def complete_target(
        self,
        target: str,
        signature: str,
        file_sizes: dict[str, int],
        duration_s: float = 0.0,
        codes: list[dict[int, np.ndarray]] | None = None,
        details: TargetDetails | None = None,
    ) -> None:
        """Mark `target` as complete. `codes` has, for each token file, its channels by index."""
        arrays = {}
        for index, channels in enumerate(codes or []):
            stacked = np.stack(list(channels.values()))
            arrays[str(index)] = np.ascontiguousarray(stacked, np.min_scalar_type(stacked.max()))
            if list(channels) != list(range(len(channels))):
                arrays[f"{index}.channels"] = np.array(list(channels))
        packed = safetensors.numpy.save(arrays)
        self._database.execute(
            "UPDATE targets SET signature = ?, seconds = ?, files = ?, codes = ? WHERE target = ?",
            (signature, duration_s, json.dumps(file_sizes), packed, _encode(target)),
        )
        self._database.execute("DELETE FROM details WHERE target = ?", [_encode(target)])
        if details:
            values = _encode(target), json.dumps(details)
            self._database.execute("INSERT INTO details VALUES (?, ?)", values)

    def get_details(self, target: str) -> TargetDetails | None:
        """Return the `details` that `complete_target` was last given."""
        row = self._fetch_row("SELECT details FROM details WHERE target = ?", _encode(target))
        return row and TargetDetails(*json.loads(row[0]))

    def get_codes(self, target: str) -> list[dict[int, np.ndarray]]:
        """Return the `codes` that `complete_target` was given."""
        packed = self._fetch_row("SELECT codes FROM targets WHERE target = ?", _encode(target))[0]
        arrays = safetensors.numpy.load(packed)
        return [
            dict(zip(map(int, indices), arrays[key], strict=True))
            for key in sorted(filter(str.isdigit, arrays), key=int)
            for indices in [arrays.get(f"{key}.channels", range(len(arrays[key])))]
        ]

    def get_file_records(self, file: str) -> list[FileRecord]:
        """Return the record of `file`; there are two while it is being replaced."""
        query = "SELECT digest, size, source FROM outputs WHERE file = ?"
        return [FileRecord(*row) for row in self._database.execute(query, [_encode(file)])]

    def add_file_record(self, file: str, record: FileRecord) -> None:
        query = "INSERT OR IGNORE INTO outputs VALUES (?, ?, ?, ?)"
        self._database.execute(query, (_encode(file), *record))

    def delete_file_records(self, file: str) -> None:
        self._database.execute("DELETE FROM outputs WHERE file = ?", [_encode(file)])

    def iter_completed_targets(self) -> Iterator[CompletedTarget]:
        """Yield the target of each entry that succeeded, in the order of the corpus."""
        query = """SELECT target, signature, facts, seconds, files FROM entries
                   JOIN targets USING (target) WHERE error IS NULL ORDER BY entries.rowid"""
        for key, signature, metadata, duration_s, sizes in self._database.execute(query):
            target, files = _decode(key), list(json.loads(sizes))
            details = self.get_details(target)
            yield CompletedTarget(
                target, signature, json.loads(metadata), duration_s, files, details
            )

    def iter_incomplete_targets(self) -> Iterator[str]:
        query = "SELECT target FROM targets WHERE signature IS NULL ORDER BY target"
        return (_decode(target) for (target,) in self._database.execute(query))

    def iter_errors(self) -> Iterator[dict[str, Any]]:
        query = "SELECT facts, error FROM entries WHERE error IS NOT NULL ORDER BY rowid"
        for metadata, error in self._database.execute(query):
            yield json.loads(metadata) | {"error": json.loads(error)}

    def _fetch_row(self, query: str, *values: Any) -> Any:
        return self._database.execute(query, values).fetchone()


@contextmanager
def open_ledger(output_directory: Path) -> Iterator[JobStateStore]:
    """Open the ledger of `output_directory` with an exclusive lock, which excludes other runs."""
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(output_directory / FILENAME, timeout=0.5)) as database:
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise UnbraidError(
                    f"The ledger in {output_directory} has version {version}; upgrade unbraid."
                )
            database.executescript(_SCHEMA)
            yield JobStateStore(database, output_directory)
    except sqlite3.DatabaseError as error:
        remedy = {
            "SQLITE_BUSY": "wait for the other run that is writing there",
            "SQLITE_NOTADB": f"delete {FILENAME} there, and pass `force=True`",
            "SQLITE_CORRUPT": f"delete {FILENAME} there, and pass `force=True`",
        }.get(error.sqlite_errorname, "make sure that it is writable and has room, and run again")
        raise UnbraidError(
            f"Cannot update the ledger in {output_directory} ({error}); {remedy}."
        ) from error


def _encode(text: str) -> bytes:
    """Return a BLOB for `text`: file names need not be valid Unicode, but SQLite's text must."""
    return text.encode(errors="surrogatepass")


def _decode(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")
