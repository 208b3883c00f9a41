from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import Recipe, UnbraidError, Voice
from unbraid.audio import read, resample, write
from unbraid.metrics import si_sdr
from unbraid.separation.features import Features

SAMPLE_RATE = 16_000
RECIPE = Recipe(features="bins", mask="ratio", context=0, atoms=24)


@pytest.fixture(scope="module")
def pair(sources):
    return sources[:2, : 2 * SAMPLE_RATE]


@pytest.mark.parametrize(
    ("window_ms", "hop_ms", "expected"),
    [(64, None, (1024, 256, 1024)), (32, 8, (512, 128, 512)), (25, 10, (480, 160, 400))],
)
def test_stft_has_window_and_hop_of_recipe(window_ms, hop_ms, expected):
    features = Features(replace(RECIPE, window_ms=window_ms, hop_ms=hop_ms))
    stft = features.make_stft(SAMPLE_RATE)
    window_length = 1 + np.count_nonzero(stft.analysis_window)  # a Hann window starts at 0
    assert (stft.n_fft, stft.hop, window_length) == expected
    assert features.feature_count == stft.bin_count


@pytest.mark.parametrize("sample_rate", [8_000, 44_100])
def test_stored_voices_with_custom_window_separate_at_any_sample_rate(pair, tmp_path, sample_rate):
    recipe = replace(RECIPE, window_ms=45, hop_ms=10)
    for index, source in enumerate(pair):
        unbraid.learn(source, SAMPLE_RATE, preset=recipe).save(tmp_path / f"{index}.voice")
    voices = [Voice.load(tmp_path / f"{index}.voice") for index in range(2)]
    assert voices[0].recipe == recipe
    expected = resample(pair, SAMPLE_RATE, sample_rate)
    stems = unbraid.separate(expected.sum(axis=0), sample_rate, voices)
    np.testing.assert_allclose(stems.sum(axis=0), expected.sum(axis=0), atol=1e-5)
    assert si_sdr(stems, expected).min() > 6


@pytest.mark.parametrize("variant", ["snmf", "exemplar"])
def test_seed_selects_dictionary_reproducibly(pair, variant):
    first, repeated, other = (
        unbraid.learn(pair[0], SAMPLE_RATE, preset=replace(RECIPE, variant=variant, seed=seed))
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.dictionary, repeated.dictionary)
    assert not np.allclose(first.dictionary, other.dictionary)
    assert first.recipe.matches(other.recipe)


def test_sparsity_override_equals_learning_with_that_sparsity(pair):
    mixture, voices = pair.sum(axis=0), list(pair)
    expected = unbraid.separate(mixture, SAMPLE_RATE, voices, preset=replace(RECIPE, sparsity=40))
    stems = unbraid.separate(mixture, SAMPLE_RATE, voices, preset=RECIPE, sparsity=40)
    np.testing.assert_array_equal(stems, expected)
    assert not np.allclose(stems, unbraid.separate(mixture, SAMPLE_RATE, voices, preset=RECIPE))


@pytest.mark.filterwarnings("error")
def test_learn_warns_only_if_requested_atoms_exceed_frames(pair):
    atom_count = unbraid.learn(pair[0], SAMPLE_RATE).dictionary.shape[1]
    assert atom_count < Recipe().atoms
    with pytest.warns(UserWarning, match=f"atoms=1000` is reduced to {atom_count},"):
        assert unbraid.learn(pair[0], SAMPLE_RATE, atoms=1000).recipe.atoms == atom_count


def test_inspect_separation_returns_factors_and_masks_of_the_stems(pair):
    mixture = pair.sum(axis=0)
    details = unbraid.inspect_separation(mixture, SAMPLE_RATE, list(pair), preset=RECIPE)
    np.testing.assert_allclose(details.V, np.abs(details.spectrogram))
    estimates = np.array([W @ H for W, H in zip(details.W, details.H, strict=True)])
    is_audible = 1e-3 * details.V.max() < details.V
    ratios = (estimates / estimates.sum(axis=0))[:, is_audible]
    np.testing.assert_allclose(details.masks[:, is_audible], ratios, atol=1e-4)
    expected = unbraid.separate(mixture, SAMPLE_RATE, list(pair), preset=RECIPE)
    assert si_sdr(details.stems, expected).min() > 30


def test_inspect_separation_supports_default_recipe_and_residual(pair, voices):
    mixture = pair.sum(axis=0)
    details, sparser = (
        unbraid.inspect_separation(mixture, SAMPLE_RATE, voices[:1], sparsity=sparsity)
        for sparsity in (0, 20)
    )
    assert details.masks.shape == (2, *details.spectrogram.shape)
    assert si_sdr(details.stems, pair).min() > 2
    assert 0 < details.hoyer_sparsity < sparser.hoyer_sparsity < 1
    H = [np.array([[3.0, 1, 0], [0, 1, 0]]), np.array([[0.0, 1, 0], [0, 1, 0]])]
    assert replace(details, H=H, V=np.array([[1, 1, 0]])).hoyer_sparsity == pytest.approx(0.5)


def test_experiment_settings_are_validated(pair):
    with pytest.raises(UnbraidError, match="requires window_ms=64"):
        Recipe(window_ms=32)
    with pytest.raises(UnbraidError, match="hop_ms is 40"):
        replace(RECIPE, hop_ms=40)
    with pytest.raises(UnbraidError, match="sparsity is -1"):
        unbraid.separate(pair[0], SAMPLE_RATE, list(pair), sparsity=-1)
    with pytest.raises(UnbraidError, match="custom recipe requires"):
        unbraid.separate(pair[0], SAMPLE_RATE, preset=RECIPE)
    with pytest.raises(UnbraidError, match="by direction"):
        unbraid.separate(pair, SAMPLE_RATE, delays_ms=[0, 0.3], sparsity=1)
    with pytest.raises(UnbraidError, match="2 channels"):
        unbraid.inspect_separation(pair, SAMPLE_RATE, list(pair))


def test_commands_apply_recipe_fields_and_report_true_sources(run_command, pair):
    write("mix.wav", pair.sum(axis=0), SAMPLE_RATE)
    write("s1.wav", pair[0], SAMPLE_RATE)
    write("s2.wav", resample(pair[1, :-999], SAMPLE_RATE, 22_050), 22_050)
    fields = ["--set=features=bins", "--set=mask=ratio", "--set=context=0", "--set=atoms=24"]
    run_command("learn", "s1.wav", *fields, "--set=hop_ms=8", "-o", "s1.voice")
    assert Voice.load("s1.voice").recipe == replace(RECIPE, hop_ms=8)
    assert "window_ms" in run_command("learn", "s1.wav", "--set=hop=8", "-o", "x.voice", fails=True)

    oracle = ["--oracle=s1.wav", "--oracle=s2.wav", "--sparsity=9", "--report"]
    run_command("separate", "mix.wav", *oracle, *fields, "-o", "out")
    voices = [read("s1.wav"), read("s2.wav")]
    expected = unbraid.separate(*read("mix.wav"), voices, preset=RECIPE, sparsity=9)
    np.testing.assert_allclose(read("out/s2.wav")[0], expected[1], atol=1e-6)
    page = Path("out/report.html").read_text("utf-8")
    assert 'aria-label="True source of s2"' in page and "the true source of s1" in page
