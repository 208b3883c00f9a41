"""Kaldi data directories: wav.scp, with the optional files text, utt2spk and segments."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..audio.recording import MAX_TIME_S
from ..errors import UnbraidError
from ..text_files import Line, read_lines
from .utterance import (
    Entry,
    Lookup,
    Utterance,
    locate_audio,
    parse_channel,
    parse_entries,
    read_keyed_lines,
    validate_span,
)


def read_kaldi(scp: Path, root: Path | None) -> Iterator[Entry]:
    """Yield an entry for each line of `segments`, or of `scp` if there is no such file."""
    texts, speakers = (Lookup(read_keyed_lines(scp.with_name(n))) for n in ("text", "utt2spk"))

    def build_utterance(name: str, source: tuple[Line, str]) -> Utterance:
        text, speaker = (item and item[1] for item in (texts.get(name), speakers.get(name)))
        line, path = source
        if path.startswith("|") or path.endswith("|"):
            raise UnbraidError(f"{line} is a command, which is never run; list the file itself.")
        if not path:
            raise UnbraidError(f'{line} should read "id path".')
        return Utterance(name, locate_audio(line, path, root), text, speaker)

    segments = scp.with_name("segments")
    if not segments.is_file():
        return parse_entries(read_keyed_lines(scp), lambda record: build_utterance(*record))
    recordings = Lookup(read_keyed_lines(scp), keep=True)

    def parse_segment(record: tuple[Line, str]) -> Utterance:
        line, fields = record[0], record[1].split()
        channel = parse_channel(fields[4]) if len(fields) == 5 else None
        if len(fields) != (4 if channel is None else 5):
            raise UnbraidError(
                f'{line} should read "id recording start end", optionally with a channel from 0.'
            )
        name, recording, start, end = fields[:4]
        if not (source := recordings.get(recording)):
            raise UnbraidError(f"{line} names {recording}, which {scp} lacks; add it there.")
        is_open_ended = re.fullmatch(r"-1(\.0*)?", end)
        start_s, end_s = validate_span(
            line,
            line.parse_time(start, MAX_TIME_S, "start"),
            None if is_open_ended else line.parse_time(end, MAX_TIME_S, "end"),
        )
        channels = None if channel is None else (channel,)
        return replace(
            build_utterance(name, source), start_s=start_s, end_s=end_s, channels=channels
        )

    return parse_entries(read_lines(segments), parse_segment)
