import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unbraid.spans import contains_times, find_runs, merge_spans, tabulate_spans

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), max_size=6).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)


def rasterize(spans):
    return np.array([any(start <= time < end for start, end in spans) for time in range(40)])


@given(SPANS)
def test_merge_spans_equals_the_runs_of_the_union(spans):
    np.testing.assert_array_equal(merge_spans(spans), find_runs(rasterize(spans)))


def test_merge_spans_fills_only_gaps_up_to_max_gap():
    assert merge_spans([(7, 8), (0, 1), (3, 4)], max_gap=2).tolist() == [[0, 4], [7, 8]]


@given(SPANS, SPANS)
def test_tabulate_spans_marks_the_intervals_of_each_group(first, second):
    boundaries, is_covered = tabulate_spans([first, second])
    for spans, row in zip((first, second), is_covered, strict=True):
        np.testing.assert_array_equal(rasterize(boundaries[find_runs(row)]), rasterize(spans))


@given(SPANS)
def test_contains_times_equals_the_union(spans):
    np.testing.assert_array_equal(contains_times(spans, np.arange(40)), rasterize(spans))
