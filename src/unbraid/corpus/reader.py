"""Detect the layout of a corpus and yield its entries lazily."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..audio.discovery import has_audio_suffix, walk_directory
from ..errors import UnbraidError
from ..files import PathLike
from ..text_files import Line, Row, normalize_column_name, read_lines
from . import lhotse
from .kaldi import read_kaldi
from .tables import PATH_COLUMNS, is_ljspeech, parse_row, read_ljspeech, read_manifest_table
from .utterance import Entry, Lookup, Utterance, parse_entries, read_keyed_lines

MANIFEST = "manifest.jsonl"


def read_corpus(
    corpus: PathLike, *, root: PathLike | None = None, skip: PathLike | None = None
) -> Iterator[Entry]:
    """Yield each Utterance of a directory or manifest, and an UnbraidError for each bad line.

    Parameters
    ----------
    root : path, optional
        Where a manifest's relative paths start; by default beside it.
    skip : path, optional
        A directory inside the corpus to skip.
    """
    entries = _iter_entries(Path(corpus), None if root is None else Path(root), skip)
    if (first := next(entries, None)) is None:
        raise UnbraidError(
            f"{corpus} holds no recordings; give a directory of audio or a manifest."
        )
    yield first
    yield from entries


def _iter_entries(corpus: Path, root: Path | None, skip: PathLike | None) -> Iterator[Entry]:
    if not corpus.exists():
        raise UnbraidError(f"{corpus} does not exist; give a directory of audio or a manifest.")
    if (corpus / "wav.scp").is_file():
        corpus /= "wav.scp"
    elif (corpus / "metadata.csv").is_file() and is_ljspeech(corpus / "metadata.csv"):
        corpus /= "metadata.csv"
    suffix = Path(corpus.name.lower().removesuffix(".gz")).suffix

    if corpus.is_dir():
        return _read_directory(corpus, skip)
    if has_audio_suffix(corpus.name):
        return iter([Utterance(corpus.stem, corpus, id_is_given=False)])
    if suffix == ".scp":
        return read_kaldi(corpus, root)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(corpus, root)
    if is_ljspeech(corpus):
        return read_ljspeech(corpus)
    return read_manifest_table(corpus, root)


def _read_directory(corpus: Path, skip: PathLike | None) -> Iterator[Entry]:
    """Yield each recording at any depth, with its text and speaker if a file lists them.

    That is a SPEAKER-CHAPTER.trans.txt beside it, or the `MANIFEST` of `corpus`.
    """
    labels = read_manifest_labels(corpus)
    for directory, names in walk_directory(corpus, skip):
        transcripts = {
            key: (text, name.partition("-")[0] if "-" in name else None)
            for name in names
            if name.endswith(".trans.txt")
            for key, (_, text) in read_keyed_lines(directory / name)
        }
        relative_directory = directory.relative_to(corpus)
        for name in filter(has_audio_suffix, names):
            stem = name.rpartition(".")[0]
            text, speaker = (
                transcripts.get(stem) or labels.get(str(directory / stem)) or (None, None)
            )
            yield Utterance(
                (relative_directory / stem).as_posix(),
                directory / name,
                text,
                speaker,
                id_is_given=False,
            )


def read_manifest_labels(directory: Path) -> Lookup[tuple[str | None, str | None]]:
    """Return the text and speaker of each whole file in the `MANIFEST` of `directory`, if any.

    The key is the file's path without its suffix, which its token file shares.
    """

    def iter_labels() -> Iterator[tuple[str, tuple[str | None, str | None]]]:
        with suppress(UnbraidError):  # it is absent, empty, or another program's
            for entry in read_corpus(directory / MANIFEST, root=directory):
                if isinstance(entry, Utterance) and not entry.is_segment:
                    yield str(entry.path.with_suffix("")), (entry.text, entry.speaker)

    return Lookup(iter_labels())


def _read_json_lines(path: Path, root: Path | None) -> Iterator[Entry]:
    def iter_recordings() -> Iterator[tuple[str, lhotse.Record]]:
        file = lhotse.get_recordings_path(path)
        for line, text in read_lines(file) if file != path and file.is_file() else ():
            record = _parse_json_object(line, text)
            yield str(record.get("id")), record

    recordings = Lookup(iter_recordings(), keep=True)

    def parse(numbered: tuple[Line, str]) -> Utterance:
        line, record = numbered[0], _parse_json_object(*numbered)
        columns = list(map(normalize_column_name, record))
        if lhotse.is_lhotse(record) and not set(columns) & set(PATH_COLUMNS):
            return lhotse.parse_record(line, record, recordings, root)
        cells: dict[str, Any] = {}
        for name, value in zip(columns, record.values(), strict=True):
            if isinstance(value, dict) and "start" in value:  # {"segment": {"start": 1, ...}}
                cells |= {f"{name}_{normalize_column_name(k)}": v for k, v in value.items()}
            else:  # Hugging Face datasets writes an audio column as {"path": ...}
                cells[name] = value.get("path") if isinstance(value, dict) else value
        texts = ["" if value is None else str(value).strip() for value in cells.values()]
        return parse_row(Row(line.file, line.number, list(cells), texts), root)

    return parse_entries(read_lines(path), parse)


def _parse_json_object(line: Line, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UnbraidError(f"{line} is not a JSON object; write one whole object on each line.")
    return record
