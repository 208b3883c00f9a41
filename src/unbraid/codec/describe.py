"""Metadata of token files and model directories, for `unbraid info`."""

from ..files import PathLike
from . import secfile
from .lookup import get_model_name
from .model import Model
from .tokens import is_npy, read_npy, read_sec


def describe_tokens(path: PathLike) -> dict[str, object]:
    """Validate the .sec or .npy file at `path` and return its metadata, without its model."""
    if is_npy(path):
        codes, fingerprint = read_npy(path)
        metadata = {"kind": "token array", "shape": list(codes.shape), "type": str(codes.dtype)}
        return {**metadata, "model": get_model_name(fingerprint)} if fingerprint else dict(metadata)
    data = read_sec(path)
    header, _ = secfile.parse_file(data, str(path))
    duration_s = header.sample_count / header.sample_rate
    return {
        "kind": "tokens",
        "version": data[len(secfile.MAGIC)],
        "model": get_model_name(header.fingerprint),
        "rate": header.sample_rate,
        "channels": len(header.gains_db),
        "samples": header.sample_count,
        "duration_s": round(duration_s, 3),
        "bitrate": round(8 * len(data) / duration_s, 1),
        "fewest_levels": header.min_level_count,
        "levels": header.max_level_count,
        "gains_db": list(header.gains_db),
        "gain_changes": len(header.gain_changes),
    }


def describe_model(model_directory: PathLike | None = None) -> dict[str, object]:
    """Validate `model_directory`, or else the default model, and return its metadata."""
    model = Model.load(model_directory)
    return {
        "kind": "codec model",
        "version": model.config.version,
        "model": model.fingerprint,
        "backbone": model.config.backbone,
        "rate": model.config.rate,
        "frame_rate": model.frame_rate,
        "assignment": model.config.assignment,
        "levels": model.level_count,
        "vocabulary_sizes": list(model.vocabulary_sizes),
    }
