import numpy as np
import pytest
import torch
from scipy.signal import ShortTimeFFT, get_window

from unbraid import audio
from unbraid.codec import gan
from unbraid.codec.gan.codebooks import EmaResidualVectorQuantizer, initialize_codebooks
from unbraid.codec.gan.crops import CropSampler, SegmentSampler, measure_durations
from unbraid.codec.gan.discriminators import DiscriminatorEnsemble
from unbraid.codec.gan.settings import CodebookConfig, DiscriminatorConfig
from unbraid.codec.gan.spectra import (
    Signal,
    compute_log_spectral_distance_db,
    compute_spectral_loss,
)
from unbraid.corpus import Utterance
from unbraid.training import DistributedContext


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_quantizer(*level_codebooks, **settings):
    width = level_codebooks[0].shape[1]
    codebooks = EmaResidualVectorQuantizer(CodebookConfig(**settings), DistributedContext("cpu"))
    for name in ("analysis", "synthesis"):
        codebooks.load_tensors(
            {f"{name}.weight": torch.eye(width), f"{name}.bias": torch.zeros(width)}
        )
    codebooks.load_tensors(
        {f"codebook.{level}": codebook for level, codebook in enumerate(level_codebooks)}
    )
    return codebooks


def test_ema_codewords_equal_moving_sums_over_moving_counts():
    level_codebooks = [torch.randn(4, 3), 0.3 * torch.randn(5, 3)]
    codebooks = build_quantizer(*level_codebooks, decay=0.9, dead_share=0)
    counts = [torch.full((len(codebook), 1), 60 / len(codebook)) for codebook in level_codebooks]
    sums = [codebook * count for codebook, count in zip(level_codebooks, counts, strict=True)]
    for frames in torch.randn(5, 60, 3):
        codebooks(frames[None], torch.tensor([1]), update=True)
        for level, codebook in enumerate(level_codebooks):
            chosen = torch.eye(len(codebook))[torch.cdist(frames, codebook).argmin(1)]
            counts[level] = 0.9 * counts[level] + 0.1 * chosen.sum(0)[:, None]
            sums[level] = 0.9 * sums[level] + 0.1 * chosen.T @ frames
            frames, level_codebooks[level] = frames - chosen @ codebook, sums[level] / counts[level]
    torch.testing.assert_close(codebooks.level_codebooks, level_codebooks)


@pytest.mark.parametrize(("dead_share", "used"), [(0, 1), (0.1, 32)])
def test_ema_reinitializes_unused_codewords(dead_share, used):
    codebook = 100 + torch.randn(32, 64)
    codebook[0] = 0
    codebooks = build_quantizer(codebook, decay=0.9, dead_share=dead_share)
    for frames in torch.randn(150, 1, 256, 64):
        codebooks(frames, torch.tensor([1]), update=True)
    assert (
        len(torch.cdist(torch.randn(2000, 64), codebooks.level_codebooks[0]).argmin(1).unique())
        == used
    )


def test_quantizer_applies_depth_per_item_with_straight_through_gradient():
    codebooks = build_quantizer(torch.tensor([[0.0, 0], [4, 4]]), torch.tensor([[0.0], [1]]))
    latents = torch.full((3, 1, 2), 4.75, requires_grad=True)
    quantised, commitment = codebooks(latents, torch.tensor([1, 2, 9]), update=False)
    assert quantised[:, 0].tolist() == [[4, 4], [5, 4], [5, 4]]
    assert commitment.item() == pytest.approx((4 * 0.75**2 + 2 * 0.25**2) / 6)
    assert (torch.autograd.grad(quantised.sum(), latents)[0] == 1).all()


@pytest.mark.parametrize("start", ["entropy", "k-means"])
def test_initialize_codebooks_reduces_quantization_error(start):
    latents = 5 + torch.randn(20, 16).repeat(30, 1) + 0.05 * torch.randn(600, 16)
    settings = CodebookConfig(start=start, levels=2, codewords=70, neighbours=20)
    codebooks = EmaResidualVectorQuantizer(settings, DistributedContext("cpu"))
    codebooks.load_tensors(initialize_codebooks(latents, settings, seed=0))
    assert len(codebooks.level_codebooks[0]) == (20 if start == "entropy" else 70)
    quantised, _ = codebooks(latents[None], torch.tensor([2]), update=False)
    assert (quantised - latents).square().mean() < 0.1 * latents.var()


def test_spectral_distances_follow_their_definitions():
    real = torch.randn(2, 4096)
    expected = ShortTimeFFT(get_window("hann", 256), 64, 1).spectrogram(real.numpy(), p0=0, p1=65)
    np.testing.assert_allclose(Signal(real).compute_power(256).mT, expected, rtol=1e-3, atol=1e-3)
    louder, real = Signal(10 * real), Signal(real)
    assert compute_spectral_loss(louder, real, [32, 1024], 16_000) == pytest.approx(
        2 + 2**2, rel=1e-2
    )
    assert compute_log_spectral_distance_db(louder, real) == pytest.approx(20, rel=1e-2)


def test_each_discriminator_learns_to_classify_noise_and_tone():
    ensemble = DiscriminatorEnsemble(
        DiscriminatorConfig(filters=4, scales=2, periods=(3,), windows=(64,))
    )
    optimiser = torch.optim.Adam(ensemble.parameters(), 3e-3)
    tone = Signal(torch.sin(0.2 * torch.arange(600.0))[None])
    assert ensemble(tone, tone).features == 0
    for _ in range(15):
        noise = Signal(0.7 * torch.randn(1, 600))
        optimiser.zero_grad()
        (adversarial_losses := ensemble(noise, tone)).discriminators.backward()
        optimiser.step()
    assert (
        adversarial_losses.discriminators < 1 < adversarial_losses.adversarial
        and adversarial_losses.features > 0
    )
    assert all(
        discriminator(tone)[-1].mean() > discriminator(noise)[-1].mean() + 0.2
        for discriminator in ensemble
    )


def test_crop_sampler_respects_segment_and_channel_and_is_deterministic(tmp_path):
    duration_s = np.arange(20 * 8000) / 8000
    frequencies_hz = np.where((duration_s >= 5) & (duration_s < 15), 1000, 300)
    audio.write(
        tmp_path / "a.wav",
        0.01 * np.sin(2 * np.pi * duration_s * [frequencies_hz / 2, frequencies_hz]),
        8000,
    )
    clips = measure_durations(
        [Utterance("a", tmp_path / "a.wav", start_s=5, end_s=15, channels=(1,))]
    )
    first, second = (CropSampler(SegmentSampler(clips, 16_000), 4, 16_000, [0]) for _ in range(2))
    batches = [first.draw_batch(step, np.random.default_rng(step)) for step in range(20)]
    assert (second.draw_batch(19, np.random.default_rng(19)) == batches[19]).all()
    crops = np.concatenate(batches)
    assert set(abs(np.fft.rfft(crops)).argmax(1)) == {1000}
    assert 20 * np.log10(crops.std(1)).mean() == pytest.approx(-17, abs=1)


def test_settings_file_overrides_fine_tuning_defaults(model, tmp_path):
    (tmp_path / "s.toml").write_text("[codebooks]\ndecay = 0.5")
    settings = gan.preset("tiny", tmp_path / "s.toml", parent=model)
    assert (settings.codebooks.decay, settings.optimiser, settings.steps) == (0.5, "adam", 200)
