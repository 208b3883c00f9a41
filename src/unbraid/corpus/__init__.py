"""Collections of recordings, and mixtures made from them."""

from .level import ActiveLevel, active_level
from .mixing import mix
from .reader import read_corpus
from .utterance import Utterance

__all__ = ["ActiveLevel", "Utterance", "active_level", "mix", "read_corpus"]
