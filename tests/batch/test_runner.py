import shutil
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import unbraid
from unbraid import UnbraidError, audio, batch
from unbraid.batch.ledger import open_ledger
from unbraid.batch.pools import open_pool
from unbraid.cli.common import translate_parameters

DENOISE = batch.Job(clean="denoise")


def get_counts(summary):
    return summary.made, summary.kept, summary.failed


def test_outputs_mirror_inputs_and_match_single_command(run_command, corpus, read_records):
    run_command("batch", "denoise", corpus, "-o", "out", "--jobs", "2")
    manifest = read_records(Path("out/manifest.jsonl"))
    assert len(manifest) == 12
    for line in manifest:
        assert corpus / line["path"] == Path(line["source"])
        with threadpool_limits(1):  # as in the workers, so that the rounding is the same
            expected = unbraid.denoise(*audio.read(line["source"]))
        np.testing.assert_allclose(audio.read(Path("out", line["path"]))[0], expected, atol=1e-6)
        assert line["duration"] == pytest.approx(len(expected) / 16_000)


@pytest.mark.usefixtures("inline_pool")
def test_rerun_processes_only_outdated_entries(corpus, voices, sources):
    files = tuple(corpus.parent / name for name in ("ann.voice", "bo.voice"))
    for voice, path in zip(voices, files, strict=False):
        voice.save(path)
    job, out = batch.Job(clean="separate", voices=files), corpus / "out"
    assert get_counts(batch.run(job, corpus, out, jobs=1)) == (12, 0, 0)
    assert get_counts(batch.run(job, corpus, out, jobs=1)) == (0, 12, 0)

    audio.write(corpus / "a/0.wav", sources[2], 16_000, force=True)
    (out / "a/2/bo.wav").unlink()
    (out / "b/1/ann.wav").unlink()
    assert get_counts(batch.run(job, corpus, out, jobs=1)) == (3, 9, 0)

    voices[2].save(files[1], force=True)
    assert get_counts(batch.run(job, corpus, out, jobs=1)) == (12, 0, 0)
    assert get_counts(batch.run(batch.Job(clean="separate", voices=files[:1]), corpus, out)) == (
        12,
        0,
        0,
    )
    assert sorted(path.name for path in (out / "a/0").iterdir()) == ["ann.wav", "rest.wav"]


@pytest.mark.usefixtures("inline_pool")
def test_run_records_bad_entries_and_continues(run_command, corpus, read_records):
    (corpus / "broken.wav").write_text("not audio")
    Path("out").mkdir()
    Path("out/mine.wav").write_text("user data")
    rows = {
        "good,a/0.wav": None,
        "../escape,a/0.wav": "not a valid path",
        f"{corpus.parent}/absolute,a/0.wav": "not a valid path",
        "GOOD,a/2.wav": "used twice",
        "broken,broken.wav": "not audio",
        "absent,absent.wav": "does not exist",
        "mine,a/0.wav": "`force=True`",
        "x,y,z": "more cells",
        "last,b/1.wav": None,
    }
    (corpus / "list.csv").write_text("\n".join(["id,path", *rows]))
    message = run_command(
        "batch", "denoise", corpus / "list.csv", "-o", "out", "--jobs", "1", fails=True
    )
    errors = read_records(Path("out/errors.jsonl"))
    for cause, line in zip(filter(None, rows.values()), errors, strict=True):
        assert cause in line["error"] and translate_parameters(line["error"]) in message
    assert [line["id"] for line in read_records(Path("out/manifest.jsonl"))] == ["good", "last"]
    assert Path("out/mine.wav").read_text() == "user data"
    assert not list(Path().glob("*.wav"))


@pytest.mark.usefixtures("inline_pool")
def test_two_inputs_never_share_an_output(tmp_path, sources, read_records):
    for index, name in enumerate(["x.wav", "x.flac", "X.wav", "caf\udce9.wav"]):
        audio.write(tmp_path / "in" / name, sources[0, : 2000 + index], 16_000)
    batch.run(DENOISE, tmp_path / "in", tmp_path / "out", jobs=1)
    manifest = read_records(tmp_path / "out/manifest.jsonl")
    assert len({line["path"].casefold() for line in manifest}) == 4
    for line in manifest:
        assert len(audio.read(tmp_path / "out" / line["path"])[0]) == len(
            audio.read(line["source"])[0]
        )


def test_run_rejects_output_over_inputs_or_locked_directory(corpus):
    for output in (corpus, corpus.parent):
        with pytest.raises(UnbraidError, match="could replace the inputs"):
            batch.run(DENOISE, corpus, output, force=True)
    with open_ledger(corpus / "out"), pytest.raises(UnbraidError, match="the other run"):
        batch.run(DENOISE, corpus, corpus / "out")


@pytest.mark.parametrize("setting", [{"noise": Path("hum.wav")}, {"sources": 2}, {"sharpness": 2}])
def test_job_rejects_setting_of_absent_step(setting):
    with pytest.raises(UnbraidError, match=f"{next(iter(setting))}` applies only"):
        batch.Job(codec="encode", **setting)


@pytest.mark.usefixtures("inline_pool")
def test_run_extracts_segments_of_mp3(tmp_path, sources):
    audio.write(tmp_path / "talk.mp3", sources[0], 16_000)
    (tmp_path / "wav.scp").write_text("talk talk.mp3")
    (tmp_path / "segments").write_text("".join(f"u{n} talk {n} {n + 1}\n" for n in range(6)))
    batch.run(DENOISE, tmp_path / "wav.scp", tmp_path / "out", jobs=1)
    expected = unbraid.denoise(audio.read(tmp_path / "talk.mp3")[0][80_000:96_000], 16_000)
    np.testing.assert_allclose(audio.read(tmp_path / "out/u5.wav")[0], expected, atol=1e-6)


