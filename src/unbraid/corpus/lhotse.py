"""Lhotse's recordings, supervisions and cuts, as far as they point at plain files."""

import warnings
from pathlib import Path
from typing import Any

from ..audio.recording import MAX_TIME_S
from ..errors import UnbraidError
from ..text_files import Line
from .utterance import Lookup, Utterance, locate_audio, validate_span

Record = dict[str, Any]

_BOUNDARY_TOLERANCE_S = 0.25
"""A cut boundary this close to a supervision's is taken to be in the silence around its words."""


def is_lhotse(record: Record) -> bool:
    is_cut = str(record.get("type")).endswith("Cut") or "supervisions" in record
    return is_cut or "sources" in record or {"recording_id", "start", "duration"} <= set(record)


def get_recordings_path(supervisions: Path) -> Path:
    return supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))


def parse_record(
    line: Line, record: Record, recordings: Lookup[Record], root: Path | None
) -> Utterance:
    """Return the utterance of `record`. A supervision refers to one of `recordings`."""
    try:
        if "sources" in record:
            return _build_utterance(line, {"id": record["id"]}, record, [], root)
        if "recording_id" not in record:
            if record.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
                raise UnbraidError(
                    f"{line} is a {record['type']}; save its audio with Lhotse first."
                )
            return _build_utterance(line, record, record["recording"], [], root)
        if not (recording := recordings.get(record["recording_id"])):
            raise UnbraidError(
                f"{line} names a recording that is not in {get_recordings_path(line.file)}; "
                "keep the supervisions and recordings manifests side by side."
            )
        return _build_utterance(line, record, recording, [record], root)
    except (LookupError, TypeError, AttributeError) as error:
        raise UnbraidError(f"{line} is not a whole Lhotse entry; export it again.") from error


def _build_utterance(
    line: Line, record: Record, recording: Record, supervisions: list[Record], root: Path | None
) -> Utterance:
    channels = record.get(
        "channel", [n for source in recording["sources"] for n in source["channels"]]
    )
    channels = channels if isinstance(channels, list) else [channels]
    sources = [
        source for source in recording["sources"] if set(channels) <= set(source["channels"])
    ]
    if not sources or sources[0]["type"] != "file" or recording.get("transforms"):
        raise UnbraidError(
            f"{line} is not one plain file, and commands and URLs are never run or fetched; "
            "save its audio with Lhotse first."
        )
    span: tuple[float, float | None] = (0.0, None)
    if "start" in record and (record["start"], record["duration"]) != (
        0,
        recording.get("duration"),
    ):
        start_s, duration_s = (
            line.parse_number(str(record[k]), 0, MAX_TIME_S) for k in ("start", "duration")
        )
        span = validate_span(line, start_s, start_s + duration_s)
    is_truncated = False
    if "supervisions" in record:
        supervisions, is_truncated = _select_supervisions(line, record, channels)
    ordered = sorted(supervisions, key=lambda supervision: supervision.get("start", 0))
    text = " ".join(filter(None, (supervision.get("text") for supervision in ordered)))
    speakers = {supervision.get("speaker") for supervision in supervisions} - {None}
    return Utterance(
        str(record["id"]),
        locate_audio(line, sources[0]["source"], root),
        None if is_truncated else text or None,
        str(speakers.pop()) if len(speakers) == 1 else None,
        *span,
        tuple(map(sources[0]["channels"].index, channels)),
    )


def _select_supervisions(line: Line, cut: Record, channels: list[int]) -> tuple[list[Record], bool]:
    """Return the supervisions that belong to `cut`, and whether it truncates any of them.

    A cut lists every supervision that it overlaps, with times relative to its own start. One
    belongs to it if it is on one of `channels`, and the overlap is over half of either of the two.
    """
    selected, is_truncated, has_fragment = [], False, False
    for supervision in cut["supervisions"]:
        supervised = supervision.get("channel", channels)
        if set(channels).isdisjoint(supervised if isinstance(supervised, list) else [supervised]):
            continue
        start_s = supervision.get("start", 0)
        duration_s = supervision.get("duration", cut["duration"] - start_s)
        overlap_s = min(start_s + duration_s, cut["duration"]) - max(start_s, 0)
        if 2 * overlap_s >= min(duration_s, cut["duration"]):
            selected.append(supervision)
            is_truncated |= duration_s - overlap_s > _BOUNDARY_TOLERANCE_S
        else:
            has_fragment |= overlap_s > _BOUNDARY_TOLERANCE_S
    if is_truncated or has_fragment:
        warnings.warn(
            f"{line.file} has cuts that begin or end inside a supervision, whose text is omitted "
            "from them; use Lhotse's trim_to_supervisions to keep every transcript.",
            stacklevel=1,
        )
    return selected, is_truncated
