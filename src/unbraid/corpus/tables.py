"""Manifests with a row for each utterance: column names, and tables that have no header."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from ..audio.discovery import has_audio_suffix
from ..errors import UnbraidError
from ..text_files import Row, normalize_column_name, read_lines, read_table
from .time_columns import parse_span
from .utterance import Entry, Utterance, locate_audio, parse_channel, parse_entries

PATH_COLUMNS = (
    *("path", "audio", "audio_path", "audio_filepath", "audio_file_path", "audio_file"),
    *("audio_filename", "file", "file_name", "filename", "file_path", "filepath", "wav"),
    *("wav_path", "wav_file", "wav_filename", "mixture_path", "mix_wav", "origin_path"),
)
_ID_COLUMNS = ("id", "utterance_id", "utt_id", "key", "mixture_id", "segment_id")
_TEXT_COLUMNS = (
    *("text", "transcript", "transcription", "sentence", "normalized_text", "txt", "wrd"),
    *("normalised_text", "text_normalized", "normalized_transcription", "raw_text", "caption"),
)
_SPEAKER_COLUMNS = (
    *("speaker", "speaker_id", "spk_id", "client_id", "speaker_name", "speaker_label", "spk"),
    *("spkid", "speakerid", "talker"),
)
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")
_SAMPLE_RATE_COLUMNS = ("sample_rate", "sampling_rate", "samplerate", "sr")
_NUMBER_WORD = re.compile(
    r"zero|oh|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|"
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|and|point"
)


def is_ljspeech(table: Path) -> bool:
    """Return whether `table` lists ids, not paths, for the files of the adjacent `wavs`."""
    if not table.with_name("wavs").is_dir():
        return False
    rows = [re.split(r"[|\t;,]", text) for _, text in islice(read_lines(table), 50)]
    has_paths = any(
        has_audio_suffix(row[0].strip('" '))
        or not (
            _is_listed(table, row[0]) or {*map(normalize_column_name, row)}.isdisjoint(PATH_COLUMNS)
        )
        for row in rows
    )
    return not has_paths and any(len(row) > 1 for row in rows)


def _is_listed(table: Path, name: str) -> bool:
    """Return whether the `wavs` directory beside `table` has a file for the id `name`."""
    return any((table.with_name("wavs") / f"{name}{suffix}").exists() for suffix in _SUFFIXES)


def read_ljspeech(table: Path) -> Iterator[Entry]:
    """Yield the entries of an LJ Speech `table`, whose ids name the files in `wavs`."""

    def parse(row: Row) -> Utterance:
        name = row.require_cell(*_ID_COLUMNS)
        paths = [row.resolve_path(name + suffix, table.with_name("wavs")) for suffix in _SUFFIXES]
        return _build_utterance(row, name, next(filter(Path.exists, paths), paths[0]))

    rows = read_table(table, _ID_COLUMNS, partial(_infer_columns, table, "id"))
    return parse_entries(rows, parse)


def read_manifest_table(table: Path, root: Path | None) -> Iterator[Entry]:
    """Yield the entries of a delimited `table` whose relative paths start at `root`."""
    rows = read_table(table, PATH_COLUMNS, partial(_infer_columns, table, "path"))
    return parse_entries(rows, partial(parse_row, root=root))


def parse_row(row: Row, root: Path | None) -> Utterance:
    """Return the utterance of a `row` that has a path column."""
    path = locate_audio(row, row.require_cell(*PATH_COLUMNS), root)
    if name := row.get_cell(*_ID_COLUMNS):
        return _build_utterance(row, name, path)
    name = _derive_id(path, root or row.file.parent)
    return replace(_build_utterance(row, name, path), id_is_given=False)


def _build_utterance(row: Row, name: str, path: Path) -> Utterance:
    def get_sample_rate() -> float:
        if cell := row.get_cell(*_SAMPLE_RATE_COLUMNS):
            return row.parse_number(cell, 1, 1e7, "sample_rate")
        return Utterance(name, path).open().rate

    known = {*PATH_COLUMNS, *_ID_COLUMNS, *_TEXT_COLUMNS, *_SPEAKER_COLUMNS}
    other_values = {column: cell for column, cell in row.values.items() if column not in known}
    other_columns = replace(row, columns=[*other_values], cells=[*other_values.values()])
    # A `channel` cell that is not a channel number, such as a broadcaster's name, is metadata.
    channel = parse_channel(row.get_cell("channel"))
    return Utterance(
        name,
        path,
        row.get_cell(*_TEXT_COLUMNS) or None,
        row.get_cell(*_SPEAKER_COLUMNS) or None,
        *parse_span(other_columns, get_sample_rate),
        channels=None if channel is None else (channel,),
    )


def _derive_id(path: Path, base: Path) -> str:
    """Return `path` without its suffix, relative to the deepest directory shared with `base`."""
    parts = os.path.relpath(path.parent / path.stem, base).split(os.sep)  # noqa: PTH206
    return "/".join(part for part in parts if part.strip("."))


def _infer_columns(table: Path, key: str, rows: list[list[str]]) -> list[str] | None:
    """Name the columns of `rows`, whose first is `key`: a text, its normalized form, a speaker."""
    if not rows[0] or (key == "path" and not has_audio_suffix(rows[0][0])):
        return None
    if key == "id" and not any(rows[0][1:]) and not _is_listed(table, rows[0][0]):
        return None  # a title
    widths = [len(row) for row in rows if len(row) > 1 and any(row)] or [1]
    width = max(set(widths), key=lambda width: (widths.count(width), width))
    records = [row[:width] for row in rows if len(row) >= width]
    columns = {
        index: cells
        for index in range(1, width)
        if any(cells := [record[index] for record in records])
    }
    if len(columns) > 3 or any(map(_is_time_column, columns.values())):
        raise UnbraidError(
            f"{table} has {width} columns and no header; add a first line that names them, "
            f"such as {key}, start, end, speaker and text."
        )
    names = [key, *[""] * (width - 1)]
    if columns:
        text_index = _select_text_column(table, columns)
        versions = [
            i
            for i in columns
            if _is_same_text(columns[min(i, text_index)], columns[max(i, text_index)])
        ]
        labels = [index for index in columns if index not in versions]
        if len(labels) > 1:
            raise UnbraidError(
                f"{table} has no header, and either of columns {labels[0] + 1} and "
                f"{labels[1] + 1} could be the speaker; add a first line that names the columns."
            )
        # The last version is the normalized one; an earlier one serves where it is empty.
        for index, name in zip(versions[::-1], ["text", "raw_text", ""], strict=False):
            names[index] = name
        for index in labels:
            names[index] = "speaker"
    return names if width > 1 else [key, "text"]


def _is_time_column(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d*[.,:][\d.,:]*\d|0", cell) for cell in cells) and set(cells) != {
        "0"
    }


def _select_text_column(table: Path, columns: dict[int, list[str]]) -> int:
    """Return the index of the column whose cells are most like sentences."""

    def score_column(cells: list[str]) -> tuple[bool, bool, bool, int, float]:
        word_count = fmean(len(cell.split()) for cell in cells)
        has_punctuation = fmean(bool(re.search(r"[.!?。][\"”']?$", cell)) for cell in cells) > 0.5
        is_identifier = all(re.fullmatch(r"\S*[\d_]\S*", cell) for cell in cells)
        return word_count > 3, has_punctuation, not is_identifier, len(set(cells)), word_count

    scores = {index: score_column(cells) for index, cells in columns.items()}
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    for index in others:
        if scores[index] == scores[best] and not _is_same_text(columns[best], columns[index]):
            warnings.warn(
                f"{table} has no header; column {best + 1} is taken as the text and column "
                f"{index + 1} as the speaker. Add a header if that is wrong.",
                stacklevel=1,
            )
    return best


def _is_same_text(raw_cells: Sequence[str], normalized_cells: Sequence[str]) -> bool:
    """Return whether most of `normalized_cells` repeat the words of `raw_cells`."""

    def is_match(raw: str, normalized: str) -> bool:
        raw_words, words = (set(re.findall(r"[^\W\d]+", s.lower())) for s in (raw, normalized))
        if not raw_words:  # only digits: "1984" and "nineteen eighty-four"
            return raw == normalized or (bool(words) and all(map(_NUMBER_WORD.fullmatch, words)))
        return 2 * len(raw_words & words) >= len(raw_words) and (
            len(words) <= 2 * len(raw_words) or bool(re.search(r"\d", raw))
        )

    pairs = [pair for pair in zip(raw_cells, normalized_cells, strict=True) if all(pair)]
    return raw_cells is normalized_cells or 2 * sum(is_match(*pair) for pair in pairs) > len(pairs)
