"""One pass over the stems of a recording, which yields its utterances in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..audio import iter_excerpts
from ..diarization.turns import group_turns
from ..diarization.windows import CELL_S, FRAME_S, downmix
from ..separation.separator import RecordingAnalysis
from ..spans import Span, contains_times, merge_spans
from .criteria import UtteranceCriteria
from .frames import get_hop_size, measure_frames
from .pauses import compute_running_max
from .selection import classify_rejection, select_utterances
from .speakers import estimate_confusion
from .tally import DurationTally

_REGION_MARGIN_S, _SPEECH_MARGIN_S = 0.5, 0.1
_MIN_STEP_S = 45
_NONSPEECH_WEIGHT, _NONSPEECH_RADIUS_FRAMES = 0.5, 3


class PreparedUtterance(NamedTuple):
    speaker: str
    """The name of its stem."""
    start_s: float
    end_s: float
    samples: np.ndarray
    """(samples,): the mean of the stem's channels."""
    sdr_db: float
    snr_db: float


class _Region(NamedTuple):
    """Samples around consecutive turns of `speaker`, whose utterances are selected together."""

    start: int
    end: int
    commit_end: int
    """An utterance that starts here or later is left to the speaker's next region."""
    speaker: str


def iter_utterances(
    analysis: RecordingAnalysis,
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    criteria: UtteranceCriteria,
    tally: DurationTally,
) -> Iterator[PreparedUtterance]:
    """Yield the utterances of the stems' `blocks`, and add the speech that is dropped to `tally`.

    `analysis` must have turns and windows. Each speaker's utterances come in order of time.
    """
    windows, spans_by_speaker = analysis.windows, group_turns(analysis.turns)
    assert windows
    confusions = estimate_confusion(windows, spans_by_speaker)
    if analysis.scene:  # the speakers were told apart by direction
        confusions[:] = 0
    speech = compute_running_max(windows.speech, _NONSPEECH_RADIUS_FRAMES)
    nonspeech = _NONSPEECH_WEIGHT * (1 - 2 * speech).clip(0)
    hop_size = get_hop_size(sample_rate)
    frame_s = hop_size / sample_rate
    regions = _plan_regions(spans_by_speaker, sample_rate, criteria.max_duration_s)
    committed_ends = dict.fromkeys(spans_by_speaker, 0)
    excerpts = iter_excerpts(blocks, (region[:2] for region in regions))
    for region, excerpt in zip(regions, excerpts, strict=False):
        speaker, offset = region.speaker, max(region.start, committed_ends[region.speaker])
        stems = excerpt[: len(analysis.speaker_names), :, offset - region.start :]
        if not (frame_count := stems.shape[-1] // hop_size):
            continue
        index = analysis.stem_names.index(speaker)
        edges_s = (offset + hop_size * np.arange(frame_count + 1)) / sample_rate
        times_s = edges_s[:-1] + frame_s / 2
        frames, cells = ((times_s / step_s).astype(int) for step_s in (FRAME_S, CELL_S))
        confusion = confusions[list(spans_by_speaker).index(speaker)].take(cells, mode="clip")
        measures = measure_frames(
            stems[index],
            np.delete(stems, index, axis=0).sum(axis=0),
            sample_rate,
            windows.overlap.take(frames, mode="clip").clip(0),
            confusion + nonspeech.take(frames, mode="clip"),
        )
        padded_turns = np.add(spans_by_speaker[speaker], [-_SPEECH_MARGIN_S, _SPEECH_MARGIN_S])
        is_speech = contains_times(padded_turns, times_s)
        commit_frame = min((region.commit_end - offset) // hop_size, frame_count)
        selected = select_utterances(measures, is_speech, criteria, frame_s)
        selected = [(start, end) for start, end in selected if start < commit_frame]
        for start, end in selected:
            committed_ends[speaker] = offset + end * hop_size
            yield PreparedUtterance(
                speaker,
                float(edges_s[start]),
                float(edges_s[end]),
                downmix(stems[index, :, start * hop_size : end * hop_size]) / stems.shape[1],
                float(measures.estimate_sdr_db(start, end)),
                float(measures.estimate_snr_db(start, end)),
            )
        for start, end in itertools.batched([0, *itertools.chain(*selected), commit_frame], 2):
            if start < end:
                reason = classify_rejection(measures, start, end, criteria)
                tally.add_dropped((float(edges_s[start]), float(edges_s[end])), reason)


def _plan_regions(
    spans_by_speaker: Mapping[str, Sequence[Span]], sample_rate: int, max_duration_s: float
) -> list[_Region]:
    """Return the regions in order of start. Those of a long turn overlap by one utterance."""
    step = round(max(_MIN_STEP_S, max_duration_s) * sample_rate)
    lookahead = round((max_duration_s + 2 * _REGION_MARGIN_S) * sample_rate)
    regions = []
    for speaker, spans in spans_by_speaker.items():
        spans_s = merge_spans(np.add(spans, [-_REGION_MARGIN_S, _REGION_MARGIN_S])).clip(0)
        for start, end in (spans_s * sample_rate).astype(int).tolist():
            while end - start > step + lookahead:
                regions.append(_Region(start, start + step + lookahead, start + step, speaker))
                start += step
            regions.append(_Region(start, end, end, speaker))
    return sorted(regions)
