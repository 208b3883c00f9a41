from pathlib import Path

import numpy as np
import pytest
import torch

import unbraid
from unbraid import audio
from unbraid.audio import Recording
from unbraid.errors import UnbraidError

SAMPLE_RATE = 16_000
STEREO = np.random.default_rng(0).normal(0, 0.1, (2, 3000)).astype(np.float32)


@pytest.mark.parametrize(
    ("array", "sample_rate", "cause"),
    [
        (STEREO.T, SAMPLE_RATE, "transpose"),
        (STEREO[None], SAMPLE_RATE, "shape"),
        (np.zeros(0), SAMPLE_RATE, "empty"),
        (np.array([np.inf]), SAMPLE_RATE, "infinite"),
        (np.array([1e300]), SAMPLE_RATE, "scale it"),
        (STEREO + 0j, SAMPLE_RATE, "type"),
        ((STEREO[0], SAMPLE_RATE), SAMPLE_RATE, "rectangular"),
        (STEREO, 16, "sample rate"),
        (STEREO, "16000", "sample rate"),
    ],
)
def test_from_array_rejects_invalid_input(array, sample_rate, cause):
    with pytest.raises(UnbraidError, match=cause):
        Recording.from_array(array, sample_rate).read()


def test_from_array_scales_integers():
    recording = Recording.from_array(np.int16([-32768, 16384]), SAMPLE_RATE)
    assert recording.read().tolist() == [[-1, 0.5]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: unbraid.denoise(x, SAMPLE_RATE),
        lambda x: unbraid.mix(x, SAMPLE_RATE)[0],
        lambda x: unbraid.metrics.si_sdr(x[0], x[1]),
        lambda x: unbraid.score(x[:1], x[1:], SAMPLE_RATE)[0].values["sdr"],
        lambda x: audio.resample(x, SAMPLE_RATE, 8_000),
        lambda x: Recording.from_array(list(x), SAMPLE_RATE).read(),
    ],
)
def test_calls_accept_tensors_that_require_gradients(dtype, call):
    tensor = torch.tensor(STEREO, dtype=dtype, requires_grad=True)
    np.testing.assert_allclose(call(tensor), call(tensor.detach().float().numpy()), atol=1e-5)


def test_find_audio_skips_hidden_and_other_files_and_link_cycles():
    expected = [Path(name) for name in ["a.flac", "b/2.WAV", "c.MTS", "d.wmv"]]
    for path in [*expected, *map(Path, ["b/._2.WAV", ".cache/3.wav", "notes.txt"])]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    Path("b/up").symlink_to(Path.cwd())
    with pytest.warns(UserWarning, match="Skipped .cache, which is hidden"):
        assert audio.find_audio(".") == expected
