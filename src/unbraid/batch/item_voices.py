"""Voices that vary by entry: true sources matched by file name, or the rows of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..audio import find_audio
from ..audio.discovery import SUFFIXES
from ..corpus import Utterance
from ..corpus.utterance import Lookup
from ..errors import UnbraidError
from ..files import validate_filename
from ..separation.options import SeparationOptions
from ..separation.recipe import Preset, Recipe
from ..separation.voice import Voice
from ..separation.voice_loading import load_voices
from ..text_files import Row, read_table
from .job import Job

_ID_COLUMNS = ("id", "mixture_id")
_MAX_CACHED_VOICES = 128  # in each worker; a voice learned from audio takes up to 3 MB


class ItemVoice(NamedTuple):
    stem_name: str
    path: Path
    state: str
    """The sizes and modification times of the files at `path`."""


class VoiceFinder:
    """Finds the voices of each entry, from the `oracle` or the `voice_table` of `job`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rows = Lookup(_iter_rows(job.voice_table) if job.voice_table else ())
        self._read_state = lru_cache(maxsize=1024)(_read_state)

    def find_voices(self, utterance: Utterance) -> tuple[ItemVoice, ...]:
        """Return the voices of `utterance`, which are none if the job has the same for all."""
        keys = utterance.id, utterance.path.stem
        if self._job.voice_table:
            paths = self._find_listed_paths(keys)
        else:
            paths = [
                (directory.name, _find_source(directory, keys, utterance.path.suffix))
                for directory in self._job.oracle
            ]
        return tuple(ItemVoice(name, path, self._read_state(path)) for name, path in paths)

    def _find_listed_paths(self, keys: tuple[str, str]) -> list[tuple[str, Path]]:
        if not (row := self._rows.get(keys[0]) or self._rows.get(keys[1])):
            raise UnbraidError(
                f"{self._job.voice_table} has no row with the id {keys[0]}; add one."
            )
        cells = {name: cell for name, cell in row.values.items() if name not in _ID_COLUMNS}
        if not cells:
            raise UnbraidError(f"{row} has no voice; add a path for each speaker.")
        paths = [(name, row.resolve_path(cell, row.file.parent)) for name, cell in cells.items()]
        for name, path in paths:
            validate_filename(name, f"A column of {row.file}")
            if not path.exists():
                raise UnbraidError(f"{row} has {name} {path}, which does not exist; correct it.")
        return paths


def validate_voice_sources(job: Job) -> None:
    """Reject an `oracle` or `voice_table` of `job` that would fail for every entry."""
    for directory in job.oracle:
        if not directory.is_dir():
            raise UnbraidError(f"`oracle` {directory} is not a directory of true sources.")
    if job.voice_table:
        next(_iter_rows(job.voice_table), None)


def load_shared_options(job: Job) -> SeparationOptions:
    """Return the separation options of `job`, with the models that all entries share loaded."""
    options = job.build_separation_options()
    return options if job.has_item_voices else options.load_models()


def add_item_voices(options: SeparationOptions, voices: Sequence[ItemVoice]) -> SeparationOptions:
    """Return `options` with an entry's `voices`, if it has any."""
    if not voices:
        return options
    return replace(
        options,
        voices=[_load_voice(voice.path, voice.state, options.preset) for voice in voices],
        voice_names=[voice.stem_name for voice in voices],
    )


@lru_cache(maxsize=_MAX_CACHED_VOICES)
def _load_voice(path: Path, state: str, preset: Preset | Recipe | None) -> Voice:
    """Return the voice at `path`. `state` is in the cache key, so a changed file is read again."""
    return load_voices([path], preset)[0]


def _iter_rows(table: Path) -> Iterator[tuple[str, Row]]:
    return ((row.require_cell(*_ID_COLUMNS), row) for row in read_table(table, _ID_COLUMNS))


def _find_source(directory: Path, names: tuple[str, str], preferred_suffix: str) -> Path:
    for name in names:
        for suffix in (preferred_suffix, *sorted(SUFFIXES)):
            if (path := directory / f"{name}{suffix}").is_file():
                return path
    raise UnbraidError(f"`oracle` {directory} has no recording named {names[0]}; add it.")


def _read_state(path: Path) -> str:
    statuses = (file.stat() for file in find_audio(path))
    return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)
