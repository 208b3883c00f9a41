"""Transcripts of who said what, by Whisper on each speaker's separated track."""

from .cues import TRANSCRIPT_NAMES, Cue, write_transcript
from .pipeline import transcribe_audio, transcribe_stems
from .recognizer import Recognizer

__all__ = [
    "TRANSCRIPT_NAMES",
    "Cue",
    "Recognizer",
    "transcribe_audio",
    "transcribe_stems",
    "write_transcript",
]
