import hashlib
import json
from concurrent.futures import Future

import pytest

from unbraid import audio


def compute_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class InlinePool:
    """Runs each task in this process, which has already imported the libraries."""

    def get_worker_count(self):
        return 1

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def get_result(self, future):
        return future.result()

    def close(self):
        pass


@pytest.fixture
def inline_pool(monkeypatch):
    monkeypatch.setattr("unbraid.batch.runner.open_pool", lambda *arguments: InlinePool())


@pytest.fixture(scope="session")
def original_corpus(tmp_path_factory, sources):
    """Twelve clips of two speakers, in two directories."""
    directory, mixture = tmp_path_factory.mktemp("corpus"), sources[:2].sum(axis=0)
    for index in range(12):
        clip = mixture[4000 * index :][: 16_000 + 1000 * index]
        audio.write(directory / f"{'ab'[index % 2]}/{index}.wav", clip, 16_000)
    return directory


@pytest.fixture
def corpus(tmp_path, original_corpus):
    return original_corpus.copy(tmp_path / "corpus")


@pytest.fixture(scope="session")
def hash_files():
    """Hash every file of a directory but its ledger."""

    def hash_files(directory):
        files = (
            path for path in directory.rglob("*") if path.is_file() and "ledger" not in path.name
        )
        return {path.relative_to(directory).as_posix(): compute_digest(path) for path in files}

    return hash_files


@pytest.fixture
def read_records():
    return lambda path: [json.loads(line) for line in path.read_text("utf-8").splitlines()]
