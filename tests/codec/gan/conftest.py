from pathlib import Path

import pytest
import torch

from unbraid import audio, samples
from unbraid.codec import gan
from unbraid.corpus import read_corpus


@pytest.fixture(scope="module", autouse=True)
def limit_to_one_thread():
    """Runs are compared bit for bit, and the number of threads changes rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def settings_path():
    return Path(__file__).with_name("small.toml")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Two of the bundled speakers. The third is kept for unseen speech."""
    directory = tmp_path_factory.mktemp("corpus")
    for index, sample_speaker in enumerate(samples.TALKERS[:2]):
        audio.write(directory / f"{index}.wav", *audio.read(sample_speaker.speech))
    return directory


@pytest.fixture(scope="session")
def fit(corpus, settings_path):
    def fit(directory, parent=None, corpus=corpus, **changes):
        settings = gan.preset("tiny", settings_path, parent=parent, **changes)
        return gan.train_codec(
            read_corpus(corpus), settings, directory, parent=parent, device="cpu"
        )

    return fit


@pytest.fixture(scope="module")
def trained_directory(fit, limit_to_one_thread, tmp_path_factory):
    """The output directory of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("trained")
    fit(directory)
    return directory
