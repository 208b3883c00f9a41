"""Real-time separation of known voices."""

from collections.abc import Sequence

import numpy as np

from ..audio import LiveFilter, Stft, compute_latency_hop, find_fast_fft_length
from ..audio.recording import validate_sample_rate
from ..errors import UnbraidError
from .estimators import MAX_VOICES
from .features import FRAME_S, Features
from .live_dictionary import CONTEXT_LAGS_S, LIVE_RECIPE, stack_context
from .voice import Voice, check_are_voices

_STEPS_PER_S = 1500
_ACTIVATION_FLOOR = 0.15  # fraction of the mean activation added per frame, so none stays at 0
_MASK_EXPONENT = 1.5


class LiveSeparator(LiveFilter):
    """Separate two or more known voices in a stream; `push` returns (voices, [channels,] samples).

    To remove a noise, learn a voice from a recording of it.

    Parameters
    ----------
    latency_ms : float
        The maximum algorithmic latency, from 2 to 32.
    """

    def __init__(
        self, rate: int, voices: Sequence[Voice], *, channels: int = 1, latency_ms: float = 8.0
    ) -> None:
        rate = validate_sample_rate(rate)
        if not 2 <= len(voices) <= MAX_VOICES:
            raise UnbraidError(
                f"Live separation requires 2 to {MAX_VOICES} voices, got {len(voices)}; "
                "a recording of the background can be one of them."
            )
        check_are_voices(voices)
        stft = Stft.low_latency(
            find_fast_fft_length(FRAME_S * rate), compute_latency_hop(rate, latency_ms)
        )
        shape = (len(voices),) if channels == 1 else (len(voices), channels)
        super().__init__(stft, channels, shape)

        self._features = Features(LIVE_RECIPE)
        hop_s = stft.hop / rate
        self._lags = [round(lag / hop_s) for lag in CONTEXT_LAGS_S]
        self._step_count = max(2, round(_STEPS_PER_S * hop_s))
        self._context_buffer = self._features.compute_band_magnitudes(
            np.zeros((self._lags[-1], stft.bin_count), np.complex64)
        )[1]
        bandwidth_hz = min(rate / 2, *(voice.bandwidth_hz for voice in voices))
        self._rows = self._features.select_rows(bandwidth_hz)
        self._band_count = int(self._rows[: self._features.band_count].sum())

        dictionaries = [voice.live_dictionary[self._rows] for voice in voices]
        self._atom_offsets = np.cumsum([0, *(atoms.shape[1] for atoms in dictionaries)])
        self._atoms = np.hstack(dictionaries) + np.float32(1e-9)
        self._weighted_atoms = (
            self._atoms / (self._atoms.sum(axis=0) + LIVE_RECIPE.sparsity)
        ).T.copy()
        self._activations = np.zeros(self._atoms.shape[1], np.float32)

    def _filter(self, spectra: np.ndarray) -> np.ndarray:
        centre, context = self._features.compute_band_magnitudes(spectra)
        context = np.vstack([self._context_buffer, context])
        self._context_buffer = context[len(centre) :]
        vectors = stack_context(centre, context, self._lags)[:, self._rows]
        vectors = vectors / (vectors.sum(axis=1, keepdims=True) + 1e-30) + 1e-9

        # Frames overlap heavily, so a few multiplicative updates from a warm start suffice.
        activations = np.empty((len(vectors), len(self._activations)), np.float32)
        h = self._activations
        for vector, row in zip(vectors, activations, strict=True):
            h += _ACTIVATION_FLOOR * h.mean() + 1e-12
            for _ in range(self._step_count):
                h *= self._weighted_atoms @ (vector / (self._atoms @ h))
            row[:] = h

        atom_slices = map(slice, self._atom_offsets[:-1], self._atom_offsets[1:])
        estimates = np.stack(
            [
                activations[:, atom_slice] @ self._atoms[: self._band_count, atom_slice].T
                for atom_slice in atom_slices
            ]
        )
        estimates **= _MASK_EXPONENT
        masks = self._features.expand_bands_to_bins(
            estimates / estimates.sum(axis=0), spectra.shape[-1]
        )
        return spectra * masks[:, None]
