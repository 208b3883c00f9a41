import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import unbraid
from unbraid.cli import main
from unbraid.samples import TALKERS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_directory():
    """The data directory of docs/benchmarks.md, with real speech and other programs' results."""
    directory = Path(os.environ.get("UNBRAID_SHARED", Path(__file__).parents[2] / "shared"))
    if not all((directory / name).is_dir() for name in ("data", "reference")):
        pytest.skip(f"{directory} lacks data/ or reference/")
    return directory


@pytest.fixture(scope="session")
def voices():
    """A `Voice` for each bundled speaker."""
    return [unbraid.learn(*unbraid.audio.read(speaker.enrolment)) for speaker in TALKERS]


@pytest.fixture(scope="session")
def sources():
    """(3, samples): a sentence by each bundled speaker, at 16 kHz and equal power."""
    speech = unbraid.mix([unbraid.audio.read(speaker.speech)[0] for speaker in TALKERS], 16_000)[1]
    speech.flags.writeable = False
    return speech


@pytest.fixture(scope="session")
def conversation():
    """(3, samples): each bundled speaker's track of the bundled conversation, at 16 kHz."""
    tracks = np.stack([unbraid.audio.read(speaker.conversation)[0] for speaker in TALKERS])
    tracks.flags.writeable = False
    return tracks


@pytest.fixture
def truncate_samples(monkeypatch):
    """Return a function that makes `audio.read` return only the start of each bundled sample."""
    read = unbraid.audio.read

    def truncate_samples(duration_s):
        def read_start(path, **options):
            audio, sample_rate = read(path, **options)
            is_sample = Path(path).parent == TALKERS[0].speech.parent
            return audio[: duration_s * sample_rate] if is_sample else audio, sample_rate

        monkeypatch.setattr(unbraid.audio, "read", read_start)

    return truncate_samples


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Empty the hub's cache and make its downloads fail."""

    def refuse_download(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse_download)
    monkeypatch.setattr("unbraid.diarization.segmentation._last_failure.retry_time", 0.0)


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory, and return its stdout, or its error if it `fails`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert bool(exit_info.value.code) == fails, f"{exit_info.value.code} {captured.err}"
        return captured.err + str(exit_info.value.code) if fails else captured.out

    return run_command
