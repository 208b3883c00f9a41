import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid.errors import UnbraidError
from unbraid.metrics.diarization import compute_diarization_errors

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1, max_size=3).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)
TURNS = st.lists(SPANS, min_size=1, max_size=3).map(lambda groups: dict(enumerate(groups)))


def rasterize(turns):
    frames = np.zeros((3, 40), int)
    for speaker, spans in turns.items():
        for start, end in spans:
            frames[speaker, start:end] = 1
    return frames


@given(TURNS, TURNS)
def test_der_equals_the_frame_count_under_the_best_permutation(estimate, reference):
    actual, expected = rasterize(estimate), rasterize(reference)
    correct = max((actual[list(p)] & expected).sum() for p in itertools.permutations(range(3)))
    errors = np.maximum(actual.sum(axis=0), expected.sum(axis=0)).sum() - correct
    der = compute_diarization_errors(estimate, reference, collar_s=0).der
    assert der == pytest.approx(errors / expected.sum())


def test_collar_excludes_both_sides_of_each_reference_boundary():
    errors = compute_diarization_errors({"x": [(2, 12)]}, {"a": [(1, 11)]}, collar_s=0.5)
    assert errors == pytest.approx((0.5 / 9, 0.5 / 9, 0))
    with pytest.raises(UnbraidError, match="smaller collar"):
        compute_diarization_errors({"x": [(0, 1)]}, {"a": [(0, 0.4)]})


def test_score_command_prints_the_der_of_two_rttm_files(run_command):
    line = "SPEAKER talk 1 {} {} <NA> <NA> {} <NA> <NA>\n".format
    Path("true.rttm").write_text(line(0, 6, "ann") + line(6, 4, "bo"))
    Path("found.rttm").write_text(line(0, 9, "source1"))
    command = "score", "found.rttm", "-r", "true.rttm", "--collar", 0
    assert "DER 40.00%" in run_command(*command)
    scores = json.loads(run_command(*command, "--json"))
    assert (scores["missed"], scores["confusion"]) == pytest.approx((0.1, 0.3))
