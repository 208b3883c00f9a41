from functools import partial

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt
from threadpoolctl import threadpool_limits

import unbraid
from unbraid import UnbraidError
from unbraid.audio import Recording, join, read, resample
from unbraid.metrics import si_sdr
from unbraid.samples import TALKERS
from unbraid.separation import estimators
from unbraid.separation.options import SeparationOptions
from unbraid.separation.selection import separate_recording

SAMPLE_RATE = 16_000


def compute_si_sdr_gains(stems, sources):
    return si_sdr(stems, sources) - si_sdr(sources.sum(axis=0), sources)


def make_speech_shaped_noise(speech):
    """As loud as the speech, and strongest where speech is."""
    white = np.random.default_rng(0).normal(size=len(speech))
    coloured = np.convolve(white, 0.8 ** np.arange(30), "same")
    return (coloured * speech.std() / coloured.std()).astype(np.float32)


def compute_speech_and_noise(audio, sample_rate):
    """Return both stems of the denoiser, of which `unbraid.denoise` returns only the first."""
    recording = Recording.from_array(audio, sample_rate)
    _, blocks = separate_recording(recording, SeparationOptions(denoise=True))
    return join(blocks).reshape(2, *audio.shape)


@pytest.fixture(scope="module", params=["two voices", "one voice", "denoise"])
def compute_stems(request, voices):
    if request.param == "denoise":
        return compute_speech_and_noise
    return lambda x, sample_rate: unbraid.separate(
        x, sample_rate, voices[: 1 + (request.param == "two voices")]
    )


@pytest.mark.parametrize(("count", "min_db"), [(2, 8), (3, 5)])
def test_separate_returns_stems_in_voice_order(voices, sources, count, min_db):
    stems = unbraid.separate(sources[:count].sum(axis=0), SAMPLE_RATE, voices[:count])
    assert compute_si_sdr_gains(stems, sources[:count]).min() > min_db


def test_separate_ranks_oracle_above_default_above_published(voices, sources):
    pair = sources[[0, 2]]  # two women
    enrolments = [read(TALKERS[index].enrolment)[0][: 15 * SAMPLE_RATE] for index in (0, 2)]
    published, default, oracle = (
        compute_si_sdr_gains(
            unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, voice_inputs, preset=preset), pair
        ).mean()
        for voice_inputs, preset in [(enrolments, "published"), (enrolments, None), (pair, None)]
    )
    assert 2 < published < default - 1 < oracle - 2


def test_separate_extracts_one_voice_from_speech_or_noise(voices, sources):
    for other in (sources[1], make_speech_shaped_noise(sources[0])):
        pair = np.stack([sources[0], other])
        assert (
            compute_si_sdr_gains(unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, voices[:1]), pair)[
                0
            ]
            > 4
        )


