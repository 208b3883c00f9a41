import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from unbraid.audio import Recording
from unbraid.diarization.labels import parse_ranges, read_labels
from unbraid.diarization.turns import remove_overlaps
from unbraid.errors import UnbraidError

TURNS = {"Ann": [(0.5, 4.0), (9.0, 12.0)], "Bo": [(3.0, 8.0)]}


def test_parse_ranges_accepts_clock_times_and_rejects_invalid_text():
    assert parse_ranges("5-20.5, 1:10 – 1:00:00") == [(5, 20.5), (70, 3600)]
    for text in ["", "5", "9-3", "a-b", "1,5-3"]:
        with pytest.raises(UnbraidError, match="START-END"):
            parse_ranges(text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0.5\t4\tAnn\n\\\t100\t900\n3\t8\tBo\n8.5\t8.5\tcough\n9\t12\tAnn\n"),
        ("a.txt", "\ufeff0,5  4,0  Ann \r\n\r\n3\t8\tBo\r\n9\t12\tann"),
        ("a.txt", '"0.5"\t"4"\t"Ann"\n"3"\t"8"\t"Bo"\n"9"\t"12"\t"Ａｎｎ."'),
        (
            "a.RTTM",
            ";; a comment\nSPEAKER talk 1 0.5 3.5 <NA> <NA> Ann <NA> <NA>\n"
            "SPEAKER other 1 0 50 <NA> <NA> Cy <NA> <NA>\n"
            "SPEAKER talk 1 3 5 <NA> <NA> Bo <NA> <NA>\nSPEAKER talk 1 9 3 <NA> <NA> Ann <NA>\n",
        ),
    ],
)
def test_read_labels_parses_each_format(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert read_labels(tmp_path / name, "talk") == TURNS


@pytest.mark.parametrize("suffix", ["", " <NA>", " <NA> <NA>", " 0.9", " 1.0 <NA>"])
@pytest.mark.parametrize("file_id", ["talk", "my talk 2"])
def test_read_labels_keeps_rttm_names_with_spaces_distinct(tmp_path, file_id, suffix):
    lines = (f"SPEAKER {file_id} 1 {n} 1 <NA> <NA> Speaker {n}{suffix}\n" for n in (1, 2))
    (tmp_path / "a.rttm").write_text("".join(lines))
    assert read_labels(tmp_path / "a.rttm", "") == {"Speaker 1": [(1, 2)], "Speaker 2": [(2, 3)]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5\t3\tAnn", "ends before"),
        ("1\t2\t../x", "slashes"),
        ("1\t1\tAnn", "no stretch"),
        ("#DIV/0!\t1\tAnn", "give a number"),
        ("1\t1,250\tAnn", "thousands"),
        ("1 200.5\t1 300\tAnn", "give a number"),
    ],
)
def test_read_labels_rejects_invalid_lines(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(UnbraidError, match=cause):
        read_labels(tmp_path / "a.txt", "talk")


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1, max_size=5)


@given(spans, spans)
def test_select_spans_returns_only_nonoverlapped_samples(first, second):
    turns = {"a": [(s, s + d) for s, d in first], "b": [(s, s + d) for s, d in second]}
    time = np.arange(35 * 4000, dtype=np.float32)
    a, b = (np.any([(time >= 4000 * s) & (time < 4000 * e) for s, e in turns[n]], 0) for n in "ab")
    assume((a & ~b).any())
    excerpt = Recording.from_array(time, 4000).select_spans(remove_overlaps(turns)["a"], "")
    np.testing.assert_array_equal(excerpt.read()[0], time[a & ~b])


@given(
    st.sampled_from(["a.txt", "a.rttm"]),
    st.lists(st.sampled_from(["SPEAKER a 1 ", " x x x ", "1", "2.5", "nan", *" \t\n\\,-\0"])),
)
def test_read_labels_parses_or_rejects_any_text(tmp_path_factory, name, parts):
    path = tmp_path_factory.getbasetemp() / name
    path.write_text("".join(parts))
    try:
        turns = read_labels(path, "a")
    except UnbraidError as error:
        assert name in str(error)
    else:
        assert all(0 <= start < end for own in turns.values() for start, end in own)
