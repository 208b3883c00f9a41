"""The mel filterbank."""

import numpy as np


def build_mel_filterbank(
    n_fft: int, sample_rate: int, band_count: int, min_hz: float = 0, max_hz: float | None = None
) -> np.ndarray:
    """Return float32 filters (bins, `band_count`) from `min_hz` to `max_hz` (default: Nyquist).

    Each is a triangle on HTK's mel scale with a peak of 1, reaching 0 at its neighbours' peaks.
    """
    mels = np.log1p(np.fft.rfftfreq(n_fft, 1 / sample_rate) / 700)
    min_mel, max_mel = np.log1p(np.array([min_hz, max_hz or sample_rate / 2]) / 700)
    edges, spacing = np.linspace(min_mel, max_mel, band_count + 2, retstep=True)
    return np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / spacing, 0).astype(np.float32)
