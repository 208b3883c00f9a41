"""Utterances from constructed stems, in which a word is a burst of noise and the turns are true."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import UnbraidError
from unbraid.diarization.turns import build_turns
from unbraid.diarization.windows import (
    CELL_S,
    FRAME_S,
    STEP_FRAME_COUNT,
    WINDOW_FRAME_COUNT,
    WindowAnalysis,
)
from unbraid.preparation import DurationTally, UtteranceCriteria, iter_utterances
from unbraid.separation.separator import RecordingAnalysis
from unbraid.spans import contains_times, merge_spans

SAMPLE_RATE = 8_000


def build_analysis(words_by_speaker, duration_s):
    spans = {name: merge_spans(words, 0.5) for name, words in words_by_speaker.items()}
    starts = np.arange(0, duration_s / FRAME_S, STEP_FRAME_COUNT)
    times_s = np.add.outer(starts, np.arange(WINDOW_FRAME_COUNT)) * FRAME_S
    activities = np.stack([contains_times(s, times_s) for s in spans.values()], axis=1)
    cell_times_s = np.arange(round((times_s.max() + FRAME_S) / CELL_S)) * CELL_S + CELL_S / 2
    embeddings = np.stack(
        [contains_times(s + np.array([-0.4, 0.4]), cell_times_s) for s in spans.values()], axis=1
    )
    embeddings = embeddings / np.sqrt(embeddings.sum(axis=1, keepdims=True).clip(1))
    arrays = (a.astype(np.float16) for a in (activities, activities.sum(axis=1) > 1, embeddings))
    windows, names = WindowAnalysis(*arrays, duration_s), tuple(spans)
    return RecordingAnalysis(
        stem_names=names, speaker_names=names, turns=build_turns(spans), windows=windows
    )


def extract_utterances(
    words_by_speaker, *, noise_level=1e-4, transform=None, scene=None, **criteria
):
    """Return the utterances, and the dropped seconds by reason, which must account for the rest."""
    duration_s = max(end for words in words_by_speaker.values() for _, end in words) + 1
    times_s = np.arange(round(duration_s * SAMPLE_RATE)) / SAMPLE_RATE
    gains = np.stack([contains_times(words, times_s) for words in words_by_speaker.values()])
    stems = np.random.default_rng(0).normal(0, 0.1, gains.shape) * (gains + noise_level)
    stems = (transform or np.asarray)(stems[:, None]).astype(np.float32)
    analysis = replace(build_analysis(words_by_speaker, duration_s), scene=scene)
    tally, blocks = DurationTally(analysis.turns), np.array_split(stems, 20, axis=-1)
    utterances = list(
        iter_utterances(analysis, blocks, SAMPLE_RATE, UtteranceCriteria(**criteria), tally)
    )
    spans_s = [(utterance.start_s, utterance.end_s) for utterance in utterances]
    for span_s in spans_s:
        tally.add_kept(span_s)
    dropped_s = tally.sum_dropped(duration_s)
    total_s = np.diff(merge_spans(spans_s)).sum() + sum(dropped_s.values())
    assert total_s == pytest.approx(duration_s, abs=0.01)
    return utterances, dropped_s


def build_words(start_s, count, *, word_s=0.7, pause_s=0.3):
    return [(s, s + word_s) for s in start_s + (word_s + pause_s) * np.arange(count)]


def count_kept_words(utterances, words):
    return sum(u.start_s < start and end < u.end_s for u in utterances for start, end in words)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.floats(0.1, 3), st.floats(0.02, 1.5)), min_size=1, max_size=12),
    st.floats(0, 3),
    st.floats(0.6, 8),
)
def test_utterances_are_disjoint_within_limits_and_end_in_pauses(lengths_s, min_s, range_s):
    words = (0.5 + np.cumsum([0, *itertools.chain(*lengths_s)])[:-1]).reshape(-1, 2)
    utterances, _ = extract_utterances(
        {"a": words}, min_duration_s=min_s, max_duration_s=min_s + range_s
    )
    cuts_s = np.ravel([(utterance.start_s, utterance.end_s) for utterance in utterances])
    assert (np.diff(cuts_s) >= 0).all()
    # A gap of up to 0.1 s could be the closure of a stop.
    assert not contains_times(merge_spans(words, 0.1), cuts_s).any()
    for utterance in utterances:
        assert min_s <= len(utterance.samples) / SAMPLE_RATE <= min_s + range_s


@pytest.mark.parametrize("max_duration_s", [2.5, 30, 60])
def test_long_turn_keeps_every_word_once_in_few_utterances(max_duration_s):
    words = build_words(0.5, 200)
    utterances, _ = extract_utterances({"a": words}, max_duration_s=max_duration_s)
    assert count_kept_words(utterances, words) == len(words)
    assert len(utterances) <= len(words) / int(max_duration_s - 0.4) + 3


def test_cut_falls_in_the_longest_pause():
    words = build_words(0.5, 3, pause_s=0.2) + build_words(3.45, 5, pause_s=0.2)
    [first, _], _ = extract_utterances({"a": words}, max_duration_s=6)
    assert first.end_s == pytest.approx(3.2, abs=0.05)


def test_overlap_is_dropped_unless_speakers_have_separate_channels():
    words = {"a": build_words(0.5, 8), "b": build_words(5.5, 8)}
    utterances, dropped_s = extract_utterances(words)
    assert [count_kept_words([u], words[u.speaker]) for u in utterances] == [5, 5]
    assert dropped_s["overlap"] == pytest.approx(2.7, abs=0.4)

    utterances, _ = extract_utterances(
        words, transform=lambda s: s * np.eye(2)[..., None], scene="left and right"
    )
    assert [count_kept_words([u], words[u.speaker]) for u in utterances] == [8, 8]


def test_snr_is_estimated_and_limits_what_is_kept():
    words = {"a": build_words(0.5, 6, word_s=1, pause_s=0.4)}
    [utterance], _ = extract_utterances(words, noise_level=0.1)
    assert utterance.snr_db == pytest.approx(20, abs=2.5)
    utterances, dropped_s = extract_utterances(words, noise_level=0.1, min_snr_db=25)
    assert not utterances and dropped_s["noise"] == pytest.approx(8)


def test_speech_after_onset_of_loud_background_is_dropped():
    def add_hum(stems):
        times_s = np.arange(stems.shape[-1]) / SAMPLE_RATE
        return stems + 0.1 * np.sin(2 * np.pi * 440 * times_s) * (times_s > 6.5)

    [utterance], dropped_s = extract_utterances({"a": build_words(0.5, 12)}, transform=add_hum)
    assert 6 < utterance.end_s < 8.5 and dropped_s["noise"] > 3


def test_speech_without_pause_is_dropped_for_its_duration():
    words = {"a": build_words(1, 12, word_s=0.42, pause_s=0.08)}
    utterances, dropped_s = extract_utterances(words, max_duration_s=5)
    assert not utterances and dropped_s["duration"] == pytest.approx(5.92)


@pytest.mark.parametrize(
    "transform",
    [lambda s: s * 1e-12, lambda s: s * 1e9, lambda s: s + 0.5, lambda s: s * [[1], [-1]]],
    ids=["quiet", "loud", "offset", "opposite phase"],
)
def test_utterances_do_not_depend_on_level_offset_or_phase(transform):
    words = {"a": build_words(0.5, 5)}
    [expected], _ = extract_utterances(words)
    [utterance], _ = extract_utterances(words, transform=transform)
    assert (utterance.start_s, utterance.end_s) == (expected.start_s, expected.end_s)
    assert np.corrcoef(utterance.samples, expected.samples)[0, 1] > 0.999


@pytest.mark.parametrize(
    "criteria", [{"min_duration_s": 30}, {"max_duration_s": -1}, {"min_sdr_db": float("nan")}]
)
def test_criteria_reject_invalid_value_by_name(criteria):
    with pytest.raises(UnbraidError, match=f"^`{next(iter(criteria))}` is"):
        UtteranceCriteria(**criteria)
