import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from unbraid.audio import Recording, join, read, resample
from unbraid.metrics import score, si_sdr
from unbraid.separation.stereo import locate, separate_stereo

SAMPLE_RATE = 16_000
NOISE = np.random.default_rng(0).normal(size=(2, 17 * SAMPLE_RATE)).astype(np.float32)


def separate_checked(mixture, sample_rate=SAMPLE_RATE, sources=None, preset="default"):
    """Return the stems of `mixture`, after checking their dtype, shape and sum."""
    recording = Recording.from_array(mixture, sample_rate)
    scene = locate(recording, sources=sources, preset=preset)
    stems = join(separate_stereo(recording, scene, preset=preset))
    assert stems.dtype == np.float32
    assert stems.shape == (sources or len(scene.delays_s), *mixture.shape)
    assert_allclose(stems.sum(axis=0), mixture, atol=1e-4 * np.abs(mixture).max())
    return stems


@pytest.mark.parametrize(("directions", "min_db"), [([-40, 30], 14), ([-50, 5, 35], 4)])
def test_default_preset_outperforms_published_preset(simulate_images, speech, directions, min_db):
    images = simulate_images(speech, directions)
    default, published = (
        si_sdr(separate_checked(images.sum(axis=0), SAMPLE_RATE, len(images), preset), images)
        for preset in ("default", "published")
    )
    assert default.min() > min_db
    assert 2 < published.mean() < default.mean() - 1


def test_separate_stereo_separates_sisec_recording(shared_directory):
    mixture, *images = (
        read(path)[0] for path in sorted((shared_directory / "data/stereo").glob("*.wav"))
    )
    scores = score(separate_checked(mixture)[:, 0], np.array(images)[:, 0], SAMPLE_RATE)
    assert np.mean([speaker.values["sdr"] for speaker in scores]) > 11.8


@pytest.mark.parametrize("sample_rate", [8_000, 44_100])
def test_separate_stereo_supports_other_sample_rates(simulate_images, speech, sample_rate):
    images = np.array(
        [resample(image, SAMPLE_RATE, sample_rate) for image in simulate_images(speech, [-40, 30])]
    )
    assert si_sdr(separate_checked(images.sum(axis=0), sample_rate), images).min() > 12


def test_separate_stereo_assigns_high_band_to_its_speaker():
    bursts = np.arange(3 * 48_000) // 24_000 % 3 == np.arange(2)[:, None]
    noise = NOISE[:, : bursts.shape[1]] * bursts
    images = np.stack([noise, [np.roll(noise[0], 9), np.roll(noise[1], -9)]], axis=1)
    stems = separate_checked(images.sum(axis=0), 48_000, sources=2)
    is_high_band = np.fft.rfftfreq(bursts.shape[1], 1 / 48_000) > 13_000
    errors, expected = (
        np.linalg.norm(np.fft.rfft(x)[..., is_high_band]) for x in (stems - images, images)
    )
    assert errors < 0.25 * expected  # an even split gives 0.7


def test_speaker_keeps_output_index_after_long_silence(simulate_images, speech):
    host, guest = simulate_images(speech, [-40, 30])
    images = np.stack([np.tile(host, 8), np.concatenate([guest, *[0 * guest] * 6, guest], 1)])
    stems = separate_checked(images.sum(axis=0))
    turn = host.shape[1]
    for part in (slice(turn), slice(-turn, None)):
        assert si_sdr(stems[..., part], images[..., part]).min() > 12
    assert stems[1, :, 2 * turn : -2 * turn].std() < 0.05 * host.std()


def test_moving_speaker_does_not_leak_into_silent_output(simulate_images, speech):
    before, after, guest = simulate_images(speech[[0, 0, 1]], [-20, -18, 40], 1.0)
    mixture = np.concatenate([guest, *[before] * 6, after], axis=1)
    host, leak = separate_checked(mixture, sources=2)[..., -after.shape[1] :]
    assert leak.std() < 0.1 * host.std()


@pytest.mark.parametrize(
    "transform",
    [lambda x: x * 1e-6, lambda x: x * 3e9, lambda x: x * np.float32([[1], [-0.3]])],
    ids=["quiet", "unscaled", "reversed and weaker"],
)
def test_separate_stereo_is_invariant_to_gain_and_polarity(simulate_images, speech, transform):
    images = transform(simulate_images(speech, [-40, 30]))
    assert si_sdr(separate_checked(images.sum(axis=0)), images).min() > 14


def test_separate_stereo_tolerates_offset_and_digital_silence(simulate_images, speech):
    images = np.pad(
        simulate_images(speech, [-40, 30]), [(0, 0), (0, 0), (8 * SAMPLE_RATE, SAMPLE_RATE)]
    )
    assert si_sdr(separate_checked(images.sum(axis=0)), images).min() > 12
    stems = separate_checked(images.sum(axis=0) + 0.3)
    assert si_sdr(np.diff(stems), np.diff(images)).min() > 10


def test_separate_stereo_follows_fading_offset(simulate_images, speech):
    images = simulate_images(speech, [-40, 30])
    offset = np.linspace(0.4, -0.4, images.shape[-1], dtype=np.float32)
    stems = separate_checked(images.sum(axis=0) + offset)
    middle = slice(2 * SAMPLE_RATE, -2 * SAMPLE_RATE)
    assert si_sdr((stems - offset / 2)[..., middle], images[..., middle]).min() > 10


@pytest.mark.parametrize("preset", ["default", "published"])
@pytest.mark.parametrize(
    "mixture",
    [NOISE[:, :1], NOISE[:, :300], NOISE[:, :5000], 0 * NOISE[:, :5000], np.ones((2, 5000))],
    ids=["1 sample", "300 sample_count", "noise", "silence", "offset"],
)
@pytest.mark.parametrize("sources", [None, 3])
def test_images_sum_to_degenerate_input(mixture, sources, preset):
    separate_checked(mixture, SAMPLE_RATE, sources, preset)


@pytest.mark.parametrize("sample_count", [15_743, 15_745, 16_000, 16_001])
def test_images_sum_to_input_at_chunk_boundaries(sample_count):
    separate_checked(NOISE[:, :sample_count], 1_000, sources=2)


def test_separate_stereo_is_invariant_to_thread_count(simulate_images, speech):
    mixture = simulate_images(speech[:, :SAMPLE_RATE], [-40, 30]).sum(axis=0)
    with threadpool_limits(1):
        serial = separate_checked(mixture)
    with threadpool_limits(2):
        assert_allclose(separate_checked(mixture), serial, atol=1e-4)
