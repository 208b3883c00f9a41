import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid import audio
from unbraid.corpus import Utterance, read_corpus
from unbraid.errors import UnbraidError

RAMP = np.stack([np.arange(32_000), -np.arange(32_000)]).astype(np.float32) / 2**15
RECORDING = {
    "id": "rec",
    "sources": [{"type": "file", "channels": [0, 1], "source": "clips/a b.wav"}],
    "duration": 2.0,
}


@pytest.fixture
def directory(tmp_path):
    audio.write(tmp_path / "clips/a b.wav", RAMP, 16_000)
    return tmp_path


def read_files(directory, name, files):
    for file, text in files.items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        content = text.encode() if isinstance(text, str) else json.dumps(text).encode()
        (directory / file).write_bytes(gzip.compress(content) if file.endswith(".gz") else content)
    return list(read_corpus(directory / name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", 'path,text\nclips/a b.wav,"He said, ""no"""\n'),
        (
            "m.CSV",
            '\ufeffClips\r\n\r\nTranscript;File Name\r\n"He said, ""no""";clips\\a b.wav\r\n;',
        ),
        ("m.csv", 'clips/a b.wav, "He said, ""no"""'),
        ("m.tsv", 'age\tpath\tsentence\n"3\tclips/a b.wav\tHe said, "no"\n'),
        ("m.txt", 'clips/a b.wav|He said, "no"'),
        ("m.json", {"audio_filepath": "clips/a b.wav", "duration": 1, "text": 'He said, "no"'}),
        ("m.jsonl.gz", {"audio": {"path": "./clips/a b.wav"}, "transcription": 'He said, "no"'}),
    ],
)
def test_read_corpus_parses_each_manifest_format(directory, name, text):
    expected = Utterance(
        "clips/a b", directory / "clips/a b.wav", 'He said, "no"', id_is_given=False
    )
    assert read_files(directory, name, {name: text}) == [expected]


@pytest.mark.parametrize("last_row", ["Total,,12.5", ",Grand total:,1:02:03", "SUM,3 files,4.5 h"])
def test_read_corpus_skips_total_row(directory, last_row):
    table = f"id,path,duration\ntotal,clips/a b.wav,2\n{last_row}"
    assert [entry.id for entry in read_files(directory, "m.csv", {"m.csv": table})] == ["total"]


def test_read_corpus_walks_directory_with_librispeech_transcripts(directory):
    files = {
        "7/1/7-1-0.flac": "",
        "7/1/7-1.trans.txt": "7-1-0 HELLO THERE",
        "7/._x.wav": "",
        "a.md": "",
    }
    entries = [(entry.id, entry.text, entry.speaker) for entry in read_files(directory, "", files)]
    assert entries == [("7/1/7-1-0", "HELLO THERE", "7"), ("clips/a b", None, None)]


def test_read_corpus_prefers_normalized_ljspeech_text(directory):
    files = {"metadata.csv": 'LJ1|"In 1984|"In nineteen eighty-four\n', "wavs/LJ1.wav": ""}
    expected = Utterance("LJ1", directory / "wavs/LJ1.wav", '"In nineteen eighty-four')
    assert read_files(directory, "", files) == [expected]


@pytest.mark.parametrize(
    ("name", "files", "channels"),
    [
        (
            "wav.scp",
            {
                "wav.scp": "other x.wav\nrec clips/a b.wav",
                "segments": "u rec 0.5 1.25",
                "text": "z later\nu some words",
                "utt2spk": "u ann",
            },
            [0, 1],
        ),
        (
            "m.csv",
            {"m.csv": "id,path,start,end,text,speaker\nu,clips/a b.wav,.5,1.25,some words,ann"},
            [0, 1],
        ),
        (
            "cuts.jsonl.gz",
            {
                "cuts.jsonl.gz": {
                    **{"id": "u", "start": 0.5, "duration": 0.75, "channel": 1, "type": "MonoCut"},
                    "supervisions": [{"text": t, "speaker": "ann"} for t in ("some", "words")],
                    "recording": RECORDING,
                }
            },
            [1],
        ),
        (
            "x_supervisions.jsonl",
            {
                "x_recordings.jsonl": RECORDING,
                "x_supervisions.jsonl": {
                    **{"id": "u", "recording_id": "rec", "start": 0.5, "duration": 0.75},
                    **{"channel": 0, "text": "some words", "speaker": "ann"},
                },
            },
            [0],
        ),
    ],
)
def test_read_corpus_parses_segments(directory, name, files, channels):
    [utterance] = read_files(directory, name, files)
    assert (utterance.id, utterance.text, utterance.speaker) == ("u", "some words", "ann")
    np.testing.assert_array_equal(utterance.open().read(), RAMP[channels, 8000:20_000])


