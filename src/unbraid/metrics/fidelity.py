"""Measures of decoded speech against its original, for codecs, which do not preserve the waveform.

Each takes mono `estimate` and `reference` of equal length and their `sample_rate`, analyzes them
at 16 kHz, and returns NaN where it is undefined.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..audio import resample
from ..errors import require_extra

SAMPLE_RATE = 16_000
_MIN_VISQOL_S = 1.0


def compute_visqol(estimate: np.ndarray, reference: np.ndarray, sample_rate: int) -> float:
    """Return the MOS-LQO of ViSQOL (Chinen et al., 2020): speech mode, polynomial mapping."""
    if len(reference) < _MIN_VISQOL_S * sample_rate or not (estimate.any() and reference.any()):
        return np.nan
    signals = (signal.astype(float) for signal in _resample_pair(reference, estimate, sample_rate))
    api = _load_visqol()
    try:
        return float(api.measure_from_arrays(*signals, sample_rate=SAMPLE_RATE).moslqo)
    except ValueError:  # ViSQOL found no patch of speech that it could align
        return np.nan


def compute_f0_error(estimate: np.ndarray, reference: np.ndarray, sample_rate: int) -> float:
    """Return the mean distance in cents between the two F0 tracks, where both are voiced."""
    actual, expected = map(estimate_f0, _resample_pair(estimate, reference, sample_rate))
    errors = np.abs(1200 * np.log2(actual / expected))
    return np.nan if np.isnan(errors).all() else float(np.nanmean(errors))


def estimate_f0(samples: np.ndarray) -> np.ndarray:
    """Return pYIN's F0 in Hz for each 20 ms of 16 kHz `samples`, with NaN where unvoiced."""
    with require_extra("eval"):
        from librosa import pyin

    return pyin(samples, fmin=60, fmax=400, sr=SAMPLE_RATE, frame_length=1024, hop_length=320)[0]


def compute_mel_rmse(estimate: np.ndarray, reference: np.ndarray, sample_rate: int) -> float:
    """Return the RMS difference in dB between the 64-band mel spectrograms."""
    with require_extra("eval"):
        from librosa.feature import melspectrogram

    signals = np.stack(_resample_pair(estimate, reference, sample_rate))
    powers = melspectrogram(y=signals, sr=SAMPLE_RATE, n_fft=512, hop_length=160, n_mels=64)
    actual_db, expected_db = 10 * np.log10(powers + 1e-7)
    return float(np.sqrt(np.mean((actual_db - expected_db) ** 2)))


def compute_wer(
    estimate: np.ndarray,
    reference: np.ndarray,
    sample_rate: int,
    *,
    transcribe: Callable[[np.ndarray], str],
) -> float:
    """Return the word error rate in percent between the transcripts that `transcribe` returns.

    Letter case and punctuation are ignored.
    """
    with require_extra("eval"):
        import jiwer

    actual, expected = (
        jiwer.RemovePunctuation()(transcribe(signal).lower())
        for signal in _resample_pair(estimate, reference, sample_rate)
    )
    return 100 * jiwer.wer(expected, actual) if expected.split() else np.nan


def compute_speaker_similarity(
    estimate: np.ndarray,
    reference: np.ndarray,
    sample_rate: int,
    *,
    embed: Callable[[np.ndarray], np.ndarray],
) -> float:
    """Return the cosine between the unit-length speaker embeddings that `embed` returns."""
    if not (estimate.any() and reference.any()):
        return np.nan
    actual, expected = map(embed, _resample_pair(estimate, reference, sample_rate))
    return float(actual @ expected)


def _resample_pair(first: np.ndarray, second: np.ndarray, sample_rate: int) -> list[np.ndarray]:
    return [resample(signal, sample_rate, SAMPLE_RATE) for signal in (first, second)]


@cache
def _load_visqol() -> Any:
    with require_extra("eval"):
        from visqol import VisqolApi

    api = VisqolApi()
    api.create(mode="speech", use_lattice_model=False)
    return api
