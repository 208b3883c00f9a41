"""Finding who speaks when. It needs no PyTorch, and downloads a segmentation model once."""

from .labels import read_labels, write_rttm
from .pipeline import Diarization, NoSpeechError, diarize_audio, diarize_recording
from .turns import Turn

__all__ = [
    "Diarization",
    "NoSpeechError",
    "Turn",
    "diarize_audio",
    "diarize_recording",
    "read_labels",
    "write_rttm",
]
