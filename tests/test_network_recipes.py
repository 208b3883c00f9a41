"""The recipes that pack the training corpora and train the networks, on miniature corpora."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.signal
from safetensors.numpy import load_file

from unbraid import audio
from unbraid.diarization.embedding import MODEL_PATH

torch = pytest.importorskip("torch")

SAMPLE_RATE = 16_000
SPEAKER_NAMES = [str(number) for number in range(6)]
HELD_OUT_NAMES = SPEAKER_NAMES[:2]


@pytest.fixture(scope="module", autouse=True)
def recipe_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "recipes")
        yield


@pytest.fixture(scope="module")
def pack_directory(tmp_path_factory, sources):
    directory, rng = tmp_path_factory.mktemp("corpora"), np.random.default_rng(0)
    (directory / "air").mkdir()
    for index, name in enumerate(SPEAKER_NAMES):
        audio.write(directory / f"librispeech/{name}-1-1.flac", sources[index % 3], SAMPLE_RATE)
        audio.write(directory / f"ambience/{name}.ogg", rng.normal(0, 0.1, 9999), SAMPLE_RATE)
        response = rng.normal(size=(1, 9999)) * np.geomspace(1, 1e-3, 9999)
        scipy.io.savemat(directory / f"air/{name}.mat", {"h_air": response})
    recipe = import_module("pack_corpora")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "AMBIENCES", SPEAKER_NAMES)
        patch.setattr(recipe, "is_held_out", HELD_OUT_NAMES.__contains__)
        patch.setattr(recipe, "ProcessPoolExecutor", ThreadPoolExecutor)
        recipe.pack_corpora(directory, directory, directory / "packs")
    return directory / "packs"


def test_packs_hold_each_speaker_in_one_split_with_their_speech(pack_directory, sources):
    corpora = import_module("corpora")
    clips = corpora.read_index(pack_directory, "speech", held_out=True)
    assert [clip.group for clip in clips] == HELD_OUT_NAMES
    assert [clip.group for clip in corpora.read_index(pack_directory, "speech")] == SPEAKER_NAMES[
        2:
    ]
    packed = corpora.load_clips(pack_directory, clips)[1].astype(float)
    correlation = scipy.signal.correlate(sources[1], packed).max()
    assert correlation > 0.9 * np.linalg.norm(sources[1]) * np.linalg.norm(packed)


def test_embedding_recipe_exports_weights_of_the_pretrained_shapes(pack_directory, tmp_path):
    config_path = tmp_path / "quick.toml"
    config_path.write_text("steps = 2\ncrops_per_speed = 1\nframe_count = 40\n")
    import_module("speaker_embedding").train_embedding(pack_directory, tmp_path, config_path)
    weights, expected = (load_file(path) for path in (tmp_path / MODEL_PATH.name, MODEL_PATH))
    assert {k: w.shape for k, w in weights.items()} == {k: w.shape for k, w in expected.items()}
    assert all(np.isfinite(weight).all() for weight in weights.values())
    assert 0 <= json.loads((tmp_path / "scores.json").read_text())[-1]["eer_clean"] <= 1


def test_whitening_matrix_scales_each_principal_axis_by_its_shrunk_variance():
    recipe = import_module("speaker_embedding")
    matrix = recipe.compute_whitening_matrix(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))
    for axis, relative_variance in ([1.0, 1.0], 1.5), ([1.0, -1.0], 0.5):
        gain = (relative_variance + recipe.WHITENING_SHRINKAGE) ** -recipe.WHITENING_EXPONENT
        np.testing.assert_allclose(matrix.numpy() @ axis, np.multiply(gain, axis), rtol=1e-5)
