"""Separating speakers and noise. Needs no PyTorch."""

from .api import denoise, learn, separate
from .inspection import SeparationDetails, inspect_separation
from .live import LiveSeparator
from .recipe import Recipe
from .stereo import LiveEnhancer
from .tuned import TunedVoices
from .tuning import tune
from .voice import Voice

__all__ = [
    "LiveEnhancer",
    "LiveSeparator",
    "Recipe",
    "SeparationDetails",
    "TunedVoices",
    "Voice",
    "denoise",
    "inspect_separation",
    "learn",
    "separate",
    "tune",
]
