"""Scores of estimates against references."""

from .distortion import si_sdr
from .perceptual import pesq, stoi
from .scoring import Score, format_title, score, score_recordings

__all__ = ["Score", "format_title", "pesq", "score", "score_recordings", "si_sdr", "stoi"]