def test_open_rejects_segment_past_end_of_file(directory):
    with pytest.raises(UnbraidError, match="in seconds"):
        Utterance("u", directory / "clips/a b.wav", start_s=0.5, end_s=1250).open()


def test_read_corpus_rejects_commands_and_continues(directory):
    command = f"touch {directory}/ran"
    refused, accepted = read_files(directory, "", {"wav.scp": f"a {command} |\nb clips/a b.wav\n"})
    assert "Line 1" in str(refused) and "never run" in str(refused)
    assert accepted.id == "b"
    source = {"type": "command", "channels": [0], "source": command}
    [refused] = read_files(directory, "r.jsonl", {"r.jsonl": RECORDING | {"sources": [source]}})
    assert "never run" in str(refused)
    assert not (directory / "ran").exists()


def test_read_corpus_derives_relative_id_for_path_outside_manifest_directory(directory):
    [utterance] = read_files(directory, "deep/er/m.txt", {"deep/er/m.txt": "../../clips/a b.wav"})
    assert utterance.id == "clips/a b"


json_values = st.recursive(
    st.sampled_from([None, 0, -1, 1e300, "", "a.wav", "file", "MixedCut", RECORDING]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [*RECORDING, "path", "start", "channel", "type", "recording", "supervisions"]
            ),
            inner,
        )
    ),
    max_leaves=8,
)
fragments = st.lists(
    st.sampled_from(["path", "start", "end_ms", "a.wav", "1", "1:02", "..", *' ,;|"\t\n\0/é']),
    max_size=12,
)


@pytest.mark.filterwarnings("ignore:.*has no header")
@given(
    st.tuples(st.just("f.jsonl"), json_values.map(json.dumps))
    | st.tuples(st.sampled_from(["f.csv", "f.scp"]), fragments.map("".join))
)
def test_read_corpus_parses_or_rejects_any_manifest(tmp_path_factory, case):
    name, text = case
    try:
        entries = read_files(tmp_path_factory.getbasetemp(), name, {name: text})
    except UnbraidError as error:
        entries = [error]
    for entry in entries:
        assert (
            name in str(entry) if isinstance(entry, UnbraidError) else isinstance(entry.path, Path)
        )


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_time,end_time", "62.5,64"),
        ("start,stop", "01:02.5,01:04"),
        ("Begin Time (s),End Time (s)", "0:01:02.500,0:01:04"),
        ("startTime,endtime", '"00:01:02,500","00:01:04,000"'),
        ("Start [ms],end_ms", "62500,64000"),
        ("start_ms,end_ms", '"62,500.0","64 000,0"'),
        ("onset,offset", "62.5,64"),
        ("offset,duration", "62.5,1.5"),
        ("from,to", "1m2.5s,64 s"),
        ("In,Out", "62500ms,1:04"),
        ("tmin,tmax", "62.5,64"),
        ("segment_start,length", "62.5,1.5"),
        ("end,dur", "64,1.5"),
        ("start_sample,end_sample", "1000000,1024000"),
        ("start_sample,end_sample,sample_rate", "500000,512000,8000"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - ss.msec,end", "00:01:02.500,62.5,64"),
        ("start,end,source_start,created_time", "62.5,64,3,12:30"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_read_corpus_parses_time_columns(directory, header, cells):
    [entry] = read_files(directory, "m.csv", {"m.csv": f"path,{header}\nclips/a b.wav,{cells}"})
    assert (entry.start_s, entry.end_s) == pytest.approx((62.5, 64))


@pytest.mark.parametrize(
    ("header", "cells", "column"),
    [
        ("start_frame,end_frame", "10,20", "start_frame"),
        ("timestamp", "62.5", "timestamp"),
        ("time", "1:02-1:04", "time"),
        ("start,turn_end_x", "1,2", "turn_end_x"),
        ("Anfang,Ende", "01:02.5,01:04", "anfang"),
        ("start,end", "00:01:02:12,00:01:04:00", "start"),
        ("start,end", "1,1:75", "end"),
        ("start,start_ms", "1,2000", "start_ms"),
    ],
)
def test_read_corpus_rejects_unknown_time_column_by_name(directory, header, cells, column):
    [error] = read_files(directory, "m.csv", {"m.csv": f"path,{header}\nclips/a b.wav,{cells}"})
    assert isinstance(error, UnbraidError) and f" {column}" in str(error)


def test_read_corpus_ignores_columns_that_describe_the_file(directory):
    text = (
        "path,duration,timestamp,text_length,source_start,text\na.wav,9,2027-01-04 10:00,4,7,1:30"
    )
    [entry] = read_files(directory, "m.csv", {"m.csv": text})
    assert not entry.is_segment and entry.text == "1:30"


@pytest.mark.parametrize("suffix", ["", ".wav"], ids=["id", "path"])
@pytest.mark.parametrize(
    "template",
    [
        "{key}|{text}|{speaker}",
        "{key}|{speaker}|{text}",
        "{key}|{raw}|{text}|{speaker}",
        "{key}|{speaker}|{raw}|{text}",
    ],
)
@pytest.mark.parametrize("speakers", [("ann", "ann"), ("12", "7"), ("Ann Lee", "Bob Day")])
@pytest.mark.filterwarnings("error")
def test_read_corpus_infers_text_and_speaker_columns(directory, suffix, template, speakers):
    texts = {"Room 5 is free.": "Room five is free.", "Hello.": "Hello."}
    lines = [
        template.format(key=f"u{index}{suffix}", raw=raw, text=texts[raw], speaker=speaker)
        for index, (raw, speaker) in enumerate(zip(texts, speakers, strict=True))
    ]
    files = {"metadata.csv": "\n".join(lines), "wavs/u0.wav": ""}
    entries = read_files(directory, "metadata.csv", files)
    assert [(e.text, e.speaker) for e in entries] == [*zip(texts.values(), speakers, strict=True)]


@pytest.mark.parametrize("text", ["My corpus\n\nu|Hi there.|ann", "sep=;\nu;Hi there.;ann"])
def test_read_corpus_parses_ljspeech_saved_by_spreadsheet(directory, text):
    expected = Utterance("u", directory / "wavs/u.wav", "Hi there.", "ann")
    assert read_files(directory, "", {"metadata.csv": text, "wavs/u.wav": ""}) == [expected]


def test_read_corpus_uses_ljspeech_header(directory):
    files = {"metadata.csv": "ID|Speaker|Text\nu|Mary Ann Lee|no", "wavs/u.wav": ""}
    expected = Utterance("u", directory / "wavs/u.wav", "no", "Mary Ann Lee")
    assert read_files(directory, "", files) == [expected]


@pytest.mark.parametrize("line", ["a.wav|0.5|1.25|Some words.", "a.wav|ann|en|Some words."])
def test_read_corpus_requires_header_for_ambiguous_columns(directory, line):
    with pytest.raises(UnbraidError, match="add a first line"):
        read_files(directory, "m.txt", {"m.txt": line})


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('a.wav>"one\r\n\r\n""two"""\r\nb.wav>three', ['one\n\n"two"', "three"]),
        ('a.wav>"one\nb.wav>two"\nc.wav>three', ['"one', 'two"', "three"]),
        ('a.wav>"one\nb.wav>two', ['"one', "two"]),
    ],
    ids=["line break", "two stray quotes", "one stray quote"],
)
def test_read_corpus_distinguishes_quoted_line_breaks(directory, delimiter, rows, expected):
    text = f"path>text\n{rows}".replace(">", delimiter)
    assert [entry.text for entry in read_files(directory, "m.tsv", {"m.tsv": text})] == expected


