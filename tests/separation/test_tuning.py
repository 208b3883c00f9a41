from pathlib import Path

import numpy as np
import pytest

import unbraid
from unbraid import Recipe, TunedVoices, UnbraidError
from unbraid.audio import read, write
from unbraid.metrics import si_sdr
from unbraid.samples import TALKERS
from unbraid.separation import discriminative, tuning

SAMPLE_RATE = 16_000


@pytest.fixture
def reduced_tuning_steps(monkeypatch):
    monkeypatch.setattr(discriminative, "_MIXTURE_COUNT", 4)
    for name in ("_MIXTURES", "_STEPS"):
        monkeypatch.setattr(tuning, name, 6)


@pytest.mark.parametrize("mask", ["refined", "ratio"])
def test_tune_improves_separation_and_round_trips_through_file(tmp_path, sources, mask):
    pair = sources[[0, 2]]  # two women
    voices = [unbraid.learn(*read(TALKERS[n].enrolment), preset=Recipe(mask=mask)) for n in (0, 2)]
    tuned = unbraid.tune(voices)
    default, best = (unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, x) for x in (voices, tuned))
    assert si_sdr(best, pair).mean() > si_sdr(default, pair).mean() + 0.5
    tuned.save(tmp_path / "pair.tuned")
    loaded = TunedVoices.load(tmp_path / "pair.tuned")
    np.testing.assert_array_equal(unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, loaded), best)


@pytest.mark.parametrize("preset", ["default", "published"])
@pytest.mark.filterwarnings("error")
def test_tuned_voices_separate_any_sample_rate_and_length(reduced_tuning_steps, sources, preset):
    voices = [unbraid.learn(x[:20_000], SAMPLE_RATE, preset=preset, atoms=9) for x in sources]
    tuned, short = unbraid.tune(voices), sources[:, :9000]
    for audio, sample_rate in (short[0, :1], 16_000), (short[:2], 44_100), (short[0], 4_000):
        stems = unbraid.separate(audio, sample_rate, tuned)
        assert stems.shape == (3, *audio.shape)
        np.testing.assert_allclose(stems.sum(axis=0), audio, atol=1e-5)


def test_tuned_file_from_speechless_voices_equals_quality_best(run_command, voices, sources):
    write("mix.wav", sources[:2, :30_000].sum(axis=0), SAMPLE_RATE)
    voices[0].save("a.voice")
    voices[1].save("b.voice")
    run_command("tune", "a.voice", "b.voice", "-o", "ab.tuned")
    run_command("separate", "mix.wav", "--tuned", "ab.tuned", "-o", "saved", "--report")
    run_command(*"separate mix.wav --voice a.voice --voice b.voice --quality best -o new".split())
    assert Path("saved/b.wav").read_bytes() == Path("new/b.wav").read_bytes()
    assert "'a', 'b'" in run_command("info", "ab.tuned")
    with pytest.raises(UnbraidError, match=r"not a tuned"):
        TunedVoices.load("a.voice")


def test_discriminative_nmf_requires_stored_speech(reduced_tuning_steps, run_command, sources):
    for name, source in zip("ab", sources, strict=False):
        write(f"{name}.wav", source[:30_000], SAMPLE_RATE)
        arguments = "learn", f"{name}.wav", "--preset", "published", "--atoms", "4"
        run_command(*arguments, "-o", f"{name}.voice")
        run_command(*arguments, "--keep-speech", "-o", f"{name}-speech.voice")
    assert "--keep-speech" in run_command(
        "tune", "a.voice", "b.voice", "-o", "ab.tuned", fails=True
    )
    run_command("tune", "a-speech.voice", "b-speech.voice", "-o", "ab.tuned")


def test_tuned_file_keeps_embeddings(reduced_tuning_steps, tmp_path, voices):
    unbraid.tune(voices).save(tmp_path / "a.tuned")
    loaded = TunedVoices.load(tmp_path / "a.tuned")
    np.testing.assert_array_equal(loaded.embeddings, [voice.embedding for voice in voices])


def test_update_dictionaries_never_increases_cost():
    rng = np.random.default_rng(0)
    dictionaries, activations, targets = map(rng.random, [(3, 5, 7), (7, 9), (3, 5, 9)])
    costs = []
    for _ in range(30):
        estimates = dictionaries @ activations
        costs.append(-np.sum(targets * np.log(estimates / estimates.sum(axis=0))))
        dictionaries = discriminative.update_dictionaries(dictionaries, activations, targets)
    assert np.diff(costs).max() < 0


# The thresholds are the scores of version 0.2.0 on these files.
@pytest.mark.parametrize(
    ("name", "min_db"), [("version-1.tuned", 6.5), ("version-1-ensemble.tuned", 8.6)]
)
def test_version_1_file_separates_no_worse(sources, name, min_db):
    tuned = TunedVoices.load(Path(__file__).with_name(name))  # never to be made again
    assert tuned.names == ["john", "cori"]
    stems = unbraid.separate(sources[1:].sum(axis=0), SAMPLE_RATE, tuned)
    assert si_sdr(stems, sources[1:]).mean() > min_db
