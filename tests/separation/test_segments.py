import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid.audio import Recording, iter_excerpts, join
from unbraid.separation.estimators import MaskEstimator
from unbraid.separation.segments import iter_segment_stems, plan_segments

SPANS = st.lists(st.tuples(st.floats(0, 3), st.floats(0.01, 1)), min_size=1, max_size=3).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)


def separate_by_spans(audio, sample_rate, speaker_spans, voices):
    segments = plan_segments(speaker_spans, fill_pauses=True)
    estimator = MaskEstimator.from_voices(voices[: len(speaker_spans)])
    recording = Recording.from_array(audio, sample_rate)
    return join(iter_segment_stems(recording, segments, estimator, range(len(speaker_spans))))


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.tuples(*[st.integers(1, 12)] * 2)))
def test_iter_excerpts_equals_slicing(block_lengths, steps):
    samples = np.arange(sum(block_lengths))
    blocks = np.split(samples, np.cumsum(block_lengths)[:-1])
    starts = np.cumsum([step - 1 for step, _ in steps])
    spans = [(start, start + length) for start, (_, length) in zip(starts, steps, strict=True)]
    expected = [samples[start:end].tolist() for start, end in spans if start < len(samples)]
    assert [excerpt.tolist() for excerpt in iter_excerpts(blocks, spans)] == expected


@settings(max_examples=25)
@given(SPANS, SPANS, st.integers(1, 30_000), st.sampled_from([8_000, 11_025]))
def test_stems_sum_to_the_input_at_any_length(voices, first, second, sample_count, sample_rate):
    audio = np.random.default_rng(0).normal(0.3, 0.1, (2, sample_count)).astype(np.float32)
    stems = separate_by_spans(audio, sample_rate, [first, second], voices)
    np.testing.assert_allclose(stems.sum(axis=0), audio, atol=1e-5)


@pytest.mark.parametrize("second_start_s", [3, 2.05, 1.5])
def test_stems_are_exact_in_solo_turns_and_smooth_at_their_edges(voices, second_start_s):
    tone = np.sin(2 * np.pi * 110 * np.arange(30 * 16_000) / 16_000).astype(np.float32)
    stems = separate_by_spans(tone, 16_000, [[(0, 2)], [(second_start_s, 29)]], voices)[:, 0]
    np.testing.assert_array_equal(stems[0, :16_000], tone[:16_000])
    np.testing.assert_array_equal(stems[1, 56_000:], tone[56_000:])
    assert not stems[1, :16_000].any() and not stems[0, 56_000:].any()
    assert np.abs(np.diff(stems)).max() < 1.2 * np.abs(np.diff(tone)).max()
