"""The separator for speakers whose voices are given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..audio import Recording
from ..diarization import Diarization, NoSpeechError
from ..diarization.identification import identify_speakers
from ..diarization.pipeline import MIN_CONVERSATION_S, analyze_speech
from ..diarization.segmentation import SegmentationUnavailableError
from ..diarization.turns import build_turns, group_turns
from ..files import normalize_filename
from ..spans import Span
from .background import iter_stems_and_noise
from .conversation import MaskingSeparator, build_estimator, learn_speaker_dictionaries
from .estimators import MaskEstimator
from .options import SeparationOptions
from .segments import plan_segments
from .separator import RecordingAnalysis
from .tuned import TunedVoices
from .tuning import tune
from .voice import Voice, stack_embeddings
from .voice_loading import learn_voices_from_turns, load_voices, select_shared_recipe


@dataclass(frozen=True)
class KnownVoicesSeparator(MaskingSeparator):
    """Give each known voice a stem, which is silent while its speaker is.

    Other speakers go to the residual stem if there is one, and otherwise get stems of their own.
    """

    options: SeparationOptions

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        options = self.options
        tuned = options.tuned if isinstance(options.tuned, TunedVoices) else None
        voices = self._collect_voices(recording)
        known = tuned.model if tuned else MaskEstimator.from_voices(voices)
        duration_s = (recording.expected_sample_count or np.inf) / recording.rate
        warnings = []
        if known.recipe.mask == "refined" and duration_s >= MIN_CONVERSATION_S:
            embeddings = tuned.embeddings if tuned else stack_embeddings(voices)
            try:
                if analysis := self._analyze_conversation(recording, known, embeddings):
                    return analysis
            except (SegmentationUnavailableError, NoSpeechError) as error:
                warnings.append(f"The voices were separated without turns. {error}")

        if tuned or (options.quality == "best" and not options.has_residual):
            estimator = (tuned or tune(voices)).model
        else:
            dictionaries = known.speaker_dictionaries
            estimator = build_estimator(options, dictionaries, known.recipe, known.bandwidth_hz)
        return RecordingAnalysis(
            stem_names=options.stem_names,
            speaker_names=options.speaker_names,
            estimator=estimator,
            warnings=tuple(warnings),
        )

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        iter_speakers = partial(super().iter_stems, analysis=analysis)
        if self.options.split_noise or not (analysis.segments and self.options.has_residual):
            return iter_speakers(recording)
        # The turns account for every speaker, so the residual lacks only the noise.
        blocks = iter_stems_and_noise(recording, iter_speakers)
        return (np.concatenate([stems[:-2], [stems[-2] + stems[-1]]]) for stems in blocks)

    def _collect_voices(self, recording: Recording) -> list[Voice]:
        """Return the given voices, followed by those learned from spans of `recording`."""
        spans, preset = self.options.labels or self.options.examples, self.options.preset
        voices = load_voices(self.options.voices, preset)
        if spans:
            recipe = select_shared_recipe(voices, preset)
            voices += learn_voices_from_turns(recording, spans, list(spans), recipe)
        return voices

    def _analyze_conversation(
        self, recording: Recording, known: MaskEstimator, embeddings: np.ndarray | None
    ) -> RecordingAnalysis | None:
        """Return the analysis by turns, or None if the voices' turns cannot be found."""
        if embeddings is None:
            return None
        options = self.options
        windows = analyze_speech(recording, options.segmentation)
        diarization, matches = identify_speakers(
            windows, embeddings, recording.name, is_open_set=options.has_residual
        )
        # Alone with its background, a voice is best served by the residual estimator.
        if diarization.is_mostly_overlapped or (
            options.has_residual and set(matches) == {0} and len(embeddings) == 1
        ):
            return None
        voice_names = options.stem_names[: len(embeddings)]
        spans = _name_speakers(diarization, matches, voice_names)

        # The recording's own speech has the right room and microphone; a voice adds more sounds.
        dictionaries = learn_speaker_dictionaries(recording, spans, known.recipe)
        for index, dictionary in enumerate(known.speaker_dictionaries):
            dictionaries[index] = np.hstack([dictionaries[index], dictionary])
        quality = "best" if options.tuned else options.quality
        stem_indices = [*range(len(spans))]
        if options.has_residual:
            stem_indices = [min(index, len(voice_names)) for index in [*stem_indices, len(spans)]]
        return RecordingAnalysis(
            stem_names=options.stem_names if options.has_residual else tuple(spans),
            speaker_names=options.speaker_names if options.has_residual else tuple(spans),
            turns=build_turns(spans),
            windows=windows,
            estimator=MaskEstimator(
                dictionaries, known.recipe, known.bandwidth_hz, quality=quality
            ),
            segments=plan_segments(list(spans.values()), fill_pauses=not options.has_residual),
            stem_indices=stem_indices,
            warnings=tuple(
                f"No speaker in {recording.name} matches the voice {name}, so its track is silent."
                for name in voice_names
                if not spans[name]
            ),
        )


def _name_speakers(
    diarization: Diarization, matches: Sequence[int | None], voice_names: Sequence[str]
) -> dict[str, list[Span]]:
    """Return the spans of each of `voice_names`, then of the speakers whose match is None."""
    spans: dict[str, list[Span]] = {name: [] for name in voice_names}
    for (name, found), match in zip(group_turns(diarization.turns).items(), matches, strict=True):
        if match is not None:
            spans[voice_names[match]] += found
            continue
        while normalize_filename(name) in map(normalize_filename, voice_names):
            name += "-2"
        spans[name] = found
    return spans