@pytest.mark.parametrize("field", ["1", "B"])
def test_read_corpus_selects_channel_from_kaldi_segments(directory, field):
    files = {"wav.scp": "rec clips/a b.wav", "segments": f"u rec 0.5 -1 {field}"}
    [utterance] = read_files(directory, "", files)
    np.testing.assert_array_equal(utterance.open().read(), RAMP[1:, 8000:])


def test_read_corpus_parses_librimix_metadata(directory):
    text = "mixture_ID,mixture_path,source_1_path,source_2_path,length\nm,mix.wav,1.wav,2.wav,32000"
    assert read_files(directory, "m.csv", {"m.csv": text}) == [
        Utterance("m", directory / "mix.wav")
    ]


def build_cut(*supervisions):
    keys = ("start", "duration", "text", "speaker", "channel")
    return {
        **{"id": "u", "start": 0.5, "duration": 1.0, "channel": 0, "recording": RECORDING},
        "supervisions": [dict(zip(keys, values, strict=True)) for values in supervisions],
    }


@pytest.mark.filterwarnings("error")
def test_read_corpus_omits_neighboring_lhotse_supervisions(directory):
    cut = build_cut(
        (-2.9, 3, "before", "bob", 0),
        (-0.05, 1, "inside", "ann", 0),
        (0, 1, "other channel", "bob", 1),
        (0.9, 3, "after", "bob", 0),
    )
    [utterance] = read_files(directory, "c.jsonl", {"c.jsonl": cut})
    assert (utterance.text, utterance.speaker) == ("inside", "ann")


def test_read_corpus_omits_text_of_truncated_lhotse_supervision(directory):
    with pytest.warns(UserWarning, match="inside a supervision"):
        [entry] = read_files(
            directory, "c.jsonl", {"c.jsonl": build_cut((-1, 5, "long", "ann", 0))}
        )
    assert (entry.text, entry.speaker) == (None, "ann")
