"""One entry of a corpus."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..audio import Recording
from ..audio.recording import MAX_TIME_S
from ..errors import UnbraidError
from ..text_files import Line, read_lines


@dataclass(frozen=True, slots=True)
class Utterance:
    """A recording, or a segment of one."""

    id: str
    path: Path
    text: str | None = None
    speaker: str | None = None
    start_s: float = 0.0
    end_s: float | None = None
    channels: tuple[int, ...] | None = None
    """Indices of the channels to use; all if None."""
    id_is_given: bool = True
    """False if the id is only the file's path without its suffix."""

    @property
    def is_segment(self) -> bool:
        return bool(self.start_s) or self.end_s is not None

    def open(self, opener: Callable[[Path], Recording] | None = None) -> Recording:
        if not self.path.is_file():  # which also keeps "-" and named pipes from being waited on
            raise UnbraidError(
                f"{self.path} does not exist or is not a file; check the path and `root`."
            )
        recording = (opener or Recording.open)(self.path.absolute())
        if self.is_segment:
            length_s = (recording.expected_sample_count or 0) / recording.rate
            if recording.decode_from and max(self.start_s, (self.end_s or 0) - 0.5) >= length_s:
                raise UnbraidError(
                    f"{self.id} lies past the end of {self.path} ({length_s:.2f} s); "
                    "give its times in seconds, or name the unit, as in start_ms or start_sample."
                )
            span = self.start_s, MAX_TIME_S if self.end_s is None else self.end_s
            recording = recording.select_spans([span], f"{self.id} in {self.path}")
        return recording if self.channels is None else recording.select_channels(self.channels)


Entry = Utterance | UnbraidError
"""The result for one line of a manifest, so that an invalid line does not stop the others."""


def parse_entries[Record](
    records: Iterable[Record], parse: Callable[[Record], Utterance]
) -> Iterator[Entry]:
    for record in records:
        try:
            yield parse(record)
        except UnbraidError as error:
            yield error


def iter_valid_utterances(entries: Iterable[Entry]) -> Iterator[Utterance]:
    """Yield the utterances among `entries`, and warn of each error among them."""
    for entry in entries:
        if isinstance(entry, UnbraidError):
            warnings.warn(f"Skipped: {entry}", stacklevel=1)
        else:
            yield entry


def validate_span(line: Line, start_s: float, end_s: float | None) -> tuple[float, float | None]:
    if end_s is not None and end_s <= start_s:
        raise UnbraidError(
            f"{line} ends before it starts ({start_s:g} to {end_s:g} s); correct its times."
        )
    return start_s, end_s


def parse_channel(text: str) -> int | None:
    """Return the channel index that `text` names (0, 1, ..., A, B, left, right), or None."""
    if text.isascii() and text.isdigit() and len(text) < 4:
        return int(text)
    return {"a": 0, "b": 1, "left": 0, "right": 1}.get(text.lower())


def locate_audio(line: Line, text: str, root: Path | None) -> Path:
    """Without a `root`, paths start beside the list or, as Kaldi's do, in the working directory."""
    path = line.resolve_path(text, root or line.file.parent)
    if root or path.exists():
        return path
    from_working_directory = line.resolve_path(text, Path())
    return from_working_directory if from_working_directory.exists() else path


class Lookup[Record]:
    """Values by key, read only as far as needed, so that files in one order take no memory.

    Each key is requested once, unless `keep` is set.
    """

    def __init__(self, pairs: Iterable[tuple[str, Record]], *, keep: bool = False) -> None:
        self._pairs, self._keep = iter(pairs), keep
        self._buffer: dict[str, Record] = {}

    def get(self, key: str) -> Record | None:
        while key not in self._buffer and (pair := next(self._pairs, None)):
            self._buffer.setdefault(*pair)
        return self._buffer.get(key) if self._keep else self._buffer.pop(key, None)


def read_keyed_lines(path: Path) -> Iterator[tuple[str, tuple[Line, str]]]:
    """Split each line of a file, if there is one, into its first word and the rest."""
    for line, text in read_lines(path) if path.is_file() else ():
        key, *rest = text.split(None, 1)
        yield key, (line, "".join(rest))
