"""A run replaces only its own unchanged output of the same input, unless it is forced."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing

import pytest

from unbraid import UnbraidError, audio, batch
from unbraid.batch import ledger
from unbraid.batch.outputs import OutputDirectory, StagedFile

pytestmark = pytest.mark.usefixtures("inline_pool")

DENOISE = batch.Job(clean="denoise")
DENOISE_FINGERPRINT_0_2_0 = "90fc168aef6601e9"


@pytest.fixture
def days(tmp_path, sources):
    """Two directories that each hold a take.wav of the same length."""
    for index in range(2):
        audio.write(tmp_path / f"day{index}/take.wav", sources[index, :8000], 16_000)
    return tmp_path / "day0", tmp_path / "day1"


def edit_in_place(path):
    """Change the last byte, keeping the size and the modification time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return path.read_bytes()


@pytest.mark.filterwarnings("ignore:.*of the previous run")
def test_run_keeps_output_of_another_input(days, tmp_path):
    out = tmp_path / "out"
    batch.run(DENOISE, days[0], out)
    original = (out / "take.wav").read_bytes()
    with pytest.warns(UserWarning, match="made from another input"):
        assert batch.run(DENOISE, days[1], out).failed == 1
    assert (out / "take.wav").read_bytes() == original
    assert batch.run(DENOISE, days[1] / "../day0", out).kept == 1
    assert batch.run(DENOISE, days[1], out, force=True).made == 1
    assert (out / "take.wav").read_bytes() != original


def test_run_keeps_edited_output_and_manifest(days, tmp_path):
    out = tmp_path / "out"
    batch.run(DENOISE, days[0], out)
    edited = edit_in_place(out / "take.wav")
    os.utime(days[0] / "take.wav", (0, 0))
    with pytest.warns(UserWarning, match="has been changed"):
        assert batch.run(DENOISE, days[0], out).failed == 1
    assert (out / "take.wav").read_bytes() == edited

    (out / "manifest.jsonl").write_text("corrected")
    with pytest.raises(UnbraidError, match=r"manifest\.jsonl has been changed"):
        batch.run(DENOISE, days[0], out)
    assert (out / "manifest.jsonl").read_text() == "corrected"


def test_run_keeps_file_put_in_place_of_failed_output(tmp_path, days):
    out, recording = tmp_path / "out", days[0] / "take.wav"
    recording.write_text("not audio")
    with pytest.warns(UserWarning):
        batch.run(DENOISE, days[0], out)
    (out / "take.wav").write_text("user data")
    (days[1] / "take.wav").replace(recording)
    with pytest.warns(UserWarning, match="already exists"):
        batch.run(DENOISE, days[0], out)
    assert (out / "take.wav").read_text() == "user data"


def stage_files(output, names, content):
    paths = {f"talk/{name}": output.make_staging_path() for name in names}
    for path in paths.values():
        path.write_text(content)
    return {file: StagedFile.from_path(path) for file, path in paths.items()}


def publish_files(output, names, content):
    files = stage_files(output, names, content)
    output.reserve_target("talk/", "source", files)
    output.store.commit()
    output.publish_target("talk/", "source", files)
    output.store.complete_target("talk/", content, dict.fromkeys(files, len(content)))


def test_publish_target_removes_only_unchanged_stale_stems(tmp_path):
    with ledger.open_ledger(tmp_path) as store:
        output = OutputDirectory(store, force=False)
        publish_files(output, ["1.wav", "2.wav", "3.wav", "turns.rttm"], "first")
        edit_in_place(tmp_path / "talk/3.wav")
        publish_files(output, ["1.wav", "turns.rttm"], "second")
        assert {path.name for path in tmp_path.glob("talk/*")} == {"1.wav", "3.wav", "turns.rttm"}
        edit_in_place(tmp_path / "talk/turns.rttm")
        with pytest.raises(UnbraidError, match=r"turns\.rttm has been changed"):
            publish_files(output, ["1.wav", "turns.rttm"], "third")
        assert (tmp_path / "talk/1.wav").read_text() == "second"


def test_files_published_just_before_crash_can_be_replaced(tmp_path):
    with ledger.open_ledger(tmp_path) as store:  # closed without committing the completion
        publish_files(OutputDirectory(store, force=False), ["1.wav"], "first")
    with ledger.open_ledger(tmp_path) as store:
        assert store.get_completed_duration("talk/", "first") is None
        publish_files(OutputDirectory(store, force=False), ["1.wav"], "second")
    assert (tmp_path / "talk/1.wav").read_text() == "second"


def write_version_1_output(recording, out):
    """Write what unbraid 0.2.0 left after denoising `recording`, with placeholder audio."""
    source, status = json.dumps([str(recording), 0.0, None, None]), recording.stat()
    state = f"{DENOISE_FINGERPRINT_0_2_0} {source} {status.st_size} {status.st_mtime_ns}"
    signature = hashlib.blake2s(state.encode(), digest_size=12).hexdigest()
    metadata = {"id": "take", "source": str(recording)}
    out.mkdir()
    (out / "take.wav").write_text("old")
    manifest = json.dumps(metadata | {"duration": 0.5, "path": "take.wav"}) + "\n"
    (out / "manifest.jsonl").write_text(manifest)
    with closing(sqlite3.connect(out / ledger.FILENAME)) as database, database:
        database.executescript("""
            CREATE TABLE targets (
                target BLOB PRIMARY KEY, signature TEXT, seconds REAL, files TEXT, codes BLOB);
            CREATE TABLE entries (
                key BLOB UNIQUE, source TEXT, target BLOB, facts TEXT, error TEXT);
            PRAGMA user_version = 1;
        """)
        targets = [
            (b"take.wav", signature, 0.5, '{"take.wav": 3}'),
            (b"manifest.jsonl", None, None, "{}"),
        ]
        database.executemany("INSERT INTO targets VALUES (?, ?, ?, ?, NULL)", targets)
        entry = b"take", source, b"take.wav", json.dumps(metadata)
        database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, NULL)", entry)
    return manifest


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.filterwarnings("ignore:.*(differs from the ledger|of the previous run)")
def test_run_resumes_version_1_ledger(days, tmp_path, is_edited):
    out = tmp_path / "out"
    manifest = write_version_1_output(days[0] / "take.wav", out)
    if is_edited:
        (out / "manifest.jsonl").write_text("corrected")
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"0\.2\.0, which are kept"):
            assert batch.run(DENOISE, days[0], out).kept == 1
    assert (out / "manifest.jsonl").read_text() == manifest
    assert [path.read_text() for path in out.glob("*.bak")] == ["corrected"] * is_edited
    with pytest.warns(UserWarning, match="no checksum"):
        assert batch.run(DENOISE, days[1], out).failed == 1
    assert (out / "take.wav").read_text() == "old"
