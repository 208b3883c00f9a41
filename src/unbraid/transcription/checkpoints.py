"""Finding a Whisper checkpoint, and converting it once to the format that CTranslate2 runs."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

from ..errors import UnbraidError, require_extra
from ..files import PathLike
from ..hub import fetch_snapshot

DEFAULT_WHISPER = "openai/whisper-small"

_CONVERTED_WEIGHTS = "model.bin"
_WEIGHT_PATTERNS = (_CONVERTED_WEIGHTS, "model.safetensors", "model-*.safetensors")
_REMEDY = f"give `whisper` a directory with the model, or a hub name such as {DEFAULT_WHISPER}"


def resolve_checkpoint(whisper: PathLike | None) -> Path:
    """Return a CTranslate2 model directory for `whisper`, a directory or a hub name.

    A checkpoint in the format of transformers is converted into the Hugging Face cache.
    """
    from huggingface_hub import cached_assets_path

    with require_extra("transcribe"):
        import faster_whisper  # noqa: F401 (fail before the download)

    name = os.fspath(whisper or DEFAULT_WHISPER)
    directory = Path(name)
    if not directory.is_dir():
        if name.count("/") != 1 or name.startswith(("/", ".")):
            raise UnbraidError(f"`whisper` is {name!r}, which is not a directory; {_REMEDY}.")
        patterns, required = ["*.json", "*.txt", *_WEIGHT_PATTERNS], ["model*", "tokenizer*"]
        directory = fetch_snapshot(name, patterns, required=required, remedy=_REMEDY)
    if (directory / _CONVERTED_WEIGHTS).is_file():
        return directory
    if not any(any(directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS):
        raise UnbraidError(f"{name} holds no model.safetensors or model.bin; {_REMEDY}.")
    converted = cached_assets_path("unbraid", "whisper", "int8") / identify_checkpoint(directory)
    if not converted.is_dir():
        print(f"Converting {name} to 8-bit weights, once.", file=sys.stderr)
        _convert_checkpoint(directory, converted, name)
    return converted


def identify_checkpoint(directory: Path) -> str:
    """Return a hash of the paths, sizes and modification times of the weights in `directory`."""
    files = sorted(path.resolve() for name in _WEIGHT_PATTERNS for path in directory.glob(name))
    states = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def _convert_checkpoint(source: Path, target: Path, name: str) -> None:
    with require_extra("transcribe"):
        import torch  # noqa: F401 (the converter does not report its absence)
        import transformers
        from ctranslate2.converters import TransformersConverter

    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        staged = Path(temporary, "model")
        try:
            converter = TransformersConverter(str(source), copy_files=["preprocessor_config.json"])
            converter.convert(str(staged), quantization="int8")
            # Many fine-tuned checkpoints lack the tokenizer.json that faster-whisper reads.
            transformers.AutoTokenizer.from_pretrained(source).save_pretrained(staged)
        except Exception as error:  # transformers and safetensors share no narrower base class
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise UnbraidError(
                f"{name} could not be converted as a Whisper model ({reason}); {_REMEDY}."
            ) from error
        try:
            staged.rename(target)
        except OSError:
            if not target.is_dir():  # otherwise another process has converted it meanwhile
                raise
