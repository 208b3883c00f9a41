"""The interface that every separation method implements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..audio import Recording
from ..diarization import Turn
from ..diarization.windows import WindowAnalysis
from .estimators import MaskEstimator
from .segments import Segment

if TYPE_CHECKING:
    from .stereo import Scene


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordingAnalysis:
    """The result of the first pass over a recording: all that the second pass and reports need."""

    stem_names: tuple[str, ...]
    """One distinct file name stem per output, in the order of `Separator.iter_stems`."""
    speaker_names: tuple[str, ...] = ()
    """The speakers of the first stems. Any further stem is a residual."""
    turns: tuple[Turn, ...] = ()
    """Who speaks when, by stem name, if the method finds that out."""
    windows: WindowAnalysis | None = None
    """The probabilities and embeddings behind `turns`, if the method diarized the recording."""
    estimator: MaskEstimator | None = None
    """Holds the speakers' dictionaries, if the method uses any."""
    segments: tuple[Segment, ...] = ()
    """Which of `estimator`'s speakers talk when. Without segments, all may talk at any time."""
    stem_indices: Sequence[int] = ()
    """With `segments`, the stem of each of `estimator`'s speakers, then any residual stem."""
    scene: Scene | None = None
    """Holds the speakers' directions, if the method uses any."""
    warnings: tuple[str, ...] = ()
    """Messages that `separate_recording` issues as Python warnings."""

    def get_stem_index(self, speaker: str) -> int:
        """Return the stem of a `speaker` of `turns`: their own, or else the residual."""
        names = self.stem_names
        return names.index(speaker) if speaker in names else len(self.speaker_names)


class Separator(Protocol):
    """A separation method. An instance keeps no state between recordings."""

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        """Return the analysis of `recording`, or raise `UnbraidError` if it is not separable."""

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        """Yield float32 (stems, channels, samples) blocks whose stems sum to `recording`."""
