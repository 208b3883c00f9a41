import numpy as np
import pytest
import torch

from unbraid import Speaker, audio
from unbraid.codec import Model as CodecModel
from unbraid.lm.clips import Clip
from unbraid.lm.model import SpeechModelConfig
from unbraid.lm.network import SpeechNetwork
from unbraid.lm.text_normalization import phonemize_text
from unbraid.samples import TALKERS


@pytest.fixture(scope="session")
def speaker():
    return Speaker.load()


@pytest.fixture(scope="session")
def sample_utterances():
    """Each bundled speaker's sentence as (samples,), at 16 kHz."""
    return [
        audio.resample(*audio.read(sample_speaker.speech), 16_000) for sample_speaker in TALKERS
    ]


@pytest.fixture(scope="session")
def codec_model():
    return CodecModel.load()


@pytest.fixture(params=[(True, False), (False, True)], ids=["aligned", "paper"])
def network(request, codec_model):
    """A small untrained network, with the parameter as (aligned, stepwise)."""
    aligned, stepwise = request.param
    sizes = {"text_layers": 1, "first_layers": 2, "rest_layers": 2, "widening": 2}
    config = SpeechModelConfig(
        aligned=aligned, stepwise=stepwise, levels=4, width=32, heads=4, **sizes
    )
    torch.manual_seed(0)
    return SpeechNetwork(config, codec_model).eval().requires_grad_(False)


@pytest.fixture
def make_clip(network):
    """Builds a clip of random tokens, with one frame of 8 feature frames for each phoneme."""

    def build_random_clip(text, seed=0):
        rng, phonemes = np.random.default_rng(seed), phonemize_text(text)
        codes = rng.integers(1, 500, (1, network.config.levels, len(phonemes)))
        durations = np.full(len(phonemes) * network.config.aligned, 8)
        return Clip(codes, rng.uniform(100, 140, 8 * len(phonemes)), phonemes, durations)

    return build_random_clip
