from itertools import product

import numpy as np
import pytest
import scipy.stats

from unbraid import UnbraidError
from unbraid.lm import acoustics, aligner
from unbraid.lm.aligner import Aligner
from unbraid.lm.phonemes import PAUSE
from unbraid.lm.text_normalization import phonemize_text
from unbraid.lm.timeline import UNKNOWN_PHONEME, build_timeline
from unbraid.samples import TALKERS


@pytest.mark.parametrize("sample_rate", [8000, 22_050, 48_000])
@pytest.mark.parametrize("f0_hz", [75, 120, 210, 330])
def test_estimate_f0_tracks_glide_and_marks_noise_unvoiced(sample_rate, f0_hz):
    truth = f0_hz * np.linspace(1, 1.25, sample_rate)
    phase = 2 * np.pi * truth.cumsum() / sample_rate
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 8))
    noise = np.random.default_rng(0).normal(0, 0.5, sample_rate)
    actual = acoustics.estimate_f0(np.concatenate([tone, noise]).astype(np.float32), sample_rate)
    assert len(actual) == 200
    np.testing.assert_allclose(actual[5:95], f0_hz * np.linspace(1, 1.25, 100)[5:95], rtol=0.02)
    assert np.count_nonzero(actual[105:]) <= 5


def test_interpolate_log_f0_fills_unvoiced_gaps():
    np.testing.assert_allclose(
        acoustics.interpolate_log_f0(np.array([0, 120, 0, 240, 0])), [1, 1, 1.5, 2, 2]
    )


def test_build_timeline_assigns_each_slot_its_phoneme():
    slots = build_timeline(np.array([4, 12]), np.arange(16.0), 2, 12.5).reshape(8, 4)
    np.testing.assert_array_equal(slots[:, 0], [0, 0, 1, 1, 1, 1, 1, 1])
    np.testing.assert_allclose(slots[:4, 1], [1 / 4, 3 / 4, 1 / 12, 3 / 12], rtol=1e-6)
    np.testing.assert_allclose(slots[:, 3], np.arange(0.5, 16, 2))
    later = build_timeline(np.array([4, 12]), np.arange(16.0), 2, 12.5, delay=0.5).reshape(8, 4)
    np.testing.assert_array_equal(later[2:], slots[:-2])
    assert (build_timeline(np.zeros(0), np.ones(16), 2, 12.5)[..., 0] == UNKNOWN_PHONEME).all()


@pytest.mark.parametrize("seed", range(6))
def test_run_viterbi_matches_exhaustive_search(seed):
    scores = np.random.default_rng(seed).normal(size=(7, 3))
    gaussians, skips = np.array([0, 1, 2, 2, 1]), np.array([0, 0, 0, 0, 3])
    paths = [
        path
        for path in (np.cumsum([0, *moves]) for moves in product([0, 1, 3], repeat=6))
        if path[-1] == 4 and (path[1:][np.diff(path) == 3] == 4).all()
    ]
    best = max(scores[np.arange(7), gaussians[path]].sum() for path in paths)
    path, total = aligner._run_viterbi(scores, gaussians, skips)
    assert total == pytest.approx(best) == scores[np.arange(7), gaussians[path]].sum()


def test_compute_log_likelihoods_matches_scipy():
    rng = np.random.default_rng(0)
    means, points = rng.normal(size=(3, 4)), rng.normal(size=(70, 4))
    covariances = [np.cov(rng.normal(size=(4, 9))) for _ in means]
    actual = Aligner(means, np.linalg.cholesky(np.linalg.inv(covariances))).compute_log_likelihoods(
        points
    )
    expected = [*map(scipy.stats.multivariate_normal.logpdf, [points] * 3, means, covariances)]
    np.testing.assert_allclose(actual - 2 * np.log(2 * np.pi), np.transpose(expected))


def test_aligner_fit_recovers_durations_and_pauses_unsupervised():
    rng = np.random.default_rng(0)
    phoneme_means = rng.normal(size=(41, acoustics.CEPSTRUM_COUNT))
    phoneme_means[:, 0], phoneme_means[PAUSE, 0] = 1, -3
    words = ["cat", "dog", "bus", "sheep", "mill", ","]
    clips, truths = [], []
    for _ in range(20):
        phonemes = phonemize_text(" ".join(rng.choice(words, 8)))
        durations = np.where(phonemes[:, 0], rng.integers(5, 12, len(phonemes)), 15)
        truths.append(np.repeat(phonemes[:, 0], durations))
        cepstra = phoneme_means[truths[-1]] + rng.normal(
            0, 0.5, (durations.sum(), acoustics.CEPSTRUM_COUNT)
        )
        clips.append((cepstra, phonemes[phonemes[:, 0] != PAUSE]))
    fitted = Aligner.fit(clips)
    actual = [np.repeat(a.phonemes[:, 0], a.durations) for a in (fitted.align(*c) for c in clips)]
    assert (np.concatenate(actual) == np.concatenate(truths)).mean() > 0.85


def test_pretrained_aligner_rejects_mismatched_text(speaker, sample_utterances):
    pretrained = Aligner.from_arrays(speaker.model.aligner)
    for speech, sample_speaker in zip(sample_utterances, TALKERS, strict=True):
        cepstra = acoustics.compute_cepstra(speech, 16_000)
        assert pretrained.align_and_validate(cepstra, phonemize_text(sample_speaker.sentence), "x")[
            1
        ].sum() == len(cepstra)
        for other in set(TALKERS) - {sample_speaker}:
            with pytest.raises(UnbraidError, match="does not match its transcript"):
                pretrained.align_and_validate(cepstra, phonemize_text(other.sentence), "x")
        with pytest.raises(UnbraidError, match="too short"):
            pretrained.align_and_validate(
                cepstra[:50], phonemize_text(sample_speaker.sentence), "x"
            )
