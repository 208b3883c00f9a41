"""Blind separation and live enhancement of two-microphone recordings, by GCC-NMF."""

from .images import separate_stereo
from .live import LiveEnhancer
from .localization import Scene, locate

__all__ = ["LiveEnhancer", "Scene", "locate", "separate_stereo"]
