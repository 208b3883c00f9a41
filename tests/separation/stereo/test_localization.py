import numpy as np
import pytest
from numpy.testing import assert_allclose

from unbraid.audio import Recording, resample
from unbraid.errors import UnbraidError
from unbraid.separation.stereo import locate

SAMPLE_RATE = 16_000
DIRECTIONS = [-50, 5, 35]


def locate_array(mixture, sample_rate=SAMPLE_RATE, **options):
    return locate(Recording.from_array(mixture, sample_rate), **options)


@pytest.mark.parametrize("speaker_count", [1, 2, 3])
@pytest.mark.parametrize("spacing_m", [0.2, 1.0])
def test_locate_estimates_speaker_count_and_directions(
    simulate_images, speech, speaker_count, spacing_m
):
    mixture = simulate_images(speech, DIRECTIONS[:speaker_count], spacing_m).sum(axis=0)
    scene, blind = locate_array(mixture, spacing_m=spacing_m), locate_array(mixture)
    assert_allclose(scene.directions_deg, DIRECTIONS[:speaker_count], atol=3)
    assert_allclose(blind.delays_s, scene.delays_s, atol=1e-6)
    assert blind.directions_deg is None


@pytest.mark.parametrize("preset", ["default", "published"])
@pytest.mark.parametrize("sample_rate", [8_000, 44_100])
def test_locate_measures_pure_delay_at_any_sample_rate(speech, sample_rate, preset):
    mixture = np.stack([np.roll(speech[0], 5), speech[0]])
    scene = locate_array(
        resample(mixture, SAMPLE_RATE, sample_rate), sample_rate, sources=1, preset=preset
    )
    assert_allclose(scene.delays_s, [5 / SAMPLE_RATE], atol=1e-5)
    assert scene.spectrogram.shape == (len(scene.delay_axis_s), len(scene.time_axis_s))
    peak_delay_s = scene.delay_axis_s[scene.spectrogram.sum(axis=1).argmax()]
    assert peak_delay_s == pytest.approx(5 / SAMPLE_RATE, abs=2e-5)


def test_published_preset_counts_anechoic_speakers(speech):
    lags = np.array([-20, 3, 25])
    mixture = [sum(map(np.roll, speech, lags)), speech.sum(axis=0)]
    scene = locate_array(mixture, spacing_m=1.0, preset="published")
    assert_allclose(scene.delays_s * SAMPLE_RATE, lags, atol=0.4)


def test_locate_resolves_speakers_at_5_cm_spacing(simulate_images, speech):
    mixture = simulate_images(speech, DIRECTIONS, 0.05).sum(axis=0)
    assert_allclose(
        locate_array(mixture, sources=3, spacing_m=0.05).directions_deg, DIRECTIONS, atol=8
    )


def test_locate_detects_reversed_polarity(simulate_images, speech):
    mixture = simulate_images(speech, DIRECTIONS).sum(axis=0)
    scene, reversed_scene = locate_array(mixture), locate_array(mixture * [[1], [-1]])
    assert (scene.polarity, reversed_scene.polarity) == (1, -1)
    assert_allclose(reversed_scene.delays_s, scene.delays_s, atol=1e-7)


def test_locate_finds_brief_speaker_in_long_recording(simulate_images, speech):
    host, guest = simulate_images(speech, [-30, 40])
    scene = locate_array(np.concatenate([host] * 50 + [guest], axis=1), spacing_m=0.2)
    assert_allclose(scene.directions_deg, [-30, 40], atol=3)
    assert 512 <= len(scene.time_axis_s) <= 1024
    assert scene.time_axis_s[-1] == pytest.approx(255, abs=0.3)
    ending = scene.spectrogram[:, scene.time_axis_s > 250].sum(axis=1)
    assert scene.delay_axis_s[ending.argmax()] == pytest.approx(scene.delays_s[1], abs=2e-5)


@pytest.mark.parametrize(
    ("gains", "message"),
    [
        ([1], "1 channel.*`voices`"),
        ([1, 1, 1], "3 channel"),
        ([1, 1], "same signal.*`voices`"),
        ([1, -1], "same signal"),
        ([1, 0.3], "same signal"),
        ([1, 0], "right channel .* silent"),
        ([0, 1], "left channel .* silent"),
    ],
)
def test_locate_rejects_recordings_without_spatial_cues(speech, gains, message):
    dither = np.random.default_rng(0).normal(scale=1e-5, size=(len(gains), speech.shape[1]))
    with pytest.raises(UnbraidError, match=message):
        locate_array(np.outer(gains, speech[0]) + dither + 0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": 0}, "1 to 8"),
        ({"sources": 2.5}, "1 to 8"),
        ({"spacing_m": 20}, "at most 4 metres"),
        ({"spacing_m": float("nan")}, "at most 4 metres"),
        ({"spacing_m": 0.02}, "spacing above 0.02 m"),
        ({"preset": "best"}, "got 'best'"),
    ],
)
def test_locate_rejects_invalid_options(simulate_images, speech, options, message):
    with pytest.raises(UnbraidError, match=message):
        locate_array(simulate_images(speech, [-50, 35]).sum(axis=0), **options)
