"""The features and the dictionary of live separation, whose window and context are causal."""

from dataclasses import replace

import numpy as np

from ..audio import Stft
from .dictionaries import find_active_frames, fit_dictionary
from .features import FRAME_S, Features
from .recipe import SAMPLE_RATE, Recipe

LIVE_RECIPE = Recipe(atoms=96)
CONTEXT_LAGS_S = (0.024, 0.048)  # of the two context frames, which here both lie in the past

_WINDOW_HOP_S = 0.004  # selects the analysis window; one dictionary serves every latency


def learn_live_dictionary(speech: np.ndarray) -> np.ndarray:
    """Return (features, atoms) learned from mono `speech` with the low-latency window."""
    window = Stft.low_latency(round(FRAME_S * SAMPLE_RATE), round(_WINDOW_HOP_S * SAMPLE_RATE))
    spectra = replace(window, hop=round(CONTEXT_LAGS_S[0] * SAMPLE_RATE)).transform_frames(speech)
    centre, context = Features(LIVE_RECIPE).compute_band_magnitudes(spectra)
    vectors = stack_context(centre[2:], context, [1, 2])
    return fit_dictionary(vectors[find_active_frames(spectra[2:])], LIVE_RECIPE)


def stack_context(centre: np.ndarray, context: np.ndarray, lags: list[int]) -> np.ndarray:
    """Return feature vectors; `context` starts `lags[-1]` frames before `centre`."""
    return np.hstack([centre, *(context[lags[-1] - lag : -lag] for lag in lags)])
