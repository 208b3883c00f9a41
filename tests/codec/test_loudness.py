import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid import audio, metrics, samples
from unbraid.codec import Tokens
from unbraid.codec.loudness import GainCurve, estimate_normalization

SAMPLE_RATE = 16_000
TIMES_S = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
LOUD_SOUNDS = {
    "bump": np.sin(2 * np.pi * 60 * TIMES_S) * np.exp(-15 * TIMES_S),
    "unipolar thump": np.exp(-10 * TIMES_S),
    "click": np.r_[np.ones(4), np.zeros(3000)],
    "near speaker": audio.read(samples.TALKERS[1].speech)[0][: 3 * SAMPLE_RATE],
}


@pytest.fixture(scope="module")
def sentence():
    clip = audio.read(samples.TALKERS[0].speech)[0][: 4 * SAMPLE_RATE]
    return clip / clip.std()


def normalize_clip(clip):
    return estimate_normalization([clip[None]], SAMPLE_RATE).apply(clip[None])[0]


def compute_level_db(clip):
    return 10 * np.log10(np.mean(np.square(clip)))


@pytest.mark.parametrize("name", LOUD_SOUNDS)
def test_loud_sound_does_not_change_level_of_quiet_speech(sentence, name):
    quiet = 0.005 * sentence
    normalized = normalize_clip(np.concatenate([quiet, LOUD_SOUNDS[name], quiet]))
    expected_db = compute_level_db(normalize_clip(quiet))
    for part in (normalized[: len(quiet)], normalized[-len(quiet) :]):
        assert compute_level_db(part) == pytest.approx(expected_db, abs=3)


def test_gain_follows_fade(sentence):
    clip = np.tile(sentence, 8) * np.logspace(-1, -3.5, 8 * len(sentence))
    levels_db = list(map(compute_level_db, normalize_clip(clip).reshape(8, -1)))
    assert np.ptp(levels_db) < 10  # of 44 dB


def test_gain_is_constant_across_noisy_pause(sentence):
    clip = 0.1 * np.concatenate([sentence, np.zeros(20 * SAMPLE_RATE), sentence])
    clip += np.random.default_rng(0).normal(0, 1e-3, len(clip))
    assert not estimate_normalization([clip[None]], SAMPLE_RATE).curve.changes


@given(st.lists(st.integers(-20, 40), min_size=2, max_size=8), st.integers(0, 5000))
def test_gain_curve_never_exceeds_segment_gain_and_ignores_block_boundaries(gains_db, split):
    changes = tuple((0, index, gain_db) for index, gain_db in enumerate(gains_db))[1:]
    curve, count = GainCurve((gains_db[0],), changes), 640 * len(gains_db)
    whole = curve.compute_amplitudes(0, count, SAMPLE_RATE)[0]
    assert (20 * np.log10(whole) <= np.repeat(gains_db, 640) + 1e-4).all()
    split = min(split, count)
    np.testing.assert_array_equal(
        curve.compute_amplitudes(split, count - split, SAMPLE_RATE)[0], whole[split:]
    )


def test_round_trip_restores_quiet_speech_after_bump(codec, sentence, compute_snr_db):
    quiet = 0.005 * sentence[: 3 * SAMPLE_RATE]
    clip = np.concatenate([LOUD_SOUNDS["bump"], np.zeros(4000), quiet])
    data = codec.encode(clip, SAMPLE_RATE).to_bytes()
    assert 8 * len(data) <= 1100 * len(clip) / SAMPLE_RATE
    tokens = Tokens.from_bytes(data, codec.model)
    decoded = codec.decode(tokens)
    assert compute_snr_db(codec.decode_batch([tokens, tokens])[0], decoded) > 80
    assert compute_level_db(decoded[8000:]) == pytest.approx(compute_level_db(quiet), abs=2)
    assert metrics.stoi(decoded[8000:], quiet, SAMPLE_RATE) > 0.88
