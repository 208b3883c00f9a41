import numpy as np
import pytest

from unbraid import audio, samples
from unbraid.codec import Codec, Model
from unbraid.codec.mimi_checkpoint import CHECKPOINT


@pytest.fixture(scope="session")
def codec():
    return Codec.load(precision="float32")


@pytest.fixture(scope="session")
def model():
    return Model.load()


@pytest.fixture(scope="session")
def transformers_mimi():
    from transformers import MimiModel

    return MimiModel.from_pretrained(CHECKPOINT.repository, revision=CHECKPOINT.revision).eval()


@pytest.fixture(scope="session")
def speech():
    """Three synthetic speakers in sequence, at 16 kHz."""
    clips = [audio.read(sample_speaker.speech) for sample_speaker in samples.TALKERS]
    return np.concatenate(
        [audio.resample(clip, sample_rate, 16_000) for clip, sample_rate in clips]
    )


@pytest.fixture(scope="session")
def compute_snr_db():
    def compute(estimate, reference):
        estimate, reference = np.asarray(estimate, float), np.asarray(reference, float)
        return 10 * np.log10((reference**2).sum() / (((estimate - reference) ** 2).sum() + 1e-30))

    return compute
