"""Encoding and augmentation of a corpus into latent frames for codebook training."""

import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from ... import progress
from ...audio import iter_chunks, resample
from ...corpus.utterance import Entry, iter_valid_utterances
from ...errors import UnbraidError
from ..loudness import db_to_amplitude, estimate_normalization
from ..mimi import Mimi

CLIP_S = 30


def encode_corpus(
    corpus: Iterable[Entry], mimi: Mimi, *, hours: float, augment: bool, seed: int
) -> list[Tensor]:
    """Encode up to `hours` of a corpus, in random order, to float16 clips (frames, width)."""
    rng = np.random.default_rng(seed)
    remaining_s = 3600 * hours
    latents: list[Tensor] = []
    entries = list(corpus)
    shuffled = [entries[index] for index in rng.permutation(len(entries))]
    for clip, sample_rate in _iter_clips(shuffled):
        remaining_s -= len(clip) / sample_rate
        clip = estimate_normalization([clip[None]], sample_rate, constant=True).apply(clip[None])[0]
        clip = (
            augment_clip(clip, sample_rate, mimi.rate, rng)
            if augment
            else resample(clip, sample_rate, mimi.rate)
        )
        if sample_count := len(clip) // mimi.hop * mimi.hop:
            audio = torch.from_numpy(clip[:sample_count]).to(mimi.device)
            latents.extend(mimi.encode_phases(audio).half().cpu())
        if remaining_s <= 0:
            break
    return latents


def augment_clip(
    clip: np.ndarray, sample_rate: int, new_sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Resample `clip`, with random speed, gain, added noise and bandwidth extension."""
    speed = rng.choice([0.9, 1.0, 1.0, 1.1])
    clip = resample(clip, round(sample_rate * speed), new_sample_rate)
    n_fft = scipy.fft.next_fast_len(len(clip) + 1, real=True)
    spectrum = scipy.fft.rfft(clip, n_fft)
    if sample_rate <= 16_000 and rng.random() < 0.15:
        # Most corpora stop at 8 kHz and most microphones do not: copy 4 to 8 kHz an octave up.
        band_size = len(spectrum) // 3
        spectrum[len(spectrum) - band_size :] += spectrum[
            band_size : 2 * band_size
        ] * 10 ** rng.uniform(-0.8, 0)
    if rng.random() < 0.1:
        slope = np.linspace(0.01, 1, len(spectrum)) ** -rng.uniform(0, 1.2)
        noise = scipy.fft.rfft(rng.standard_normal(n_fft)) * slope
        snr_db = rng.uniform(5, 30)
        spectrum += noise * np.linalg.norm(spectrum) / np.linalg.norm(noise) / 10 ** (snr_db / 20)
    return scipy.fft.irfft(spectrum, n_fft)[: len(clip)] * db_to_amplitude([rng.normal(-1, 3)])[0]


def _iter_clips(entries: Sequence[Entry]) -> Iterator[tuple[np.ndarray, int]]:
    for entry in iter_valid_utterances(
        progress.track(entries, "Encoding the corpus", len(entries))
    ):
        try:
            recording = entry.open()
            for clip in iter_chunks(recording.blocks(), CLIP_S * recording.rate):
                yield from ((channel, recording.rate) for channel in clip if channel.any())
        except (UnbraidError, OSError) as error:
            warnings.warn(f"Skipped: {error}", stacklevel=1)
