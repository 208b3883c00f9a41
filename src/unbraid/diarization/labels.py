"""Speaker turns as text: time ranges, Audacity labels and RTTM files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..audio.recording import MAX_TIME_S
from ..errors import UnbraidError
from ..files import PathLike, atomic_write, normalize_filename, validate_filename
from ..spans import Span
from ..text_files import Line, parse_clock_time, read_lines
from .turns import Turn

TURNS_NAME = "turns.rttm"

_RTTM_PATTERNS = [
    re.compile(rf"\S+ (?P<file>{file}) \S+ (?P<start>\S+) (?P<length>\S+) {fillers} (?P<tail>.+)")
    for file, fillers in [(".+?", "<NA> <NA>"), (r"\S+", r"\S+ \S+")]
]
_TIME = r"(?:\d+:){0,2}\d+(?:\.\d*)?"


def parse_ranges(text: str) -> list[Span]:
    """Return the spans in seconds of a `text` such as "5-20.5,1:10-1:30"."""
    spans = []
    for part in text.split(","):
        match = re.fullmatch(rf"\s*({_TIME})\s*[-–]\s*({_TIME})\s*", part)
        start, end = map(parse_clock_time, match.groups()) if match else (0, 0)
        if not start < end <= MAX_TIME_S:
            raise UnbraidError(
                f"{part.strip()!r} is not a time range; write START-END, as in 5-20.5,1:10-1:30."
            )
        spans.append((start, end))
    return spans


def validate_spans(spans: Sequence[Span]) -> list[Span]:
    times = np.asarray(spans, float)
    is_ordered = times.ndim == 2 and times.shape[1] == 2 and (times[:, 0] < times[:, 1]).all()
    if not (is_ordered and times.size and times.min() >= 0):
        raise UnbraidError("Give ranges as a list of (start, end) in seconds, with start < end.")
    return [(start, end) for start, end in times.clip(max=MAX_TIME_S).tolist()]


def read_labels(path: Path, recording_name: str) -> dict[str, list[Span]]:
    """Read each speaker's turns from an RTTM file or Audacity's exported labels.

    Of an RTTM file about several recordings, the lines with `recording_name` as file id count.
    """
    turns = (
        _iter_rttm_turns(path, recording_name)
        if path.suffix.lower() == ".rttm"
        else _iter_audacity_turns(path)
    )
    spellings: dict[str, str] = {}
    speaker_turns = defaultdict(list)
    for line, name, start, end in turns:
        validate_filename(name, str(line))
        if end < start:
            raise UnbraidError(f"{line} ends before it starts; correct its times.")
        if end > start:  # a point label marks no speech
            speaker_turns[spellings.setdefault(normalize_filename(name), name)].append((start, end))
    if not speaker_turns:
        raise UnbraidError(f"{path} marks no stretch of speech; label regions, not points.")
    return dict(speaker_turns)


def write_rttm(
    path: PathLike, turns: Iterable[Turn], recording_name: str, *, force: bool = False
) -> None:
    """Write `turns` as RTTM, with underscores for the spaces in names, as the format requires."""
    file_id = _format_rttm_field(recording_name)
    lines = (
        f"SPEAKER {file_id} 1 {turn.start:.3f} {turn.end - turn.start:.3f} <NA> <NA> "
        f"{_format_rttm_field(turn.speaker)} <NA> <NA>\n"
        for turn in turns
    )
    with atomic_write(path, force=force) as temporary:
        temporary.write_text("".join(lines), "utf-8", errors="replace")


def _iter_audacity_turns(path: Path) -> Iterator[tuple[Line, str, float, float]]:
    for line, text in read_lines(path):
        if text.startswith("\\"):  # a backslash adds a frequency range to the label above
            continue
        fields = re.split(r"\t+", text, maxsplit=2) if "\t" in text else text.split(None, 2)
        start, end, name = [*(field.strip('" ') for field in fields), "", ""][:3]
        span = line.parse_time(start, MAX_TIME_S), line.parse_time(end, MAX_TIME_S)
        if name or span[0] != span[1]:
            yield line, " ".join(name.split()) or "voice", *span


def _iter_rttm_turns(path: Path, recording_name: str) -> Iterator[tuple[Line, str, float, float]]:
    rows = [
        (line, _split_rttm_line(line, text))
        for line, text in read_lines(path)
        if text.split()[0].upper() == "SPEAKER"
    ]
    if len({match["file"] for _, match in rows}) > 1:
        file_id = _format_rttm_field(recording_name)
        rows = [
            (line, match) for line, match in rows if _format_rttm_field(match["file"]) == file_id
        ]
        if not rows:
            raise UnbraidError(
                f"{path} covers several recordings, but none named {recording_name}; "
                "keep only this recording's lines."
            )
    for line, match in rows:
        start, duration = (
            line.parse_number(match[key], 0, MAX_TIME_S) for key in ("start", "length")
        )
        yield line, _parse_rttm_speaker(line, match["tail"].split()), start, start + duration


def _split_rttm_line(line: Line, text: str) -> re.Match[str]:
    """Match a SPEAKER line, whose file id and speaker name may contain spaces."""
    for pattern in _RTTM_PATTERNS:
        if match := pattern.fullmatch(" ".join(text.split())):
            return match
    raise UnbraidError(
        f"{line} is not RTTM; write SPEAKER FILE 1 START DURATION <NA> <NA> NAME <NA> <NA>."
    )


def _parse_rttm_speaker(line: Line, fields: list[str]) -> str:
    """Return the name that opens `fields`, before the optional confidence and lookahead."""
    is_empty = [field.upper() in ("<NA>", "NA", "-") for field in fields[1:]]
    name = fields[: is_empty.index(True) + 1] if any(is_empty) else fields
    # A confidence has a decimal point, which tells it from the number in "Speaker 1".
    while len(name) > 1 and re.fullmatch(r"-?\d*\.\d+", name[-1]):
        name = name[:-1]
    if name[0].upper() == "<NA>":
        raise UnbraidError(f"{line} has no speaker name in its eighth field; fill it in.")
    return " ".join(name)


def _format_rttm_field(name: str) -> str:
    return "_".join(name.split()) or "_"
