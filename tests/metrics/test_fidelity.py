import json

import numpy as np
import pytest

from unbraid import audio
from unbraid.metrics import fidelity

SAMPLE_RATE = 16_000


def test_f0_error_is_interval_in_cents():
    times_s = np.arange(4000) / 8000
    low, high = (np.sin(2 * np.pi * f0_hz * times_s) for f0_hz in (150, 150 * 2 ** (1 / 12)))
    assert fidelity.compute_f0_error(high, low, 8000) == pytest.approx(100, abs=10)
    assert np.isnan(fidelity.compute_f0_error(0 * low, low, 8000))


def test_mel_rmse_of_scaled_noise_is_its_gain():
    noise = np.random.default_rng(0).normal(size=8000)
    assert fidelity.compute_mel_rmse(10 * noise, noise, SAMPLE_RATE) == pytest.approx(20, abs=0.01)


def test_visqol_decreases_with_noise_and_is_undefined_for_silence(sources):
    clip = sources[0, : 2 * SAMPLE_RATE]
    noisy = clip + np.random.default_rng(0).normal(0, clip.std() / 3, len(clip))
    clean_score, noisy_score = (
        fidelity.compute_visqol(x, clip, SAMPLE_RATE) for x in (clip, noisy)
    )
    assert clean_score > 4.5 and noisy_score < 3.5
    assert np.isnan(fidelity.compute_visqol(clip, 0 * clip, SAMPLE_RATE))


@pytest.mark.parametrize(
    ("reference_text", "expected"), [("One, two three four.", 50), ("", np.nan)]
)
def test_wer_counts_edits_without_case_and_punctuation(reference_text, expected):
    def transcribe(samples):
        return reference_text if samples.any() else "one too three"

    wer = fidelity.compute_wer(np.zeros(9), np.ones(9), SAMPLE_RATE, transcribe=transcribe)
    assert wer == pytest.approx(expected, nan_ok=True)


def test_score_command_computes_wer_with_whisper(run_command, sources):
    for name, clip in zip("ab", sources[:, : 2 * SAMPLE_RATE], strict=False):
        audio.write(f"{name}.wav", clip, SAMPLE_RATE)
    command = "score a.wav -r b.wav --no-perceptual --json --whisper openai/whisper-tiny".split()
    assert "applies only to --measure wer" in run_command(*command, fails=True)
    assert json.loads(run_command(*command, "--measure", "wer"))["mean"]["wer"] > 60


def test_score_command_adds_measures_and_resamples(run_command, sources):
    first, second = sources[:2, : 2 * SAMPLE_RATE + 1]
    audio.write("reference.wav", first, SAMPLE_RATE)
    rows = []
    for clip in (first, second):
        audio.write("a.wav", audio.resample(clip, SAMPLE_RATE, 22_050), 22_050, force=True)
        options = "--measure speaker --measure mel_rmse --no-perceptual --json".split()
        rows.append(
            json.loads(run_command("score", "a.wav", "-r", "reference.wav", *options))["mean"]
        )
    same, other = rows
    assert same["si_sdr"] > 20 and same["speaker"] > 0.95 and other["speaker"] < 0.6
    assert same["mel_rmse"] < other["mel_rmse"] / 3
