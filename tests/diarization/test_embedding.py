import numpy as np
import pytest
import torch

from unbraid import audio
from unbraid.diarization.embedding import convolve, embed_voice
from unbraid.diarization.network import LAYER_SPECS
from unbraid.samples import TALKERS


@pytest.mark.parametrize("name", ["stem", "down0", "down1", "temporal2", "mix0"])
def test_convolve_matches_pytorch(name):
    spec, rng = LAYER_SPECS[name], np.random.default_rng(0)
    inputs = rng.standard_normal((1, 300, 8, spec.input_size), np.float32)
    kernel = rng.standard_normal((*spec.kernel, spec.input_size, spec.output_size), np.float32)
    bias = rng.standard_normal(spec.output_size, np.float32)
    expected = torch.nn.functional.conv2d(
        torch.tensor(inputs).permute(0, 3, 1, 2),
        torch.tensor(kernel).permute(3, 2, 0, 1),
        torch.tensor(bias),
        spec.stride,
        spec.padding,
        (spec.dilation, 1),
    ).permute(0, 2, 3, 1)
    weights = np.vstack([kernel.reshape(-1, spec.output_size), bias])
    np.testing.assert_allclose(convolve(spec, weights, inputs), expected, atol=1e-3)


def test_embed_voice_identifies_speakers_at_any_level(sources):
    enrolled = np.stack([embed_voice(audio.read(talker.enrolment)[0]) for talker in TALKERS])
    similarities = np.stack([embed_voice(speech) for speech in sources]) @ enrolled.T
    assert similarities.diagonal().min() > similarities[~np.eye(3, dtype=bool)].max() + 0.2
    np.testing.assert_allclose(embed_voice(1e-5 * sources[0]), embed_voice(sources[0]), atol=1e-3)
