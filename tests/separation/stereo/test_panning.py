import numpy as np
import pytest
from numpy.testing import assert_allclose

import unbraid
from unbraid.audio import Recording
from unbraid.metrics import si_sdr
from unbraid.separation.stereo import locate

SAMPLE_RATE = 16_000


def pan_sources(speech, pans):
    angles = (np.array(pans) + 1) * np.pi / 4
    gains = np.column_stack([np.cos(angles), np.sin(angles)])
    return (gains[..., None] * speech[: len(pans), None]).astype(np.float32)


def locate_array(mixture, **options):
    return locate(Recording.from_array(mixture, SAMPLE_RATE), **options)


def score_separation(images, **options):
    mixture = images.sum(axis=0)
    stems = unbraid.separate(mixture, SAMPLE_RATE, **options)
    assert_allclose(stems.sum(axis=0), mixture, atol=1e-4)
    return si_sdr(stems.reshape(len(stems), -1), images.reshape(len(images), -1))


@pytest.mark.parametrize(
    ("pans", "min_db"), [([-1, 1], 30), ([-0.2, 0.3], 30), ([-0.8, 0, 0.7], 9)]
)
def test_separate_counts_and_separates_panned_speakers(speech, pans, min_db):
    images = pan_sources(speech, pans)
    assert_allclose(locate_array(images.sum(axis=0)).panning.pans, pans, atol=0.01)
    assert score_separation(images).min() > min_db


def test_panned_separation_is_invariant_to_polarity(speech):
    assert score_separation(pan_sources(speech, [-0.5, 0.1]) * np.float32([[1], [-1]])).min() > 30


def test_separate_splits_long_call_with_one_speaker_per_channel(speech):
    images = np.tile(pan_sources(speech, [-1, 1]), 5)
    images[1, :, 5 * SAMPLE_RATE :] = 0
    assert score_separation(images).min() > 30


def test_separate_learns_frequency_dependent_pans(speech):
    spectra = np.fft.rfft(speech[:2])
    pans = np.array([[-0.5], [0.4]]) + 0.08 * np.sin(np.linspace(0, 40, spectra.shape[1]))
    angles = (pans + 1) * np.pi / 4
    images = np.fft.irfft(np.stack([np.cos(angles), np.sin(angles)], axis=1) * spectra[:, None])
    assert not locate_array(images.sum(axis=0)).panning.is_exact
    assert score_separation(images, sources=2).min() > 15


@pytest.mark.parametrize("sources", [1, 2, 8])
def test_separate_returns_requested_source_count(speech, sources):
    mixture = pan_sources(speech, [-0.8, 0, 0.7]).sum(axis=0)
    stems = unbraid.separate(mixture[:, : 2 * SAMPLE_RATE], SAMPLE_RATE, sources=sources)
    assert len(stems) == sources
    assert_allclose(stems.sum(axis=0), mixture[:, : 2 * SAMPLE_RATE], atol=1e-4)


@pytest.mark.parametrize("directions", [[0], [40], [-40, 30]])
def test_locate_finds_no_pans_for_spaced_microphones(simulate_images, speech, directions):
    assert locate_array(simulate_images(speech, directions).sum(axis=0)).panning is None
