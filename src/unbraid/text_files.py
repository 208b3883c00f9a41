"""Line-oriented text files and delimited tables, as editors and spreadsheets save them."""

import csv
import gzip
import itertools
import re
import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from .errors import UnbraidError

_DELIMITERS = "\t|;,"
_MAX_TITLE_LINES = 50
_MAX_CELL_LINES = 100
_SAMPLE_ROW_COUNT = 200  # the rows from which the columns of a table without a header are inferred
_MAX_LINE_CHARACTERS = 1 << 24  # enough for a Lhotse cut with hours of word alignments

_DECIMAL = r"(\d+(?:[.,]\d*)?|[.,]\d+)"
_GROUPED_NUMBER = re.compile(r"([1-9]\d{0,2}([,.'\s])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)")
_CLOCK_TIME = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d*)?)")
_TIME_WITH_UNITS = re.compile(
    rf"(?:{_DECIMAL} ?h ?)?(?:{_DECIMAL} ?m(?:in)?(?!s) ?)?"
    rf"(?:{_DECIMAL} ?s(?:ecs?|econds?)? ?)?(?:{_DECIMAL} ?ms(?:ec)?)?",
    re.IGNORECASE,
)
_TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean)( [^./\\]*)?:?", re.IGNORECASE)
_QUANTITY = re.compile(r"[-+−]?\d[\d.,:' hm]*[^\W\d]*%?")  # 12, 1:02:03, 4.5 h, 12 files

ColumnInference = Callable[[list[list[str]]], list[str] | None]
"""Takes the first rows of a table, and returns column names, or None if the first is not data."""


@dataclass(frozen=True)
class Line:
    """A line of a file. Its methods parse values from that line and name it in their errors."""

    file: Path
    number: int
    decimal_commas: bool = field(default=False, kw_only=True)
    """Whether a comma in a number is known to be the decimal separator."""

    def __str__(self) -> str:
        return f"Line {self.number} of {self.file}"

    def parse_number(self, text: str, minimum: float, maximum: float, name: str = "") -> float:
        """Parse `text` with a decimal point or a decimal comma. `name` is its column, if any."""
        description = f"{self} has {name}{' ' * bool(name)}{text!r}"
        is_ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and not self.decimal_commas
        if is_ambiguous and maximum >= 1000:
            raise UnbraidError(
                f"{description}, whose comma could separate thousands; omit the comma."
            )
        if grouped := _GROUPED_NUMBER.fullmatch(text):
            text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3]}"
        try:
            value = _parse_decimal(text)
        except ValueError:
            value = float("nan")
        if not minimum <= value <= maximum:
            raise UnbraidError(f"{description}; give a number from {minimum:g} to {maximum:g}.")
        return value

    def parse_time(self, text: str, max_s: float, name: str = "", unit_s: float = 1.0) -> float:
        """Return the seconds in a clock time (1:02.5), a time with units (1m2.5s) or a number.

        A number without a unit counts intervals of `unit_s` seconds.
        """
        if _CLOCK_TIME.fullmatch(text):
            time_s = parse_clock_time(text)
        elif text and (match := _TIME_WITH_UNITS.fullmatch(text)):
            *clock_fields, milliseconds = match.groups("0")
            time_s = parse_clock_time(":".join(clock_fields)) + _parse_decimal(milliseconds) / 1000
        elif ":" in text:
            raise UnbraidError(
                f"{self} has {name or 'the time'} {text!r}; give seconds, or a clock time such as "
                "1:02.5 or 0:01:02.5."
            )
        else:
            return self.parse_number(text, 0, max_s / unit_s, name) * unit_s
        if time_s > max_s:
            raise UnbraidError(
                f"{self} has {name or 'the time'} {text!r}; give at most {max_s:g} s."
            )
        return time_s

    def resolve_path(self, text: str, root: Path) -> Path:
        """Return the path `text` relative to `root`, accepting Windows separators and quotes."""
        if "\0" in text:
            raise UnbraidError(f"{self} is not text; save the file as UTF-8.")
        if "\\" in text and (root / text).exists():  # a POSIX name that contains a backslash
            return root / text
        path = root / text.strip('"').replace("\\", "/")
        try:
            path.stat()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:  # such as a name too long, which must fail only its own line
            raise UnbraidError(f"{self}: {error.strerror}; correct its path.") from error
        return path


@dataclass(frozen=True)
class Row(Line):
    """A record of a table, with normalized column names."""

    columns: Sequence[str]
    cells: Sequence[str]

    @cached_property
    def values(self) -> dict[str, str]:
        """The cells that are not empty, by column name."""
        if any(self.cells[len(self.columns) :]):
            raise UnbraidError(
                f"{self} has more cells than the {len(self.columns)} columns "
                f"({', '.join(self.columns[:8])}); name each in a header, and quote cells that "
                "contain the delimiter."
            )
        return {name: cell for name, cell in zip(self.columns, self.cells, strict=False) if cell}

    def get_cell(self, *names: str) -> str:
        """Return the first cell of the columns `names` that is not empty, or an empty string."""
        return next(filter(None, map(self.values.get, names)), "")

    def require_cell(self, *names: str) -> str:
        """Like `get_cell`, but raise `UnbraidError` if all of those cells are empty."""
        if not (cell := self.get_cell(*names)):
            name = next((name for name in names if name in self.columns), names[0])
            raise UnbraidError(f"{self} has no {name}; add a value in that column.")
        return cell


