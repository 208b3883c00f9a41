import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import unbraid
from unbraid import UnbraidError, audio, batch
from unbraid.corpus import read_corpus
from unbraid.metrics import si_sdr
from unbraid.samples import TALKERS

pytestmark = pytest.mark.usefixtures("inline_pool")

SAMPLE_RATE = 16_000
WHISPER = "openai/whisper-tiny"


def synthesize_music(duration_s):
    """Return plucked notes of a scale, with harmonics and rests."""
    times_s = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    semitones = np.random.default_rng(0).choice([0, 2, 4, 7, 9], 2 * duration_s)
    phases = 2 * np.pi * np.outer(220 * 2 ** (semitones / 12), times_s)
    return 0.2 * (sum(np.sin(n * phases) / n for n in (1, 2, 3)) * np.exp(-14 * times_s)).ravel()


def test_command_writes_clean_utterances_and_resumes(
    run_command, conversation, voices, read_records, hash_files
):
    audio.write("in/talk.wav", conversation.sum(axis=0), SAMPLE_RATE)
    audio.write("in/solo.mp3", audio.read(TALKERS[2].speech)[0], SAMPLE_RATE)
    audio.write("in/music.wav", synthesize_music(8), SAMPLE_RATE)
    Path("in/broken.wav").write_text("not audio")
    voices[2].save("cori.voice")
    command = "batch", "prepare", "in", "-o", "out", "--voice", "cori.voice"
    message = run_command(*command, fails=True)
    records = read_records(Path("out/manifest.jsonl"))
    assert "3 made, 0 already done, 1 failed" in message and "dropped: silence, music" in message
    assert f"kept, in {len(records)} utterance" in message

    speakers_by_track, scores_db = {}, []
    for record in records:
        samples, sample_rate = audio.read(Path("out", record["path"]))
        assert 1 <= record["duration"] == len(samples) / sample_rate
        if Path(record["source"]).name == "talk.wav":
            start = round(record["source_start"] * sample_rate)
            tracks = conversation[:, start : start + len(samples)]
            index = int((tracks @ samples).argmax())
            scores_db.append(si_sdr(samples, tracks[index]))
            speakers_by_track.setdefault(index, set()).add(record["speaker"])
        else:
            assert (Path(record["source"]).name, record["speaker"]) == ("solo.mp3", "cori")
    assert speakers_by_track == {0: {"talk/source3"}, 1: {"talk/source1"}, 2: {"cori"}}
    assert np.mean(np.greater(scores_db, 15)) > 0.8
    assert sum(record["duration"] for record in records) > 25
    speakers = {entry.id: entry.speaker for entry in read_corpus("out")}
    assert speakers == {record["id"]: record["speaker"] for record in records}

    hashes, resumed = hash_files(Path("out")), run_command(*command, fails=True)
    assert resumed == message.replace("3 made, 0", "0 made, 3")
    assert hash_files(Path("out")) == hashes


def test_run_with_every_step_loads_in_lhotse_datasets_and_training(tmp_path, read_records):
    import datasets
    import lhotse
    import pyarrow.parquet

    speech, out = audio.read(TALKERS[1].speech)[0], tmp_path / "out"
    pause = np.zeros(2 * SAMPLE_RATE)
    audio.write(tmp_path / "talk.wav", np.r_[pause, speech[:20_000], pause, speech, pause], 16_000)
    (tmp_path / "list.csv").write_text("path,start,speaker,text\ntalk.wav,1,john,all of it")
    steps = {"denoise": True, "sample_rate": 22_050, "transcribe": True, "whisper": WHISPER}
    job = batch.Job(clean="prepare", codec="encode", levels=2, **steps)
    summary = batch.run(job, tmp_path / "list.csv", out)
    short, long = records = read_records(out / "manifest.jsonl")
    assert summary.utterance_duration_s + sum(summary.dropped_s.values()) == pytest.approx(
        summary.duration_s, abs=0.01
    )
    assert short["source_start"] == pytest.approx(2, abs=0.3) and short["speaker"] == "john"
    assert re.match(r"\w+ the milk\b.* smooth\W*$", long["text"], re.IGNORECASE)

    texts = [record["text"] for record in records]
    assert [entry.text for entry in read_corpus(out)] == texts
    assert [entry.text for entry in read_corpus(out / "manifest.jsonl")] == texts
    cuts = lhotse.CutSet.from_file(out / "cuts.jsonl")
    lhotse.validate(cuts, read_data=True)
    assert [(c.supervisions[0].text, c.sampling_rate) for c in cuts] == [(t, 22_050) for t in texts]
    # The audiofolder loader also needs torchcodec, and FFmpeg's shared libraries.
    for file, column in ("manifest.jsonl", "path"), ("metadata.jsonl", "file_name"):
        rows = datasets.Dataset.from_json(str(out / file), cache_dir=tmp_path / "cache")
        assert [(row["text"], row[column]) for row in rows] == [
            (record["text"], record["path"]) for record in records
        ]
    shard = pyarrow.parquet.read_table(out / "parquet").to_pylist()
    for row, record in zip(shard, records, strict=True):
        tokens = unbraid.Tokens.load(out / record["tokens"])
        assert (row["text"], row["codes"]) == (record["text"], tokens.codes.tolist())
        assert tokens.duration_s == pytest.approx(record["duration"])


def test_rerun_with_other_settings_leaves_no_old_utterance(tmp_path):
    path, out = tmp_path / "talk.wav", tmp_path / "out"
    audio.write(path, np.pad(audio.read(TALKERS[1].speech)[0], 4000) * 5, SAMPLE_RATE)
    batch.run(batch.Job(clean="prepare"), path, out)
    [file] = out.glob("talk/*")
    assert soundfile.info(file).subtype == "PCM_16"
    batch.run(batch.Job(clean="prepare", audio_suffix=".wav"), path, out)
    assert list(out.glob("talk/*")) == [file.with_suffix(".wav")]
    summary = batch.run(batch.Job(clean="prepare", min_duration_s=20), path, out)
    assert not list(out.glob("talk/*")) and summary.dropped_s["duration"] > 5


def test_separate_job_writes_transcripts_outside_manifest(tmp_path, sources, read_records):
    audio.write(tmp_path / "talk.wav", sources[1, : 2 * SAMPLE_RATE], SAMPLE_RATE)
    job = batch.Job(clean="separate", transcribe=True, whisper=WHISPER, language="en")
    batch.run(job, tmp_path / "talk.wav", tmp_path / "out")
    [cue] = json.loads((tmp_path / "out/talk/transcript.json").read_text("utf-8"))
    assert cue["speaker"] == "source1" and "milk" in cue["text"]
    assert len(read_records(tmp_path / "out/manifest.jsonl")) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transcribe": True, "max_duration_s": 31}, "Whisper reads 30 s"),
        ({"language": "en"}, "`language` applies only"),
        ({"levels": 8}, "`levels` applies only"),
        ({"sample_rate": 7}, "sample rate 7"),
        ({"audio_suffix": ".mp3"}, "audio_suffix is"),
    ],
)
def test_job_rejects_invalid_preparation(settings, message):
    with pytest.raises(UnbraidError, match=message):
        batch.Job(clean="prepare", **settings)
