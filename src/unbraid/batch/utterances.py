"""The `prepare` step of a worker: one recording becomes utterance files and their records."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..audio import Recording, read, resample, write
from ..corpus import Utterance
from ..diarization import NoSpeechError
from ..diarization.turns import group_turns
from ..errors import UnbraidError
from ..preparation import DurationTally, PreparedUtterance, iter_utterances, match_speakers
from ..separation.options import SeparationOptions
from ..separation.selection import separate_recording
from ..spans import Span
from ..transcription import Recognizer
from ..transcription.recognizer import SAMPLE_RATE, join_words
from .job import Job

_MIN_16_BIT_PEAK = 0.01  # a quieter utterance would lose too much to 16-bit rounding


class StagedUtterance(NamedTuple):
    path: Path
    span_s: Span
    """In the recording that was separated."""
    record: dict[str, Any]
    """Its line of the manifest."""


class PreparedRecording(NamedTuple):
    duration_s: float
    utterances: list[StagedUtterance]
    dropped_s: dict[str, float]


@dataclass(frozen=True)
class UtteranceWriter:
    """Holds the loaded models of a `job` whose step is "prepare"."""

    job: Job
    separation_options: SeparationOptions
    voice_embeddings: Mapping[str, np.ndarray]
    recognizer: Recognizer | None

    def prepare_recording(
        self, recording: Recording, entry: Utterance, name: str, make_path: Callable[[str], Path]
    ) -> PreparedRecording:
        """Write the utterances of `recording`, the audio of `entry`, to paths from `make_path`.

        Their records name files in the directory `name`.
        """
        try:
            analysis, blocks = separate_recording(recording, self.separation_options)
        except NoSpeechError:
            duration_s = sum(block.shape[1] for block in recording.blocks()) / recording.rate
            return PreparedRecording(duration_s, [], DurationTally().sum_dropped(duration_s))
        if not (windows := analysis.windows):
            raise UnbraidError(f"{recording.name}: {' '.join(analysis.warnings)}")
        spans_by_speaker = group_turns(analysis.turns)
        speakers = {stem: f"{name}/{stem}" for stem in spans_by_speaker}
        if entry.speaker and len(speakers) == 1:
            speakers = dict.fromkeys(speakers, entry.speaker)
        speakers |= match_speakers(windows, spans_by_speaker, self.voice_embeddings)

        job, tally, staged = self.job, DurationTally(analysis.turns), []
        sample_rate = job.sample_rate or recording.rate
        for utterance in iter_utterances(
            analysis, blocks, recording.rate, job.build_criteria(), tally
        ):
            path = make_path(job.suffix)
            samples = resample(utterance.samples, recording.rate, sample_rate)
            self._write_samples(path, samples, sample_rate)
            record = _build_record(utterance, name, job.suffix, entry.start_s)
            record |= {
                "duration": len(samples) / sample_rate,
                "sample_rate": sample_rate,
                "speaker": speakers[utterance.speaker],
            }
            staged.append(StagedUtterance(path, (utterance.start_s, utterance.end_s), record))
        staged.sort(key=lambda utterance: utterance.span_s)
        if self.recognizer:
            _transcribe_utterances(staged, self.recognizer)
        kept = []
        for item in staged:
            if item.record.get("text") == "":
                tally.add_dropped(item.span_s, "no_words")
            else:
                tally.add_kept(item.span_s)
                kept.append(item)
        return PreparedRecording(windows.duration_s, kept, tally.sum_dropped(windows.duration_s))

    def _write_samples(self, path: Path, samples: np.ndarray, sample_rate: int) -> None:
        peak, sample_format = np.abs(samples).max(), self.job.sample_format
        if sample_format is None and path.suffix == ".flac" and peak >= _MIN_16_BIT_PEAK:
            sample_format = "int16"
        # Lossy sources often exceed full scale, and the writer would warn of each utterance.
        write(path, samples / max(peak, 1), sample_rate, sample_format=sample_format)


def _build_record(
    utterance: PreparedUtterance, name: str, suffix: str, offset_s: float
) -> dict[str, Any]:
    start_s, end_s = offset_s + utterance.start_s, offset_s + utterance.end_s
    identifier = f"{name}/{utterance.speaker}-{round(1000 * start_s):08}"
    return {
        "id": identifier,
        "path": identifier + suffix,
        "source_start": round(start_s, 6),
        "source_end": round(end_s, 6),
        "sdr_db": round(utterance.sdr_db, 1),
        "snr_db": round(utterance.snr_db, 1),
    }


def _transcribe_utterances(utterances: list[StagedUtterance], recognizer: Recognizer) -> None:
    """Add `text` and `language` to each record. The text is empty if it has no word."""

    def iter_clips(group: list[StagedUtterance]) -> Iterator[np.ndarray]:
        return (resample(*read(utterance.path), SAMPLE_RATE) for utterance in group)

    groups: dict[str, list[StagedUtterance]] = {}
    for utterance in utterances:
        groups.setdefault(utterance.record["speaker"], []).append(utterance)
    language = None
    for group in sorted(groups.values(), key=len, reverse=True):
        results = recognizer.recognize_clips(iter_clips(group), language)
        for utterance, (words, language) in zip(group, results, strict=True):
            utterance.record.update(text=join_words(words), language=language)