def parse_clock_time(text: str) -> float:
    """Return the seconds in `text`, which the caller has matched as [[hours:]minutes:]seconds."""
    fields = reversed(text.split(":"))
    return sum(_parse_decimal(value) * 60**index for index, value in enumerate(fields))


def read_lines(path: Path) -> Iterator[tuple[Line, str]]:
    """Yield the lines of `path` that are not blank, stripped."""
    for number, text in enumerate(_iter_raw_lines(path), 1):
        if text := text.strip():
            yield Line(path, number), text


def read_table(
    path: Path, keys: Collection[str], infer_columns: ColumnInference = lambda rows: None
) -> Iterator[Row]:
    """Yield the rows below the first header that has a column named in `keys`.

    A table without a header starts at the first row for which `infer_columns` returns names.
    Empty rows, repeats of the header and a spreadsheet's totals are skipped.
    """
    lines = _iter_raw_lines(path)
    head = list(itertools.islice(lines, _MAX_TITLE_LINES + _SAMPLE_ROW_COUNT))
    for index, text in enumerate(head[:_MAX_TITLE_LINES]):
        # Text often has commas and semicolons, so the rarer delimiters are tried first.
        for delimiter in [mark for mark in _DELIMITERS if mark in text] or _DELIMITERS[0]:
            columns = list(map(normalize_column_name, _split_line(text, delimiter)))
            if not any(name in keys for name in columns):
                sample = [_split_line(line, delimiter) for line in head[index:]]
                if not (columns := infer_columns(sample) or []):
                    continue
            remaining = itertools.chain(head[index:], lines)
            yield from _iter_rows(path, remaining, index, delimiter, columns)
            return
    raise UnbraidError(f"{path} has no header with a column named {next(iter(keys))}; add one.")


@lru_cache(maxsize=1024)
def normalize_column_name(text: str) -> str:
    """Return `text` in snake case: "Start (ms)" and "startMs" both give "start_ms"."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).strip("_").lower()


def _parse_decimal(text: str) -> float:
    return float(text.replace(",", ".").replace("−", "-"))


def _iter_rows(
    path: Path, lines: Iterator[str], line_offset: int, delimiter: str, columns: list[str]
) -> Iterator[Row]:
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise UnbraidError(f"{path} has two columns named {repeated[0]}; remove one.")
    parse = _iter_loosely_quoted_records if delimiter in "\t|" else _iter_csv_records
    line_count = 0
    try:
        for record_line_count, cells in parse(lines, delimiter):
            number = line_offset + line_count + 1
            line_count += record_line_count
            is_header = bool(cells) and normalize_column_name(cells[0]) == columns[0]
            is_header = is_header and [*map(normalize_column_name, cells)] == columns
            if any(cells) and not is_header and not _is_total_row(cells):
                yield Row(path, number, columns, cells, decimal_commas=delimiter == ";")
    except csv.Error as error:
        line = Line(path, line_offset + line_count + 1)
        raise UnbraidError(f"{line} is not valid CSV ({error}); check its quotes.") from error


def _is_total_row(cells: Sequence[str]) -> bool:
    """Return whether `cells`, not all empty, are a label such as "Total" and only quantities."""
    label, *values = filter(None, cells)
    return bool(_TOTAL_LABEL.fullmatch(label)) and all(map(_QUANTITY.fullmatch, values))


def _iter_csv_records(lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's line count and cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    previous_line = 0
    for record in reader:
        yield reader.line_num - previous_line, [cell.strip() for cell in record]
        previous_line = reader.line_num


def _iter_loosely_quoted_records(
    lines: Iterator[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Like `_iter_csv_records`, for files in which a quote may also be ordinary text.

    Spreadsheets quote a cell that has a line break, but corpora such as Common Voice quote nothing.
    A quote is taken as text if the cell that it would open is malformed, or would include a
    delimiter of a later line.
    """
    window = deque(itertools.islice(lines, _MAX_CELL_LINES))
    while window:
        try:
            line_count, cells = next(_iter_csv_records(iter(window), delimiter))
            is_valid = not any(delimiter in cell.partition("\n")[2] for cell in cells)
        except csv.Error:
            is_valid = False
        if not is_valid:
            line_count, cells = 1, _split_line(window[0], delimiter)
        yield line_count, cells
        for _ in range(line_count):
            window.popleft()
        window.extend(itertools.islice(lines, line_count))


def _split_line(text: str, delimiter: str) -> list[str]:
    try:
        return next(_iter_csv_records(iter([text]), delimiter))[1]
    except csv.Error:
        return [cell.strip() for cell in text.split(delimiter)]


def _iter_raw_lines(path: Path) -> Iterator[str]:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            for line in iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""):
                if len(line) == _MAX_LINE_CHARACTERS:
                    raise UnbraidError(
                        f"{path} has a line of over {len(line) - 1:,} characters; "
                        "write one entry per line."
                    )
                yield line
    except UnicodeDecodeError as error:
        raise UnbraidError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UnbraidError(f"{path} is damaged or truncated; copy it again.") from error
