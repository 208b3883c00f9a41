"""Spectra at several scales, and the distances between them."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ...audio import build_mel_filterbank

POWER_FLOOR = 1e-5
MAX_MEL_BAND_COUNT = 64


class Signal:
    """Audio (batch, samples), with a cache of its STFTs by window length."""

    def __init__(self, audio: Tensor) -> None:
        self.audio = audio
        self._spectra: dict[int, Tensor] = {}

    def compute_stft(self, n_fft: int) -> Tensor:
        """Return the complex (batch, frames, bins), with a hop of `n_fft` / 4."""
        if n_fft not in self._spectra:
            hann = torch.hann_window(n_fft, device=self.audio.device)
            spectrum = torch.stft(
                self.audio, n_fft, window=hann, pad_mode="constant", return_complex=True
            )
            self._spectra[n_fft] = spectrum.mT
        return self._spectra[n_fft]

    def compute_power(self, n_fft: int) -> Tensor:
        real, imaginary = torch.view_as_real(self.compute_stft(n_fft)).square().unbind(-1)
        return real + imaginary


def compute_spectral_loss(
    fake: Signal, real: Signal, window_lengths: Sequence[int], sample_rate: int
) -> Tensor:
    """Return L1 plus L2 between log10 powers, averaged over windows, in mel and linear bins."""
    terms = []
    for n_fft in window_lengths:
        powers = fake.compute_power(n_fft), real.compute_power(n_fft)
        filterbank = _load_mel_filterbank(n_fft, sample_rate, fake.audio.device)
        for pair in (powers, [power @ filterbank for power in powers]):
            predicted, target = map(_compute_log_power, pair)
            terms.append(F.l1_loss(predicted, target) + F.mse_loss(predicted, target))
    return torch.stack(terms).mean()


def compute_log_spectral_distance_db(fake: Signal, real: Signal, n_fft: int = 512) -> Tensor:
    """Return the mean over frames of the RMS difference between the spectra in decibels."""
    difference = _compute_log_power(fake.compute_power(n_fft)) - _compute_log_power(
        real.compute_power(n_fft)
    )
    return 10 * difference.square().mean(-1).sqrt().mean()


@cache
def _load_mel_filterbank(n_fft: int, sample_rate: int, device: torch.device) -> Tensor:
    """Return filters (bins, bands) that each average their bins. Short windows get fewer bands."""
    filters = build_mel_filterbank(n_fft, sample_rate, min(MAX_MEL_BAND_COUNT, n_fft // 8))
    return F.normalize(torch.from_numpy(filters), p=1, dim=0).to(device)


def _compute_log_power(power: Tensor) -> Tensor:
    return (power + POWER_FLOOR).log10()
