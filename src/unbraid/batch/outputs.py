"""Moving finished files into the output directory without replacing anything of the user's.

Files are first written to a staging directory. A file's digest is committed to the ledger before
it is moved, so that after a crash at any point each file that a run has written has a
record. A file is replaced only if it matches a record with the same source, or with `force`.
"""

import hashlib
import itertools
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import UnbraidError
from ..files import TEMPORARY_NAMES, atomic_write, check_outputs
from .ledger import FileRecord, JobStateStore


class StagedFile(NamedTuple):
    """A complete file in a staging directory."""

    path: Path
    digest: str
    size: int

    @classmethod
    def from_path(cls, path: Path) -> StagedFile:
        return cls(path, compute_digest(path), path.stat().st_size)


def compute_digest(path: Path) -> str:
    """Return the first 128 bits of the SHA-256 of the file `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class OutputDirectory:
    """The only writer of an output directory's visible files."""

    def __init__(self, store: JobStateStore, force: bool) -> None:
        self.path, self.store, self.force = store.output_directory, store, force

    def make_staging_path(self) -> Path:
        """Return an unused path that `remove_temporary_files` will remove."""
        return self.path / TEMPORARY_NAMES.replace("*", secrets.token_hex(8))

    def check_target(self, target: str, source: str, suffix: str) -> None:
        """Raise before the work if `target` has a file with `suffix` that must not be replaced.

        This compares sizes only; `check_file` compares digests when the new files are ready.
        """
        files: Iterable[str] = [target]
        if target.endswith("/"):
            existing = (target + path.name for path in (self.path / target).glob(f"*{suffix}"))
            files = self.store.get_target_files(target) or existing
        for file in files:
            if file.endswith(suffix):
                self.check_file(file, source, compare_digests=False)

    def check_file(self, file: str, source: str, *, compare_digests: bool = True) -> None:
        """Raise `UnbraidError` unless `file` is absent, or the unchanged output for `source`."""
        path = self.path / file
        check_outputs([path], force=True)
        if self.force or not path.exists():
            return
        if not (records := self.store.get_file_records(file)):
            reason = "already exists, and the ledger has no checksum of it"
        elif not (records := [record for record in records if record.source == source]):
            reason = "was made from another input"
        elif not self._matches_record(path, records, compare_digests):
            reason = "has been changed since it was made"
        else:
            return
        raise UnbraidError(
            f"{path} {reason}; move it, choose another output directory, or pass `force=True` "
            "to replace it."
        )

    def reserve_target(self, target: str, source: str, files: Mapping[str, StagedFile]) -> None:
        """Check and record `files`. Commit the store, and then call `publish_target`."""
        for file in files:
            self.check_file(file, source)
        self.store.start_target(target)
        for file, staged in files.items():
            self.store.add_file_record(file, FileRecord(staged.digest, staged.size, source))

    def publish_target(
        self,
        target: str,
        source: str,
        files: Mapping[str, StagedFile],
        *,
        is_exclusive: bool = False,
    ) -> None:
        """Move `files` to their paths, and remove the files that `target` no longer has.

        Those in a format that none of `files` has are kept, unless `is_exclusive` is set.
        """
        for file, staged in files.items():
            with atomic_write(self.path / file, force=True) as temporary:
                shutil.move(staged.path, temporary)
            self.store.delete_file_records(file)
            self.store.add_file_record(file, FileRecord(staged.digest, staged.size, source))
        suffixes = {Path(file).suffix for file in files}
        for file, size in (self.store.get_target_files(target) or {}).items():
            path = self.path / file
            if file in files or not (is_exclusive or path.suffix in suffixes) or not path.is_file():
                continue
            records = [item for item in self.store.get_file_records(file) if item.source == source]
            if self._matches_record(path, records) or (self.force and path.stat().st_size == size):
                self._remove_file(file)

    def remove_stale_file(self, file: str, source: str) -> None:
        """Remove `file` if it is the unchanged output for `source`, and raise if it is not."""
        self.check_file(file, source)
        self._remove_file(file)

    def remove_temporary_files(self) -> None:
        """Remove staging directories, and partial files beside incomplete targets."""
        directories = (name.rpartition("/")[0] for name in self.store.iter_incomplete_targets())
        for directory, _ in itertools.groupby(itertools.chain([""], directories)):
            for path in (self.path / directory).glob(TEMPORARY_NAMES):
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)

    def _remove_file(self, file: str) -> None:
        (self.path / file).unlink(missing_ok=True)
        self.store.delete_file_records(file)

    @staticmethod
    def _matches_record(
        path: Path, records: list[FileRecord], compare_digests: bool = True
    ) -> bool:
        size = path.stat().st_size
        digests = [record.digest for record in records if record.size == size]
        return bool(digests) and (not compare_digests or compute_digest(path) in digests)
