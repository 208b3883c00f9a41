import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import distributed
import numpy as np
import psutil
import pytest
import soundfile
from threadpoolctl import threadpool_limits

from unbraid import UnbraidError, audio, batch

DENOISE = batch.Job(clean="denoise")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Files are compared byte for byte, and the number of threads changes rounding."""
    with pytest.MonkeyPatch.context() as monkeypatch, threadpool_limits(1):
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            monkeypatch.setenv(variable, "1")
        yield


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, original_corpus, sources):
    """The short clips, and two files that are long enough to interrupt."""
    directory = original_corpus.copy(tmp_path_factory.mktemp("interrupted") / "corpus")
    for name in "cd":
        audio.write(directory / f"{name}/long.wav", np.tile(sources.sum(axis=0), 25), 16_000)
    return directory


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def expected(corpus, hash_files):
    """The hashes of an uninterrupted run's outputs."""
    batch.run(DENOISE, corpus, corpus.parent / "reference", jobs=2)
    return hash_files(corpus.parent / "reference")


def build_command(corpus, out):
    return [sys.executable, "-m", "unbraid", "batch", "denoise", corpus, "-o", out, "--jobs", "1"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_for_partial_output(out):
    """Wait until a worker is writing the output of one of the long files."""

    def is_writing():
        with suppress(FileNotFoundError):
            return any(path.stat().st_size > 500_000 for path in out.glob(".*.part/.*.part"))

    wait_until(is_writing)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_command_resumes_to_same_result(corpus, out, expected, hash_files, stop):
    with subprocess.Popen(
        build_command(corpus, out),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        wait_for_partial_output(out)
        process.send_signal(stop)
        # Standard error closes only when the workers have gone too.
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode
    visible = {name: data for name, data in hash_files(out).items() if ".part" not in name}
    assert visible.items() < expected.items()
    summary = batch.run(DENOISE, corpus, out)
    assert summary.kept and summary.made
    assert hash_files(out) == expected


def test_failed_write_leaves_no_partial_output(corpus, out, expected, hash_files):
    process = subprocess.run(
        build_command(corpus, out),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert process.returncode and b"space" in process.stderr and b"Traceback" not in process.stderr
    assert not any(name.startswith(("c/", "d/")) for name in hash_files(out))
    batch.run(DENOISE, corpus, out)
    assert hash_files(out) == expected


def test_run_retries_tasks_of_killed_local_worker(corpus, out, expected, hash_files):
    with subprocess.Popen(build_command(corpus, out)) as process:
        wait_for_partial_output(out)
        children = psutil.Process(process.pid).children()
        [worker] = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        worker.kill()
    assert process.returncode == 0
    assert hash_files(out) == expected


def test_dask_run_matches_local_run_after_worker_is_killed(corpus, out, expected, hash_files):
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **settings) as cluster,
        ThreadPoolExecutor(1) as thread,
    ):
        running = thread.submit(
            batch.run, DENOISE, corpus, out, scheduler=cluster.scheduler_address
        )
        wait_for_partial_output(out)
        for worker in cluster.workers.values():
            os.kill(worker.pid, signal.SIGKILL)
        assert running.result(timeout=180).made == 14
    assert hash_files(out) == expected


def test_lost_dask_scheduler_gives_one_sentence(corpus, out, expected, hash_files):
    script = (
        "import distributed, sys; cluster = distributed.LocalCluster(n_workers=1, processes=False,"
        "threads_per_worker=1, host='127.0.0.1', protocol='tcp', dashboard_address='127.0.0.1:0');"
        "print(cluster.scheduler_address, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as cluster:
        command = [
            *build_command(corpus, out)[:-2],
            "--scheduler",
            cluster.stdout.readline().strip(),
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_for_partial_output(out)
                cluster.kill()
                message = process.communicate(timeout=120)[1]
            finally:
                process.kill()
    assert process.returncode == 1 and "was lost" in message and message.count("\n") == 1, message
    assert batch.run(DENOISE, corpus, out).kept
    assert hash_files(out) == expected


def test_run_issues_warnings_of_dask_worker_in_each_run(tmp_path, out, sources):
    audio.write(tmp_path / "loud.wav", sources[0, :8000] / sources[0].std(), 16_000)
    job = batch.Job(clean="denoise", audio_suffix=".flac", sample_format="int16")
    settings = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster:
        options = {"scheduler": cluster.scheduler_address, "force": True}
        for _ in range(2):
            with pytest.warns(UserWarning, match=r"out/loud\.flac was attenuated"):
                batch.run(job, tmp_path / "loud.wav", out, **options)
    assert soundfile.info(out / "loud.flac").subtype == "PCM_16"


def test_run_rejects_invalid_scheduler_arguments(corpus):
    with pytest.raises(UnbraidError, match="No Dask scheduler"):
        batch.run(DENOISE, corpus, corpus.parent / "out", scheduler="tpc://127.0.0.1:1")
    with pytest.raises(UnbraidError, match="not both"):
        batch.run(DENOISE, corpus, corpus.parent / "out", jobs=2, scheduler="tcp://127.0.0.1:1")
