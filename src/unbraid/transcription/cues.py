"""The cues of a transcript, and their WebVTT and JSON files."""

import html
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..diarization import Turn
from ..files import atomic_writes
from .recognizer import Word, join_words

TRANSCRIPT_NAMES = "transcript.vtt", "transcript.json"

_MAX_CUE_CHARACTERS, _MAX_CUE_S = 84, 7.0  # two lines of a subtitle
_MIN_CUE_S = 0.1
_SENTENCE_ENDS, _CLAUSE_ENDS = tuple(".!?。！？"), tuple(",;:，、：")


@dataclass(frozen=True, slots=True)
class Cue:
    """What `speaker` says from `start` to `end` in seconds. Two speakers' cues may overlap."""

    speaker: str
    start: float
    end: float
    text: str
    language: str
    """Whisper's code, such as "en"."""


def build_cues(turn: Turn, words: Sequence[Word], language: str) -> list[Cue]:
    """Return cues that divide `turn` among its `words`, whose times count from the recording's.

    A turn that is too long for a subtitle is split recursively, at punctuation if possible.
    """
    if not (text := join_words(words)):
        return []
    is_long = len(text) > _MAX_CUE_CHARACTERS or turn.end - turn.start > _MAX_CUE_S
    indices = [
        index
        for index in range(1, len(words))
        if turn.start + _MIN_CUE_S < words[index].start_s < turn.end - _MIN_CUE_S
    ]
    if not (is_long and indices):
        return [Cue(turn.speaker, round(turn.start, 3), round(turn.end, 3), text, language)]

    def score_split(index: int) -> float:
        previous = words[index - 1].text.rstrip("\"'”)")
        bonus = 0.45 * previous.endswith(_SENTENCE_ENDS) + 0.25 * previous.endswith(_CLAUSE_ENDS)
        return bonus - abs(index / len(words) - 0.5)

    index = max(indices, key=score_split)
    split_s = words[index].start_s
    return [
        *build_cues(Turn(turn.speaker, turn.start, split_s), words[:index], language),
        *build_cues(Turn(turn.speaker, split_s, turn.end), words[index:], language),
    ]


def write_transcript(paths: Sequence[Path], cues: Sequence[Cue], *, force: bool = False) -> None:
    """Write `cues` as WebVTT to the first of `paths`, and as JSON to the second."""
    blocks = [
        f"{_format_timestamp(cue.start)} --> {_format_timestamp(cue.end)}\n"
        f"<v {_escape_text(cue.speaker)}>{_escape_text(cue.text)}\n"
        for cue in cues
    ]
    records = json.dumps([asdict(cue) for cue in cues], ensure_ascii=False, indent=2)
    with atomic_writes(paths, force=force) as (vtt_path, json_path):
        vtt_path.write_text("\n".join(["WEBVTT\n", *blocks]), "utf-8", errors="replace")
        json_path.write_text(records + "\n", "utf-8", errors="backslashreplace")


def _escape_text(text: str) -> str:
    """Return `text` on one line, without a character that could open a tag or form "-->"."""
    return html.escape(" ".join(text.split()), quote=False)


def _format_timestamp(time_s: float) -> str:
    minutes, milliseconds = divmod(round(1000 * time_s), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
