import numpy as np
import pytest

from unbraid.audio import join, resample
from unbraid.errors import UnbraidError
from unbraid.metrics import si_sdr
from unbraid.separation.stereo import LiveEnhancer

SAMPLE_RATE = 16_000


@pytest.fixture(scope="module")
def scene(simulate_images, speech):
    """The images of a speaker at 30° and of steady noise at −45°."""
    noise = np.random.default_rng(0).normal(scale=0.05, size=speech.shape[1])
    return simulate_images([speech[0], noise], [30, -45])


def enhance_mixture(enhancer, mixture):
    return join([enhancer.push(mixture), enhancer.flush()])[:, enhancer.latency_samples :]


@pytest.mark.parametrize(("preset", "min_db"), [("default", 6), ("published", 3)])
@pytest.mark.parametrize("sample_rate", [16_000, 44_100])
def test_enhancer_tracks_speaker_and_attenuates_noise(scene, sample_rate, preset, min_db):
    speaker, noise = (resample(image, SAMPLE_RATE, sample_rate) for image in scene)
    enhancer = LiveEnhancer(sample_rate, preset=preset)
    gain = si_sdr(enhance_mixture(enhancer, speaker + noise), speaker) - si_sdr(
        speaker + noise, speaker
    )
    assert gain.min() > min_db
    assert enhancer.delay_s == pytest.approx(0.2 / 343 / 2, abs=5e-5)
    assert enhancer.latency_samples <= 0.008 * sample_rate


@pytest.mark.parametrize("target_index", [0, 1])
def test_enhancer_selects_speaker_by_direction(simulate_images, speech, target_index):
    images = simulate_images(speech, [-40, 30])
    enhancer = LiveEnhancer(SAMPLE_RATE, spacing_m=0.2, direction_deg=[-40, 30][target_index])
    assert si_sdr(enhance_mixture(enhancer, images.sum(axis=0)), images[target_index]).min() > 3


def test_enhancer_tracks_speaker_change(simulate_images, speech):
    enhancer = LiveEnhancer(SAMPLE_RATE)
    for image, side in zip(simulate_images(speech, [-40, 30]), [-1, 1], strict=True):
        enhancer.push(image)
        assert side * enhancer.delay_s > 2e-4


def test_enhancer_is_invariant_to_block_size(scene):
    mixture = scene.sum(axis=0)[:, : 2 * SAMPLE_RATE]
    blocks = np.split(
        mixture, np.sort(np.random.default_rng(1).integers(2 * SAMPLE_RATE, size=400)), 1
    )
    enhancer = LiveEnhancer(SAMPLE_RATE)
    outputs = [enhancer.push(block) for block in blocks]
    assert [output.shape for output in outputs] == [block.shape for block in blocks]
    assert si_sdr(join(outputs), LiveEnhancer(SAMPLE_RATE).push(mixture)).min() > 50


@pytest.mark.parametrize("latency_ms", [2, 8, 32])
def test_enhancer_latency_matches_latency_ms(speech, latency_ms):
    centred = np.stack([speech[0, :SAMPLE_RATE]] * 2)
    output = LiveEnhancer(SAMPLE_RATE, latency_ms=latency_ms).push(centred)
    lags = np.fft.irfft(np.fft.rfft(output[0]) * np.fft.rfft(centred[0]).conj())
    assert lags.argmax() == SAMPLE_RATE * latency_ms // 1000


@pytest.mark.parametrize("gains", [[0, 0], [1, 0], [1, -1], [1e9, 1e9], [1e-9, 1e-9]])
def test_enhancer_output_is_bounded_for_degenerate_input(scene, gains):
    mixture = np.pad(scene.sum(axis=0)[:, :SAMPLE_RATE], [(0, 0), (2000, 2000)]) * np.c_[gains]
    assert np.abs(LiveEnhancer(SAMPLE_RATE).push(mixture)).max() <= 2 * np.abs(mixture).max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latency_ms": 0.1}, "2 to 32 ms"),
        ({"direction_deg": 10}, "spacing"),
        ({"direction_deg": 120, "spacing_m": 0.2}, "-90 to 90"),
        ({"spacing_m": 0}, "at most 4 metres"),
    ],
)
def test_enhancer_rejects_invalid_options(options, message):
    with pytest.raises(UnbraidError, match=message):
        LiveEnhancer(SAMPLE_RATE, **options)


@pytest.mark.parametrize(
    ("block", "message"), [(np.zeros(64), "1 channel"), (np.full((2, 64), np.nan), "NaN")]
)
def test_enhancer_rejects_invalid_blocks(block, message):
    with pytest.raises(UnbraidError, match=message):
        LiveEnhancer(SAMPLE_RATE).push(block)