def test_separate_returns_residual_stem_with_rest(voices, sources):
    parts = np.stack([*sources[:2], make_speech_shaped_noise(sources[0])])
    assert (
        compute_si_sdr_gains(
            unbraid.separate(parts.sum(axis=0), SAMPLE_RATE, voices[:2], rest=True), parts
        ).min()
        > 3
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_denoise_removes_noise_and_preserves_clean_speech(sources):
    speech, noise = sources[1], make_speech_shaped_noise(sources[1])
    assert si_sdr(unbraid.denoise(speech + noise, SAMPLE_RATE), speech) > 6
    assert (
        si_sdr(unbraid.denoise(speech + noise, SAMPLE_RATE, noise=noise[::-1][:8000]), speech) > 6
    )
    assert si_sdr(unbraid.denoise(speech, SAMPLE_RATE), speech) > 20
    assert unbraid.denoise(noise, SAMPLE_RATE).std() < 0.1 * noise.std()


@pytest.mark.parametrize("sample_rate", [8_000, 22_050, 44_100, 48_000])
def test_separate_supports_any_sample_rate(voices, sources, sample_rate):
    pair = resample(sources[:2], SAMPLE_RATE, sample_rate)
    assert (
        compute_si_sdr_gains(
            unbraid.separate(pair.sum(axis=0), sample_rate, voices[:2]), pair
        ).min()
        > 8
    )


def test_separate_accepts_narrowband_voices(sources):
    learned = [unbraid.learn(resample(*read(t.enrolment), 8_000), 8_000) for t in TALKERS[:2]]
    assert (
        compute_si_sdr_gains(
            unbraid.separate(sources[:2].sum(axis=0), SAMPLE_RATE, learned), sources[:2]
        ).min()
        > 7
    )


def test_separate_assigns_high_band_to_its_speaker(voices, sources):
    speech = resample(sources[1], SAMPLE_RATE, 48_000)
    highs = 0.2 * speech * np.sin(2 * np.pi * 16_000 / 48_000 * np.arange(len(speech)))
    stems = unbraid.separate(speech + highs, 48_000, voices[:2])
    assert stems[1] @ highs > 0.8 * highs @ highs


@pytest.mark.parametrize("shape", [(1,), (2, 1), (511,), (1, 1025), (3, 20_001), (300_000,)])
@pytest.mark.parametrize("sample_rate", [1_000, 16_000, 44_100])
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The voices were separated without")
def test_stems_keep_shape_and_sum_to_input(compute_stems, shape, sample_rate):
    if sample_rate == 1_000 and shape[-1] > 2000:
        shape = (*shape[:-1], 20_001)  # already several chunks
    audio = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    stems = compute_stems(audio, sample_rate)
    assert (stems.shape, stems.dtype) == ((2, *shape), np.float32)
    np.testing.assert_allclose(stems.sum(axis=0), audio, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_stems_of_silence_are_silent(compute_stems):
    assert not compute_stems(np.zeros((2, 5000)), SAMPLE_RATE).any()


@pytest.mark.filterwarnings("error")
def test_stems_are_invariant_to_gain_offset_and_channels(compute_stems, sources):
    mixture = sources[:2].sum(axis=0)
    expected = compute_stems(mixture, SAMPLE_RATE)[0]
    offset = compute_stems(mixture + 0.5, SAMPLE_RATE)[0]
    for stem in [
        1e8 * compute_stems(1e-8 * mixture, SAMPLE_RATE)[0],
        1e-6 * compute_stems(1e6 * mixture, SAMPLE_RATE)[0],
        offset - offset.mean() + expected.mean(),
        compute_stems(np.stack([mixture, -mixture]), SAMPLE_RATE)[0, 0],
        compute_stems(np.stack([0 * mixture, mixture]), SAMPLE_RATE)[0, 1],
    ]:
        np.testing.assert_allclose(stem, expected, atol=1e-4)


def test_separate_is_invariant_to_thread_count_and_chunk_size(voices, sources, monkeypatch):
    mixture = np.tile(sources[:2].sum(axis=0), 3)
    with threadpool_limits(1):
        expected = unbraid.separate(mixture, SAMPLE_RATE, voices[:2])
    monkeypatch.setattr(estimators, "_CHUNK_FRAMES", 90)
    with threadpool_limits(2):
        np.testing.assert_allclose(
            unbraid.separate(mixture, SAMPLE_RATE, voices[:2]), expected, atol=1e-4
        )


def test_each_channel_is_separated_on_its_own(compute_stems, sources):
    channels = np.stack([sources[0], sources[0] + make_speech_shaped_noise(sources[0])])
    np.testing.assert_allclose(
        compute_stems(channels, SAMPLE_RATE)[:, 0],
        compute_stems(channels[0], SAMPLE_RATE),
        atol=1e-5,
    )


@pytest.mark.parametrize("disturbance", ["bang", "fade"])
@pytest.mark.parametrize("task", ["denoise", "separate"])
def test_level_change_does_not_affect_other_parts(voices, sources, task, disturbance):
    speech = 0.01 * sources[0]
    mixture = speech + 0.01 * (
        sources[1] if task == "separate" else make_speech_shaped_noise(sources[0])
    )
    gains, bang = np.ones_like(mixture), np.zeros_like(mixture)
    if disturbance == "bang":
        bang[8000:9600] = np.random.default_rng(0).uniform(-1, 1, 1600)
    else:
        gains = np.geomspace(1, 0.1, len(mixture), dtype=np.float32)

    def measure_si_sdr(audio, gains=1):
        if task == "denoise":
            stem = unbraid.denoise(audio, SAMPLE_RATE)
        else:
            stem = unbraid.separate(audio, SAMPLE_RATE, voices[:2])[0]
        return si_sdr((stem / gains)[2 * SAMPLE_RATE :], speech[2 * SAMPLE_RATE :])

    assert measure_si_sdr(gains * mixture + bang, gains) > measure_si_sdr(mixture) - 1


def test_denoise_keeps_top_octave_without_hiss(sources):
    speech = resample(sources[1], SAMPLE_RATE, 48_000)
    high_pass = partial(sosfiltfilt, butter(8, 9000, "highpass", fs=48_000, output="sos"))
    # The speech's own fricatives, shifted up by 5 kHz.
    highs = high_pass(speech * np.sin(2 * np.pi * 5 / 48 * np.arange(len(speech))))
    hiss = np.random.default_rng(0).normal(0, highs.std(), len(speech))
    input_db, output_db = (
        si_sdr(high_pass(audio), highs)
        for audio in (speech + highs + hiss, unbraid.denoise(speech + highs + hiss, 48_000))
    )
    assert output_db > input_db + 3


def test_denoise_limits_attenuation(sources):
    noise = make_speech_shaped_noise(sources[1])
    for limit_db in 0, 12:
        output = unbraid.denoise(noise, SAMPLE_RATE, max_attenuation_db=limit_db)
        assert 20 * np.log10(noise.std() / output.std()) == pytest.approx(limit_db, abs=0.5)
    with pytest.raises(UnbraidError, match="max_attenuation_db"):
        unbraid.denoise(noise, SAMPLE_RATE, max_attenuation_db=-3)


def test_sharpness_reduces_interference_and_keeps_sum(voices, sources):
    mixture = np.stack([sources[:2].sum(axis=0)] * 2)
    default, sharp = (
        unbraid.separate(mixture, SAMPLE_RATE, voices[:2], sharpness=x) for x in (1, 3)
    )
    np.testing.assert_allclose(sharp.sum(axis=0), mixture, atol=1e-5)
    assert abs(sharp[0, 0] @ sources[1]) < 0.9 * abs(default[0, 0] @ sources[1])
    assert compute_si_sdr_gains(sharp[:, 0], sources[:2]).min() > 8


def test_separate_rejects_invalid_options(voices, sources):
    published = unbraid.learn(
        sources[0][: 2 * SAMPLE_RATE], SAMPLE_RATE, preset="published", atoms=4
    )
    for arguments, cause in [
        ({"voices": ["alice.voice"]}, "Voice.load"),
        ({"voices": [voices[0], published]}, "different presets"),
        ({"voices": voices, "preset": "published"}, "another preset"),
        ({"voices": voices, "quality": "high"}, '"best"'),
        ({"voices": voices, "sharpness": 0}, "sharpness"),
        ({"voices": voices, "sources": 2}, "without voices"),
    ]:
        with pytest.raises(UnbraidError, match=cause):
            unbraid.separate(sources[0], SAMPLE_RATE, **arguments)


def test_separate_follows_a_dc_offset_that_fades_with_the_recording(voices, sources):
    parts = np.tile(sources[:2], 2)
    gains = np.where(np.arange(parts.shape[1]) < 4 * SAMPLE_RATE, 1, 0.01)
    quiet = np.s_[:, 7 * SAMPLE_RATE : 10 * SAMPLE_RATE]
    stems = unbraid.separate(
        gains[: quiet[1].stop] * (parts.sum(axis=0)[: quiet[1].stop] + 0.03),
        SAMPLE_RATE,
        voices[:2],
    )
    assert si_sdr(stems[quiet], parts[quiet] + 0.015).min() > 8
