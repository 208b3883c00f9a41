import numpy as np
import pytest

from unbraid.diarization.stitching import fill_monologue_pauses


@pytest.mark.parametrize(
    ("spans", "other_speech_s", "expected"),
    [
        ([(0, 4), (5, 9)], [], [(0, 9)]),
        ([(0, 4), (6, 12)], [], [(0, 4), (6, 12)]),
        ([(0, 4), (5, 5.5)], [], [(0, 4), (5, 5.5)]),
        ([(0, 4), (5, 9)], np.arange(4.3, 4.7, 0.04), [(0, 4), (5, 9)]),
        ([], [], []),
    ],
    ids=["long phrases", "long pause", "short reply", "interjection", "no spans"],
)
def test_fill_monologue_pauses_joins_only_long_phrases(spans, other_speech_s, expected):
    filled = fill_monologue_pauses(np.reshape(spans, (-1, 2)), np.asarray(other_speech_s))
    np.testing.assert_array_equal(filled, np.reshape(expected, (-1, 2)))
