"""Training SESLM on transcribed speech."""

from .settings import SpeechTrainingConfig, preset
from .task import train_lm

__all__ = ["SpeechTrainingConfig", "preset", "train_lm"]
