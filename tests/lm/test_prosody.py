import numpy as np
import pytest

from unbraid.lm.model import Calibration
from unbraid.lm.prosody import FINAL_LOG_F0, GenerationConfig, plan_prosody
from unbraid.lm.sentences import Ending
from unbraid.lm.text_normalization import phonemize_text


def plan_falling_prediction(text, ending=Ending.FALLING, **options):
    phonemes = phonemize_text(text)
    durations, log_f0 = np.full(len(phonemes), 10.0), np.linspace(0.3, -0.1, len(phonemes))
    return plan_prosody(phonemes, durations, log_f0, ending, GenerationConfig(**options))


def test_plan_prosody_applies_calibration():
    calibration = Calibration(duration_scale=1.5, f0_contrast=2, f0_bias_octaves=0.1)
    neutral = plan_falling_prediction("Hello there")
    actual = plan_falling_prediction("Hello there", speed=1.5, calibration=calibration)
    np.testing.assert_allclose(actual.durations, neutral.durations)
    np.testing.assert_allclose(actual.relative_log_f0, 2 * neutral.relative_log_f0 - 0.1)
    assert (neutral.durations[1:-1] == 10).all()


def test_pace_normalization_equalizes_duration_of_slow_and_fast_predictions():
    phonemes = phonemize_text("We waited")
    config = GenerationConfig(calibration=Calibration(pace_normalization=1))
    slow, fast = (
        plan_prosody(phonemes, durations, 0 * durations, Ending.FALLING, config).durations
        for durations in np.outer([4, 1], np.linspace(2, 9, len(phonemes)))
    )
    np.testing.assert_allclose(slow, fast)
    assert slow[1:-1].sum() == pytest.approx(7 * 8 + 12)


def test_plan_prosody_lengthens_short_comma_pause():
    assert plan_falling_prediction("No, no").durations.tolist() == [20, 10, 10, 15, 10, 10, 20]


@pytest.mark.parametrize("ending", FINAL_LOG_F0)
def test_plan_prosody_changes_f0_only_from_last_stressed_vowel(ending):
    text = "Is it {potatoes|/pəˈteɪtoʊs/}"
    falling, actual = (plan_falling_prediction(text, e) for e in (Ending.FALLING, ending))
    start, end = falling.durations.cumsum().astype(int)[[-6, -3]]
    np.testing.assert_array_equal(actual.relative_log_f0[:start], falling.relative_log_f0[:start])
    assert (np.diff(actual.relative_log_f0[start:end]) > 0).all()
    assert (actual.relative_log_f0[end:] == FINAL_LOG_F0[ending]).all()


@pytest.mark.parametrize("text", ["{sh|/ʃ/}", "a"])
def test_plan_prosody_rises_in_sentence_without_stress_or_voicing(text):
    log_f0 = plan_falling_prediction(text, Ending.RISING).relative_log_f0
    assert log_f0[-1] - log_f0[0] == FINAL_LOG_F0[Ending.RISING]
