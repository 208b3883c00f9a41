"""The separators for two channels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...audio import Recording
from ...diarization import Diarization, diarize_recording
from ...diarization.pipeline import describe_shortfall
from ...diarization.segmentation import SegmentationUnavailableError
from ...diarization.turns import build_turns, sum_durations
from ..conversation import ConversationSeparator
from ..options import SeparationOptions
from ..separator import RecordingAnalysis
from .activity import find_direction_spans
from .gcc import NoDirectionsError
from .images import separate_stereo
from .localization import Scene, locate
from .tdoa_histogram import MAX_SOURCES

_MIN_DIRECTION_S, _MIN_DIRECTION_FRACTION = 0.5, 0.01


@dataclass(frozen=True)
class DirectionSeparator:
    """Separate speakers by direction alone, from left to right."""

    options: SeparationOptions

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        """Return the speakers' directions; raise `NoDirectionsError` if there is no second one."""
        options = self.options
        scene = locate(
            recording,
            sources=options.sources,
            spacing_m=options.spacing_m,
            preset=options.stereo_preset,
            delays_s=np.divide(options.delays_ms, 1000) if len(options.delays_ms) else None,
        )
        if len(scene.delays_s) == 1 and options.sources is None:
            raise NoDirectionsError(
                f"Only one direction was found in {recording.name}; pass `sources`, or omit "
                "`spacing` and `preset` to separate by voice."
            )
        return _describe_scene(scene)

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        assert analysis.scene
        return separate_stereo(recording, analysis.scene, preset=self.options.stereo_preset)


class StereoSeparator(DirectionSeparator):
    """Separate by direction if that distinguishes the speakers, and otherwise by voice."""

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        conversation, sources = ConversationSeparator(self.options), self.options.sources
        try:
            scene = locate(recording)
        except NoDirectionsError:
            return conversation.analyze_recording(recording)
        try:
            diarization = diarize_recording(recording, sources, self.options.segmentation)
        except SegmentationUnavailableError as error:
            if len(scene.delays_s) == 1 and sources is None:
                raise
            analysis = super().analyze_recording(recording) if sources else _describe_scene(scene)
            return replace(analysis, warnings=(f"No turns were found. {error}",))
        # Only the user's count resolves simultaneous speakers whose directions are close.
        is_forced = not diarization.is_conversation or (sources or 0) < len(scene.delays_s)
        if sources and sources != len(scene.delays_s) and sources <= MAX_SOURCES and is_forced:
            scene = locate(recording, sources=sources)
        by_direction = self._analyze_directions(recording, scene, diarization)
        return by_direction or conversation.analyze_turns(recording, diarization)

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        if analysis.scene:
            return super().iter_stems(recording, analysis)
        return ConversationSeparator(self.options).iter_stems(recording, analysis)

    def _analyze_directions(
        self, recording: Recording, scene: Scene, diarization: Diarization
    ) -> RecordingAnalysis | None:
        """Return the analysis of the directions that contain speech, if each has one speaker."""
        if len(scene.delays_s) == 1:
            return None
        spans, is_shared = find_direction_spans(recording, scene, diarization.turns)
        if diarization.is_conversation:
            durations_s = np.array([sum_durations(direction) for direction in spans])
            min_s = max(_MIN_DIRECTION_S, _MIN_DIRECTION_FRACTION * min(durations_s.sum(), 300))
            indices = np.flatnonzero(durations_s >= min_s)
            if is_shared or len(indices) < 2:
                return None
            scene, spans = scene.select_speakers(indices), [spans[index] for index in indices]
        analysis = _describe_scene(scene)
        return replace(
            analysis,
            turns=build_turns(dict(zip(analysis.stem_names, spans, strict=True))),
            windows=diarization.windows,
            warnings=describe_shortfall(self.options.sources, len(spans), recording.name),
        )


def _describe_scene(scene: Scene) -> RecordingAnalysis:
    names = tuple(f"source{number}" for number in range(1, len(scene.delays_s) + 1))
    return RecordingAnalysis(stem_names=names, speaker_names=names, scene=scene)