@pytest.mark.usefixtures("inline_pool")
def test_denoise_then_encode_gives_shards_that_datasets_opens(run_command, corpus, read_records):
    import datasets

    shutil.rmtree(corpus / "b")
    (corpus / "a/7-1.trans.txt").write_text("4 HELLO")
    run_command(
        "batch", "encode", corpus, "-o", "tokens", "--denoise", "--levels", "4", "--jobs", "1"
    )
    rows = datasets.Dataset.from_parquet("tokens/parquet/*.parquet", cache_dir="cache")
    assert list(rows["id"]) == [line["id"] for line in read_records(Path("tokens/manifest.jsonl"))]
    [row] = [row for row in rows if row["text"] == "HELLO"]
    np.testing.assert_array_equal(row["codes"], unbraid.Tokens.load("tokens/a/4.sec").codes)
    clean = unbraid.denoise(*audio.read(corpus / "a/4.wav"))
    assert (
        np.mean(unbraid.Codec.load().encode(clean, 16_000, levels=4).codes == row["codes"]) > 0.95
    )

    run_command("batch", "decode", "tokens", "-o", "back", "--format", "flac", "--jobs", "1")
    decoded = {record["id"]: record for record in read_records(Path("back/manifest.jsonl"))}
    assert (decoded["a/4"]["text"], decoded["a/4"]["speaker"]) == ("HELLO", "7")
    assert row["vocabulary_sizes"] == list(unbraid.Tokens.from_row(row).vocabulary_sizes)
    assert row["model"] == unbraid.Tokens.from_row(row).model.fingerprint
    assert unbraid.metrics.stoi(audio.read("back/a/4.flac")[0], clean, 16_000) > 0.6
    assert "--levels must be" in run_command(
        "batch", "encode", corpus, "-o", "x", "--levels", "999", fails=True
    )


@pytest.mark.parametrize("model", [None, "kyutai/mimi"])
@pytest.mark.usefixtures("inline_pool")
def test_batch_encode_applies_options_and_decode_finds_model(run_command, sources, model):
    import pyarrow.parquet

    clip = sources[0, 8000:12_000]
    audio.write("in/a.wav", clip, 16_000)
    options = ["--model", model] if model else ["--levels", 8, "--beam", 1, "--no-normalise"]
    run_command("batch", "encode", "in", "-o", "tokens", "--jobs", 1, *options)
    codec = unbraid.Codec.load(model, beam=1)
    expected = codec.encode(clip, 16_000, levels=8, normalise=False)
    table = pyarrow.parquet.read_table("tokens/parquet")
    assert table["codes"].to_pylist() == [expected.codes.tolist()]
    assert table.schema.metadata[b"vocabulary_sizes"] == b"%a" % list(expected.vocabulary_sizes)
    run_command("batch", "decode", "tokens", "-o", "back", "--jobs", 1)
    np.testing.assert_allclose(audio.read("back/a.wav")[0], codec.decode(expected), atol=1e-5)


@pytest.mark.usefixtures("inline_pool")
def test_run_accepts_any_file_name(tmp_path, sources, read_records):
    names = ["a\tb.wav", "a\\b.wav", "声" * 83 + ".wav", "...And More.wav", ".38 Special/x.wav"]
    for name in [*names, "声" * 84 + ".au", ".hidden.wav", "._x.wav"]:
        audio.write(tmp_path / "clip.wav", sources[0, :2000], 16_000)
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clip.wav").rename(tmp_path / "in" / name)
    with pytest.warns(UserWarning, match=r"Skipped .*\.hidden\.wav"):
        assert get_counts(batch.run(DENOISE, tmp_path / "in", tmp_path / "out", jobs=1)) == (
            6,
            0,
            0,
        )
    manifest = tmp_path / "out/manifest.jsonl"
    assert {record["path"] for record in read_records(manifest)} > set(names)
    assert get_counts(batch.run(DENOISE, manifest, tmp_path / "again", jobs=1)) == (6, 0, 0)


def test_shards_have_one_row_for_each_distinct_channel(tmp_path, sources):
    import pyarrow.parquet

    first, second = sources[:2, :8000]
    audio.write(tmp_path / "in/dual.mp3", np.stack([first, first]), 16_000)
    audio.write(tmp_path / "in/three.wav", np.stack([first, -0.5 * first, second]), 16_000)
    batch.run(batch.Job(codec="encode", levels=2), tmp_path / "in", tmp_path / "out", jobs=1)
    rows = pyarrow.parquet.read_table(tmp_path / "out/parquet").to_pylist()
    assert [(row["id"], row["channel"]) for row in rows] == [
        ("dual", 0),
        ("three", 0),
        ("three", 2),
    ]
    assert rows[2]["codes"] == unbraid.Tokens.load(tmp_path / "out/three.sec").codes[2].tolist()


@pytest.mark.parametrize(
    ("jobs", "device", "entry_count", "expected"),
    [(None, "cuda:1", 20, 1), (3, "cuda", 20, 3), (None, "cpu", 20, 8), (None, "cpu", 2, 2)],
)
def test_open_pool_limits_default_worker_count(monkeypatch, jobs, device, entry_count, expected):
    monkeypatch.setattr("unbraid.parallel.limit_blas_threads", lambda: nullcontext(8))
    with closing(open_pool(jobs, None, device, range(entry_count))) as pool:
        assert pool.get_worker_count() == expected
