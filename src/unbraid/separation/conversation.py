"""Separators for a conversation, which learn the voices from the recording's own turns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import parallel
from ..audio import Recording, iter_chunks, iter_excerpts, resample
from ..diarization import Diarization, diarize_recording
from ..diarization.turns import build_turns, group_turns, remove_overlaps
from ..diarization.windows import downmix
from ..errors import UnbraidError
from ..spans import Span, find_runs, merge_spans
from . import pretrained
from .dictionaries import learn_dictionary
from .estimators import MaskEstimator, ResidualMaskEstimator, iter_masked_stems
from .features import Features
from .options import SeparationOptions
from .recipe import SAMPLE_RATE, Recipe, resolve_recipe
from .segments import iter_segment_stems, plan_segments
from .separator import RecordingAnalysis
from .voice_loading import load_voices, select_shared_recipe

_EXCERPT_S, _MAX_EXCERPT_COUNT = 2.0, 20
_MIN_EXCERPT_S, _MIN_SOLO_S = 0.1, 1.0
_LEVEL_FRAME_S = 0.25
_MIN_UNLABELLED_S = 1.5
_UNLABELLED_POWER = 0.1  # relative to the median of the labelled frames


class MaskingSeparator:
    """The second pass of every method whose analysis holds a mask estimator."""

    def iter_stems(self, recording: Recording, analysis: RecordingAnalysis) -> Iterator[np.ndarray]:
        assert analysis.estimator
        if not analysis.segments:
            return iter_masked_stems(analysis.estimator, recording, "Separating")
        return iter_segment_stems(
            recording, analysis.segments, analysis.estimator, analysis.stem_indices
        )


@dataclass(frozen=True)
class ConversationSeparator(MaskingSeparator):
    """Find who speaks when, and give each speaker a stem."""

    options: SeparationOptions

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        diarization = diarize_recording(recording, self.options.sources, self.options.segmentation)
        return self.analyze_turns(recording, diarization)

    def analyze_turns(self, recording: Recording, diarization: Diarization) -> RecordingAnalysis:
        """Return the analysis of `recording`, whose `diarization` is already known."""
        spans = group_turns(diarization.turns)
        recipe = resolve_recipe(self.options.preset or "default")
        dictionaries = learn_speaker_dictionaries(recording, spans, recipe)
        warnings = diarization.warnings
        if diarization.is_mostly_overlapped and len(spans) > 1:
            warnings += (
                f"The speakers of {recording.name} seldom talk alone, so their tracks are poorly "
                "separated; give a sample of each voice.",
            )
        return RecordingAnalysis(
            stem_names=diarization.speakers,
            speaker_names=diarization.speakers,
            turns=diarization.turns,
            windows=diarization.windows,
            estimator=build_estimator(
                self.options, dictionaries, recipe, _get_bandwidth_hz(recording)
            ),
            segments=plan_segments(list(spans.values()), fill_pauses=True),
            stem_indices=range(len(spans)),
            warnings=warnings,
        )


@dataclass(frozen=True)
class LabelSeparator(MaskingSeparator):
    """Separate by the turns in `options.labels`, which need not cover the whole recording.

    Any speaker may talk in unlabelled speech, and a voice without labels may talk anywhere.
    """

    options: SeparationOptions

    def analyze_recording(self, recording: Recording) -> RecordingAnalysis:
        options, labels = self.options, self.options.labels
        unlabelled, duration_s = _find_unlabelled_speech(recording, labels)
        for name, spans in labels.items():
            if min(spans)[0] >= duration_s:
                raise UnbraidError(
                    f"The labels of {name} begin at {min(spans)[0]:g} s, after the end of "
                    f"{recording.name}; give this recording's labels."
                )
        voices = load_voices(options.voices, options.preset)
        recipe = select_shared_recipe(voices, options.preset)
        dictionaries = [voice.dictionary for voice in voices]
        dictionaries += learn_speaker_dictionaries(recording, labels, recipe)
        bandwidth_hz = min([_get_bandwidth_hz(recording), *(v.bandwidth_hz for v in voices)])
        speaker_spans = [[(0.0, duration_s)]] * len(voices)
        speaker_spans += [[*spans, *unlabelled] for spans in labels.values()]
        return RecordingAnalysis(
            stem_names=options.stem_names,
            speaker_names=options.speaker_names,
            turns=build_turns(
                dict(zip(options.stem_names[len(voices) :], labels.values(), strict=False))
            ),
            estimator=build_estimator(options, dictionaries, recipe, bandwidth_hz),
            segments=plan_segments(speaker_spans, fill_pauses=not options.has_residual),
            stem_indices=range(len(options.stem_names)),
        )


def build_estimator(
    options: SeparationOptions,
    dictionaries: Sequence[np.ndarray],
    recipe: Recipe,
    bandwidth_hz: float,
) -> MaskEstimator:
    """Return the estimator that `options` request, which works on any subset of `dictionaries`."""
    estimator_class = ResidualMaskEstimator if options.has_residual else MaskEstimator
    return estimator_class(dictionaries, recipe, bandwidth_hz, quality=options.quality)


def _get_bandwidth_hz(recording: Recording) -> float:
    return min(recording.rate, SAMPLE_RATE) / 2


def learn_speaker_dictionaries(
    recording: Recording, spans_by_speaker: Mapping[str, Sequence[Span]], recipe: Recipe
) -> list[np.ndarray]:
    """Return a dictionary for each speaker, learned where they talk alone, in one pass.

    A speaker who hardly ever does also gets the atoms of the speaker-independent dictionary.
    """
    excerpts = sorted(
        (round(start * recording.rate), round(end * recording.rate), index)
        for index, solo_spans in enumerate(remove_overlaps(spans_by_speaker).values())
        for start, end in _select_excerpts(solo_spans)
        if end - start >= _MIN_EXCERPT_S
    )
    speeches: list[list[np.ndarray]] = [[] for _ in spans_by_speaker]
    samples = iter_excerpts(recording.blocks("Learning voices"), (e[:2] for e in excerpts))
    for (_, _, index), excerpt in zip(excerpts, samples, strict=False):
        speech = resample(downmix(excerpt), recording.rate, SAMPLE_RATE)
        if len(speech) and (deviation := speech.std(dtype=np.float64)) > 1e-30:
            speeches[index].append(speech / np.float32(deviation))

    def learn_speaker(parts: list[np.ndarray]) -> np.ndarray:
        dictionaries = [learn_dictionary(np.concatenate(parts), recipe)] if parts else []
        if sum(map(len, parts)) < _MIN_SOLO_S * SAMPLE_RATE:
            generic, feature_count = (
                pretrained.load_speech_dictionary(),
                Features(recipe).feature_count,
            )
            is_compatible = len(generic) == feature_count
            dictionaries.append(
                generic if is_compatible else np.ones((feature_count, 1), np.float32)
            )
        return np.hstack(dictionaries)

    return list(parallel.imap(learn_speaker, speeches))


def _select_excerpts(spans: Sequence[Span]) -> list[Span]:
    """Cut `spans` into excerpts of at most `_EXCERPT_S`, and return an even sample of the long."""
    excerpts = [
        excerpt
        for start, end in spans
        for excerpt in itertools.pairwise(
            np.linspace(start, end, min(int((end - start) / _EXCERPT_S), 1000) + 2).tolist()
        )
    ]
    if len(excerpts) <= _MAX_EXCERPT_COUNT:
        return excerpts
    durations_s = np.diff(excerpts)[:, 0]
    cutoff_s = min(_EXCERPT_S / 2, np.sort(durations_s)[-_MAX_EXCERPT_COUNT])
    candidates = np.flatnonzero(durations_s >= cutoff_s)
    chosen = np.linspace(0, len(candidates) - 1, _MAX_EXCERPT_COUNT).round().astype(int)
    return [excerpts[index] for index in candidates[chosen]]


def _find_unlabelled_speech(
    recording: Recording, labels: Mapping[str, Sequence[Span]]
) -> tuple[list[Span], float]:
    """Return the gaps between `labels` that are about as loud as speech, and the duration."""
    frame_size = round(_LEVEL_FRAME_S * recording.rate)
    frames = iter_chunks(recording.blocks("Measuring levels"), frame_size)
    levels = [(frame.var(axis=1, dtype=np.float64).sum(), frame.shape[1]) for frame in frames]
    powers, sample_counts = np.array(levels).T
    frame_s = frame_size / recording.rate
    labelled = merge_spans([span for spans in labels.values() for span in spans])
    is_labelled = labelled.ravel().searchsorted((np.arange(len(powers)) + 0.5) * frame_s) % 2 == 1
    reference_power = np.median(powers[is_labelled]) if is_labelled.any() else 0
    is_loud = powers > _UNLABELLED_POWER * reference_power
    gaps = [
        (start * frame_s, end * frame_s)
        for start, end in find_runs(~is_labelled).tolist()
        if is_loud[start:end].sum() * frame_s >= _MIN_UNLABELLED_S
    ]
    return gaps, sample_counts.sum() / recording.rate
