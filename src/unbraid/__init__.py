"""Speech separation, denoising, tokenization and synthesis.

Public names are imported on first access, so a program loads only the dependencies that it uses.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from . import audio, batch, corpus, entropy, metrics, nmf
    from .codec import Codec, Tokens
    from .corpus import active_level, mix
    from .diarization import Turn, diarize_audio
    from .errors import UnbraidError
    from .metrics import score
    from .separation import (
        LiveEnhancer,
        LiveSeparator,
        Recipe,
        TunedVoices,
        Voice,
        denoise,
        inspect_separation,
        learn,
        separate,
        tune,
    )
    from .speaker import Speaker
    from .transcription import Cue, transcribe_audio

__all__ = [
    "Codec",
    "Cue",
    "LiveEnhancer",
    "LiveSeparator",
    "Recipe",
    "Speaker",
    "Tokens",
    "TunedVoices",
    "Turn",
    "UnbraidError",
    "Voice",
    "active_level",
    "audio",
    "batch",
    "corpus",
    "denoise",
    "diarize_audio",
    "entropy",
    "inspect_separation",
    "learn",
    "metrics",
    "mix",
    "nmf",
    "score",
    "separate",
    "transcribe_audio",
    "tune",
]

_SUBPACKAGES = {"audio", "batch", "corpus", "entropy", "metrics", "nmf"}
_MODULES_BY_NAME = {
    "Codec": "codec",
    "Speaker": "speaker",
    "Tokens": "codec",
    "UnbraidError": "errors",
    "active_level": "corpus",
    "Turn": "diarization",
    "diarize_audio": "diarization",
    "mix": "corpus",
    "score": "metrics",
    "Cue": "transcription",
    "transcribe_audio": "transcription",
}  # the other names are in separation


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    module_name = _MODULES_BY_NAME.get(name, "separation")
    return getattr(import_module(f".{module_name}", __name__), name)


def __dir__() -> list[str]:
    return __all__
