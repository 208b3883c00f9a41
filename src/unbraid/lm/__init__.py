"""SESLM: a language model that generates the codec's tokens from text and a prompt."""

from .model import SpeechModel

__all__ = ["SpeechModel"]
