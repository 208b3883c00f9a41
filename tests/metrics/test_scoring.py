import json

import av
import mir_eval
import numpy as np
import pesq
import pystoi
import pytest
import scipy.signal

from unbraid import metrics, samples
from unbraid.audio import Recording, read, resample, write
from unbraid.errors import UnbraidError

SAMPLE_RATE = 16_000


@pytest.fixture
def scene():
    rng = np.random.default_rng(0)
    references = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(3, 40_000)))
    leaky = (np.eye(3) + 0.2 * rng.normal(size=(3, 3))) @ references
    estimates = scipy.signal.lfilter([1, 0.3], [1], leaky) + 0.3 * rng.normal(size=leaky.shape)
    return estimates.astype(np.float32), references.astype(np.float32)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_ratios_and_pairing_agree_with_mir_eval(scene):
    estimates, references = scene[0][[2, 0, 1]], scene[1]
    *expected, order = mir_eval.separation.bss_eval_sources(references, estimates)
    scores = metrics.score(estimates, references, SAMPLE_RATE)
    assert [score.estimate for score in scores] == list(order) == [1, 2, 0]
    for name, values in zip(["sdr", "sir", "sar"], expected, strict=True):
        assert [score.values[name] for score in scores] == pytest.approx(values, abs=1e-3)


def test_si_sdr_follows_its_definition(scene):
    estimate, reference = scene[0][0].astype(float), scene[1][0].astype(float)
    target = reference * (estimate @ reference) / (reference @ reference)
    expected = 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))
    assert metrics.si_sdr(7 * estimate, reference) == pytest.approx(expected)
    assert metrics.score([estimate], [reference], SAMPLE_RATE)[0].values["si_sdr"] == pytest.approx(
        expected
    )


def test_improvement_is_over_the_mixture(scene):
    estimates, references = scene
    mixture = references.sum(axis=0)
    gains = metrics.si_sdr(estimates, references) - metrics.si_sdr(mixture, references)
    scores = metrics.score(estimates, references, SAMPLE_RATE, mixture=mixture)
    assert [score.values["si_sdri"] for score in scores] == pytest.approx(gains)


def test_score_flags_silent_reference_and_scores_others(scene):
    estimates, references = scene
    references[1] = 0
    first, silent, last = metrics.score(estimates, references, SAMPLE_RATE, perceptual=True)
    assert silent.silent and np.isnan(list(silent.values.values())).all()
    assert (first.estimate, last.estimate, first.silent) == (0, 2, False)
    assert first.values["sdr"] > 5


def test_score_clips_ratios_of_perfect_and_silent_estimates():
    tone = np.sin(np.arange(9000) * 0.1)
    assert metrics.score([tone], [tone], SAMPLE_RATE)[0].values["si_sdr"] == pytest.approx(120)
    assert metrics.score([0 * tone], [tone], SAMPLE_RATE)[0].values["sdr"] == pytest.approx(-120)


def test_score_ignores_silent_channel(scene):
    stereo = [np.stack([signals, 0 * signals], axis=1) for signals in scene]
    assert metrics.score(*stereo, SAMPLE_RATE)[0].values == pytest.approx(
        metrics.score(*scene, SAMPLE_RATE)[0].values
    )


def test_score_rejects_unequal_lengths(scene):
    with pytest.raises(UnbraidError, match="shorter than"):
        metrics.score(scene[0][:, :-1], scene[1], SAMPLE_RATE)


@pytest.mark.parametrize("sample_count", [20 * 8000 - 1, 20 * 8000, 20 * 8000 + 1])
def test_score_recordings_resamples_estimate_at_chunk_boundary(sample_count):
    tone = np.sin(0.1 * np.arange(sample_count))
    estimate = Recording.from_array(resample(tone, 8000, 3000), 3000)
    [result] = metrics.score_recordings([estimate], [Recording.from_array(tone, 8000)])
    assert result.values["si_sdr"] > 40


def test_score_command_selects_track_in_files_with_several(run_command, scene):
    tracks = scene[1][:2, :4000]
    with av.open("both.mkv", "w") as container:
        streams = [container.add_stream("pcm_f32le", SAMPLE_RATE, layout="mono") for _ in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(track[None].copy(), "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux(stream.encode(frame) + stream.encode())
    write("second.wav", tracks[1], SAMPLE_RATE)
    command = "score second.wav --no-perceptual --json --track 2 -r".split()
    assert json.loads(run_command(*command, "both.mkv"))["mean"]["si_sdr"] > 100
    assert "--track 2 is out of range" in run_command(*command, "second.wav", fails=True)


def test_perceptual_scores_match_libraries_and_support_long_audio():
    clean, sample_rate = read(samples.TALKERS[0].speech)
    noisy = clean + np.random.default_rng(0).normal(0, 0.01, len(clean)).astype(np.float32)
    values = metrics.score([noisy], [clean], sample_rate, perceptual=True)[0].values
    assert values["pesq"] == pytest.approx(pesq.pesq(sample_rate, clean, noisy, "wb"))
    assert values["stoi"] == pytest.approx(pystoi.stoi(clean, noisy, sample_rate))
    long = metrics.score([np.tile(noisy, 6)], [np.tile(clean, 6)], sample_rate, perceptual=True)
    assert long[0].values["pesq"] == pytest.approx(values["pesq"], abs=0.1)


def test_score_leaves_sir_undefined_for_one_reference(sources):
    [result] = metrics.score([sources[0] + 0.1 * sources[1]], sources[:1], 16_000)
    assert np.isnan(result.values["sir"]) and result.values["sdr"] == pytest.approx(20, abs=0.2)


def test_score_names_a_transposed_array(sources):
    with pytest.raises(UnbraidError, match=r"references has shape \(\d+, 3\).*transpose"):
        metrics.score(sources, sources.T, 16_000)
