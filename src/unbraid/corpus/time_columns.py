"""The columns of a manifest that locate a segment: each is parsed or rejected, never ignored."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from ..audio.recording import MAX_TIME_S
from ..errors import UnbraidError
from ..text_files import Row
from .utterance import validate_span

_ROLE_WORDS = {
    "start": "start starts begin beginning beg onset offset from tmin xmin t0 stime btime tbeg",
    "end": "end ends ending stop finish to until till tmax xmax etime tend",
    "duration": "duration dur length len",
}
_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
_UNITS_S = (
    dict.fromkeys("s sec secs second seconds".split(), 1.0)
    | dict.fromkeys("ms msec msecs millis millisecond milliseconds".split(), 1e-3)
    | dict.fromkeys("us usec micros microseconds".split(), 1e-6)
    | dict.fromkeys("min mins minute minutes".split(), 60.0)
)
_SAMPLE_WORDS = {"sample", "samples"}
_TIME_WORDS = set("t time times timestamp timestamps ts timecode tc".split())
_NEUTRAL_WORDS = _TIME_WORDS | set(
    "at in segment seg utterance utt clip chunk cut audio speech sentence turn point".split()
)
# With one of these, a column describes a file's history, not a position in its audio.
_PROVENANCE_WORDS = set(
    "source original orig date created creation updated modified uploaded upload recorded "
    "published processing elapsed".split()
)
_COMPOUND = re.compile(r"(?<![^_])(t|time)?(start|begin|end|stop)(time|ms|sec|seconds)?(?![^_])")
_CLOCK_FORMAT = re.compile(r"(?:^|_)(?:h+_)?(?:m+_)?ss(?:_(?:ms|msec|m+|f+|s+))?$")
_CLOCK_VALUE = re.compile(r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?(?:-+>?|–) ?[\d:.,]+)?")
_TIME_VALUE = re.compile(r"[\[(]?(?!\d{4}-\d\d-\d\d|\d{10})[\d.][\d:.,;\s\->–hms]*[\])]?")
_TOLERANCE_S = 0.011  # between two columns that give the same time with different rounding


@dataclass(frozen=True)
class _TimeColumn:
    role: str | None
    """One of start, end and duration; None if the name suggests a time but is not understood."""
    unit_s: float | None = 1.0
    """None if the column counts samples."""


_UNRELATED = _TimeColumn(None)
"""A column whose name does not suggest a time, although its values still may."""


def parse_span(row: Row, get_sample_rate: Callable[[], float]) -> tuple[float, float | None]:
    """Return the start and end of `row` in seconds. An end of None is the end of the file."""
    names: dict[str | None, list[str]] = {"start": [], "end": [], "duration": [], None: []}
    has_onset = any("onset" in name for name in row.columns)
    columns = {name: _classify_column(name, has_onset) for name in row.values}
    for name, column in columns.items():
        if column is None:
            continue
        pattern = _CLOCK_VALUE if column is _UNRELATED else _TIME_VALUE
        if column.role or pattern.fullmatch(row.values[name]):
            names[column.role].append(name)

    def parse_role(role: str) -> float | None:
        times_s = []
        for name in names[role]:
            column = columns[name]
            unit_s = (column and column.unit_s) or 1 / get_sample_rate()
            times_s.append(row.parse_time(row.values[name], MAX_TIME_S, name, unit_s))
        if times_s and max(times_s) - min(times_s) > _TOLERANCE_S:
            raise UnbraidError(
                f"{row} has different times in the columns {' and '.join(names[role])}; "
                f"keep one column for the {role}."
            )
        return times_s[0] if times_s else None

    start_s, end_s = parse_role("start"), parse_role("end")
    # Alone, a duration only describes the file, in whatever unit.
    if (start_s is None) != (end_s is None) and (duration_s := parse_role("duration")) is not None:
        if start_s is not None:
            end_s = start_s + duration_s
        elif end_s is not None:
            start_s = max(0.0, end_s - duration_s)
    if names[None] and (start_s is None or end_s is None):
        name = names[None][0]
        raise UnbraidError(
            f"{row} has {row.values[name]!r} in the column {name}, which looks like a time but "
            "is not understood; rename it to start, end or duration, or remove it."
        )
    if names[None]:
        warnings.warn(
            f"{row.file}: the column {names[None][0]} is not used; segments start at "
            f"{(names['start'] or names['duration'])[0]}.",
            stacklevel=1,
        )
    return validate_span(row, start_s or 0.0, end_s)


@lru_cache(maxsize=1024)
def _classify_column(name: str, has_onset: bool) -> _TimeColumn | None:
    """Return the meaning of the column `name`, or None if it cannot be a time in the audio."""
    if name in ("in", "out") or re.fullmatch(r"(in|out)_(time|point)|(time|tc)_(in|out)", name):
        return _TimeColumn("end" if "out" in name else "start")
    words = _COMPOUND.sub(r"_\1_\2_\3_", _CLOCK_FORMAT.sub("", name)).replace("_", " ").split()
    if _PROVENANCE_WORDS.intersection(words):
        return None
    roles = ["end" if w == "offset" and has_onset else _ROLES[w] for w in words if w in _ROLES]
    units = [_UNITS_S.get(word) for word in words if word in _UNITS_S or word in _SAMPLE_WORDS]
    unknown = set(words).difference(_ROLES, _UNITS_S, _SAMPLE_WORDS, _NEUTRAL_WORDS)
    if len(set(roles)) == 1 and len(units) <= 1 and not unknown:
        return _TimeColumn(roles[0], units[0] if units else 1.0)
    if roles == ["duration"]:  # such as text_length
        return None
    is_position = set(words).intersection(_ROLES).difference(["to", "from"])
    return _TimeColumn(None) if is_position or _TIME_WORDS.intersection(words) else _UNRELATED
