"""Finding who speaks when: segment, embed, cluster and stitch."""

import warnings
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ..audio import Recording
from ..errors import UnbraidError
from ..files import PathLike
from .clustering import MAX_SPEAKER_COUNT, cluster_speakers, compute_centroids
from .segmentation import Segmenter
from .stitching import stitch_turns
from .turns import Turn, build_turns, group_turns
from .windows import FRAME_S, WindowAnalysis, analyze_windows

MIN_CONVERSATION_S = 10.5
"""A shorter recording has too little speech to cluster reliably."""

_CLEAR_SPEECH_PROBABILITY = 0.75  # music and noise can briefly reach 0.5; one word exceeds 0.9
_MAX_OVERLAP_FRACTION = 0.45
_CLEAR_OVERLAP_PROBABILITY, _MIN_OVERLAP_S, _MIN_OVERLAP_FRACTION = 0.7, 1.5, 0.04


class NoSpeechError(UnbraidError):
    """The recording holds only silence, music or noise. The argument is its name."""

    def __str__(self) -> str:
        return f"No speech was found in {self.args[0]}; give a recording in which someone talks."


@dataclass(frozen=True, eq=False)
class Diarization:
    """The speakers of a recording, named source1, source2, ... in order of first appearance."""

    turns: tuple[Turn, ...]
    embeddings: np.ndarray
    """(speakers, size), for `match_voices`."""
    windows: WindowAnalysis
    """The probabilities and embeddings that the turns were derived from."""
    warnings: tuple[str, ...] = ()

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(group_turns(self.turns))

    @property
    def is_mostly_overlapped(self) -> bool:
        """Return whether the speakers are too seldom alone to be told apart by their turns."""
        return bool(self.windows.overlap.sum() > _MAX_OVERLAP_FRACTION * self.windows.speech.sum())

    @property
    def is_conversation(self) -> bool:
        """Return whether the turns are long and separate enough to overrule other evidence."""
        is_long = max(turn.end for turn in self.turns) >= MIN_CONVERSATION_S
        return is_long and not self.is_mostly_overlapped


def diarize_recording(
    recording: Recording, sources: int | None = None, segmentation: PathLike | None = None
) -> Diarization:
    """Return who speaks when in `recording`. The parameters are those of `diarize_audio`."""
    validate_speaker_count(sources)
    analysis = analyze_speech(recording, segmentation)
    return build_diarization(analysis, cluster_speakers(analysis, sources), recording.name, sources)


def analyze_speech(recording: Recording, segmentation: PathLike | None) -> WindowAnalysis:
    """Return the window analysis of `recording`, or raise `NoSpeechError`."""
    analysis = analyze_windows(recording, Segmenter(segmentation))
    if analysis.speech.max() < _CLEAR_SPEECH_PROBABILITY or not analysis.cell_weights.any():
        raise NoSpeechError(recording.name)
    return analysis


def build_diarization(
    analysis: WindowAnalysis, labels: np.ndarray, recording_name: str, sources: int | None = None
) -> Diarization:
    """Return the turns of the cells' `labels`, which were clustered for `sources` speakers."""
    centroids = compute_centroids(analysis, labels)
    if len(centroids) == 1 and sources != 1 and _has_clear_overlap(analysis):
        centroids = np.pad(centroids, [(0, 1), (0, 0)])  # a speaker who is never alone
    speaker_spans = stitch_turns(analysis, labels, centroids)
    order = [index for index, spans in enumerate(speaker_spans) if len(spans)]
    if not order:
        raise NoSpeechError(recording_name)
    order.sort(key=lambda index: speaker_spans[index][0, 0])
    spans_by_speaker = {f"source{n}": speaker_spans[index] for n, index in enumerate(order, 1)}
    return Diarization(
        build_turns(spans_by_speaker),
        centroids[order],
        analysis,
        describe_shortfall(sources, len(order), recording_name),
    )


def diarize_audio(
    audio: ArrayLike,
    sample_rate: int,
    *,
    sources: int | None = None,
    segmentation: PathLike | None = None,
) -> list[Turn]:
    """Return the speaker turns of (samples,) or (channels, samples) `audio`, in order of start.

    The speakers are source1, source2, ... in order of first appearance, and turns may overlap.

    Parameters
    ----------
    sources : int, optional
        The number of speakers, from 1 to 16. If fewer are found, a warning says so.
    segmentation : path, optional
        A directory with the segmentation model, which is otherwise downloaded once.
    """
    diarization = diarize_recording(Recording.from_array(audio, sample_rate), sources, segmentation)
    for message in diarization.warnings:
        warnings.warn(message, stacklevel=2)
    return list(diarization.turns)


def describe_shortfall(
    sources: int | None, speaker_count: int, recording_name: str
) -> tuple[str, ...]:
    """Return a warning if `speaker_count` is below the requested `sources`."""
    if speaker_count >= (sources or 0):
        return ()
    return (
        f"sources is {sources}, but {speaker_count} speaker(s) were found in {recording_name}.",
    )


def validate_speaker_count(sources: int | None) -> None:
    if sources is not None and not (
        isinstance(sources, Integral) and 1 <= sources <= MAX_SPEAKER_COUNT
    ):
        raise UnbraidError(f"sources must be from 1 to {MAX_SPEAKER_COUNT}, got {sources!r}.")


def _has_clear_overlap(analysis: WindowAnalysis) -> bool:
    frame_count = np.count_nonzero(analysis.overlap > _CLEAR_OVERLAP_PROBABILITY)
    min_count = max(_MIN_OVERLAP_S / FRAME_S, _MIN_OVERLAP_FRACTION * analysis.speech.sum())
    return bool(frame_count > min_count)
