"""Assign each entry of a corpus its output name, and decide whether it needs to be processed."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..audio.discovery import walk_directory
from ..corpus import Utterance, read_corpus
from ..corpus.reader import MANIFEST, read_manifest_labels
from ..corpus.utterance import Entry, Lookup
from ..errors import UnbraidError
from .item_voices import VoiceFinder
from .job import Job
from .outputs import OutputDirectory
from .worker import Item

_MAX_FILENAME_BYTES = 255
_BYTES_PER_S = 16_000  # typical of compressed speech; estimates the size of a segment


class Task(NamedTuple):
    item: Item
    target: str
    source: str
    """Identifies the input, whatever its content: its real path, time span and channels."""
    signature: str
    """Changes with the input's size and modification time, and with the job's fingerprint."""
    input_size: int
    """In bytes, as an estimate of the processing time."""


def iter_input_entries(
    job: Job, corpus: Path, root: Path | None, output_directory: Path
) -> Iterator[Entry]:
    """Yield the entries of `corpus`, which for a decoding `job` is a directory of token files."""
    if job.codec != "decode":
        return read_corpus(corpus, root=root, skip=output_directory)
    directory = corpus.parent if corpus.name == MANIFEST else corpus
    if not directory.is_dir():
        raise UnbraidError(f"{corpus} is not a directory; give one that holds .sec files.")
    return _iter_token_files(Path(os.path.abspath(directory)))  # noqa: PTH100


def _iter_token_files(corpus: Path) -> Iterator[Utterance]:
    """Yield each .sec file, with the text and speaker that the nearest manifest gives for it."""

    @lru_cache(maxsize=256)
    def find_labels(directory: Path) -> Lookup[tuple[str | None, str | None]]:
        if (directory / MANIFEST).is_file() or directory == directory.parent:
            return read_manifest_labels(directory)
        return find_labels(directory.parent)

    file_count = 0
    for directory, names in walk_directory(corpus):
        for path in (directory / name for name in names if name.lower().endswith(".sec")):
            text, speaker = find_labels(directory).get(str(path.with_suffix(""))) or (None, None)
            name = path.relative_to(corpus).with_suffix("").as_posix()
            file_count += 1
            yield Utterance(name, path, text, speaker, id_is_given=False)
    if not file_count:
        raise UnbraidError(f"{corpus} holds no .sec files; give a directory of them.")


class Planner:
    """Turns the utterances of one run into tasks, and lists them in the ledger."""

    def __init__(self, job: Job, fingerprint: str, output: OutputDirectory) -> None:
        self._job, self._fingerprint, self._output = job, fingerprint, output
        self._store, self._real_output_path = output.store, output.path.resolve()
        self._voice_finder = VoiceFinder(job)

    def plan_utterance(self, utterance: Utterance) -> Task | float | None:
        """Return a task; the duration in seconds if it is already done; or None for a duplicate."""
        path = utterance.path.absolute()
        location = _format_source(path, utterance)
        if not (name := self._assign_name(utterance, location)):
            return None
        if not path.is_file():
            raise UnbraidError(
                f"{path} does not exist or is not a file; check the path and `root`."
            )
        real_path = path.resolve()
        if self._job.writes_audio and real_path.is_relative_to(self._real_output_path):
            raise UnbraidError(f"{path} lies in the output directory; choose another output.")
        status, target = path.stat(), self._job.get_target(name)
        source, state = (
            _format_source(real_path, utterance),
            f"{status.st_size} {status.st_mtime_ns}",
        )
        if voices := self._voice_finder.find_voices(utterance):
            state += f" {voices}"
        signature = _hash_signature(f"{self._fingerprint} {source} {state}")

        duration_s = None
        if not self._output.force:
            duration_s = self._store.get_completed_duration(target, signature)
            if duration_s is None:
                duration_s = self._get_version_1_duration(target, f"{location} {state}")
        if duration_s is None:
            self._output.check_target(target, source, self._job.suffix)
        self._store.add_entry(name, location, target, build_metadata(utterance))
        if duration_s is not None:
            return duration_s
        input_size = status.st_size
        if utterance.end_s is not None:
            input_size = min(
                input_size, round(_BYTES_PER_S * (utterance.end_s - utterance.start_s))
            )
        item = Item(replace(utterance, path=path), name, voices)
        return Task(item, target, source, signature, input_size)

    def _get_version_1_duration(self, target: str, input_state: str) -> float | None:
        """Return the duration of `target` if unbraid 0.2.0 made it from this input and settings.

        Its ledger has no digests to prove that such a file is unedited, so the file is kept.
        """
        files = self._store.get_target_files(target)
        if not files or self._store.get_file_records(next(iter(files))):
            return None
        signature = _hash_signature(f"{self._version_1_fingerprint} {input_state}")
        if (duration_s := self._store.get_completed_duration(target, signature)) is not None:
            warnings.warn(
                f"{self._output.path} has outputs of unbraid 0.2.0, which are kept; pass "
                "`force=True` to make them again.",
                stacklevel=1,
            )
        return duration_s

    @cached_property
    def _version_1_fingerprint(self) -> str:
        return self._job.compute_fingerprint(ledger_version=1)

    def _assign_name(self, utterance: Utterance, location: str) -> str | None:
        """Return the output's path without its suffix, or None if `location` already has one."""
        *directories, stem = parts = utterance.id.split("/")
        for part in parts:
            # `Path.name` differs for a part with a separator or a drive of this platform.
            if (
                part in ("", "..")
                or "\0" in part
                or Path(part).name != part
                or part.startswith(".unbraid-")
            ):
                raise UnbraidError(
                    f"The id {utterance.id!r} is not a valid path in the output directory, "
                    f"because of its part {part!r}; change it."
                )
        prefix = "".join(_shorten_name(part, _MAX_FILENAME_BYTES) + "/" for part in directories)
        # A name that collides gets a tag from its own location, which other entries cannot change.
        tags = [""] if utterance.id_is_given else ["", f"-{_hash_name(location)}"]
        for tag in tags:
            name = prefix + _shorten_name(stem + tag, _MAX_FILENAME_BYTES - len(self._job.suffix))
            if (owner := self._store.get_source(name)) in (None, location):
                return None if owner else name
        raise UnbraidError(f"The id {utterance.id!r} is used twice; make the ids differ.")


def build_metadata(utterance: Utterance) -> dict[str, Any]:
    """Return the fields of the manifest that describe the input `utterance`."""
    metadata = {
        "id": utterance.id,
        "source": str(utterance.path.absolute()),
        "source_start": utterance.start_s or None,
        "source_end": utterance.end_s,
        "text": utterance.text,
        "speaker": utterance.speaker,
    }
    return {name: value for name, value in metadata.items() if value is not None}


def _format_source(path: Path, utterance: Utterance) -> str:
    return json.dumps([str(path), utterance.start_s, utterance.end_s, utterance.channels])


def _hash_signature(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=12).hexdigest()


def _hash_name(text: str) -> str:
    return hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=4).hexdigest()


def _shorten_name(name: str, max_bytes: int) -> str:
    """Return `name`, or if its UTF-8 exceeds `max_bytes`, its start and a hash of all of it."""
    if len(encoded := name.encode(errors="replace")) <= max_bytes:
        return name
    tag = f"-{_hash_name(name)}"
    return encoded[: max_bytes - len(tag)].decode(errors="ignore") + tag
