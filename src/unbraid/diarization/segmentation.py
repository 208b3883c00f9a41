"""Local speaker activity from pyannote's segmentation-3.0 (Plaquet and Bredin, 2023)."""

import os
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..errors import UnbraidError
from ..files import PathLike
from ..hub import HubFile

MODEL_FILE = HubFile(
    "onnx-community/pyannote-segmentation-3.0",
    "onnx/model.onnx",
    "733a93b6473d019a773298e08cefa686894b1854",
    size_mb=6,
)
MODEL_VARIABLE = "UNBRAID_SEGMENTATION"
LOCAL_SPEAKER_COUNT = 3

_FRAME_SAMPLE_COUNT, _FIRST_FRAME_CENTER = 270, 495  # of the model's output, in samples
_MIN_SAMPLE_COUNT = 16_000
_RETRY_INTERVAL_S = 60
# The classes are silence, three single speakers and their three pairs. The last column is overlap.
_CLASS_MEMBERSHIPS = np.array(
    [[0, 1, 0, 0, 1, 1, 0], [0, 0, 1, 0, 1, 0, 1], [0, 0, 0, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1]],
    np.float32,
).T

_last_failure = SimpleNamespace(retry_time=0.0, message="")


class SegmentationUnavailableError(UnbraidError):
    """The default model could not be downloaded, or onnxruntime is not installed."""


class Segmenter:
    """Runs the model in `path`, a directory or an ONNX file, on the calling thread.

    Without a `path`, it is the environment's `MODEL_VARIABLE`, or else the hub's copy.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime  # noqa: F401
        except ModuleNotFoundError as error:
            raise SegmentationUnavailableError(
                "Finding who speaks when requires onnxruntime, which has no build for Python 3.15 "
                "yet; install unbraid on Python 3.14."
            ) from error
        path = path or os.environ.get(MODEL_VARIABLE)
        self._session = _open_session(_find_model(Path(path)) if path else _fetch_model())

    def segment_windows(self, windows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return (windows, 4, positions) probabilities of each local speaker, then of an overlap.

        `windows` are (windows, samples) at 16 kHz, at most 10 s long. `positions` are sample
        indices; past the windows' end the probabilities are 0.
        """
        is_inside = positions < windows.shape[1]
        windows = windows - windows.mean(axis=1, keepdims=True)
        # The model's own normalization adds 1e-5 to the variance, so it ignores quiet audio.
        windows /= windows.std(axis=1, keepdims=True) + 1e-20
        windows = np.pad(windows, [(0, 0), (0, max(_MIN_SAMPLE_COUNT - windows.shape[1], 0))])
        [log_probabilities] = self._session.run(
            None, {"input_values": windows[:, None].astype(np.float32)}
        )
        probabilities = np.exp(log_probabilities) @ _CLASS_MEMBERSHIPS
        frames = ((positions - _FIRST_FRAME_CENTER) / _FRAME_SAMPLE_COUNT).round().astype(int)
        probabilities = probabilities.take(frames, axis=1, mode="clip").mT
        return probabilities * is_inside * windows.any(axis=1)[:, None, None]


def _fetch_model() -> Path:
    """Return the hub's model. A failure is remembered, so that a corpus does not retry per file."""
    if path := MODEL_FILE.find_cached_path():
        return path
    if time.monotonic() >= _last_failure.retry_time:
        remedy = f"set {MODEL_VARIABLE} to a directory that holds its {MODEL_FILE.filename}"
        try:
            return MODEL_FILE.fetch_path(remedy=remedy)
        except UnbraidError as error:
            _last_failure.message = str(error)
            _last_failure.retry_time = time.monotonic() + _RETRY_INTERVAL_S
    raise SegmentationUnavailableError(_last_failure.message)


def _find_model(path: Path) -> Path:
    for candidate in path, path / MODEL_FILE.filename, path / "model.onnx":
        if candidate.is_file():
            return candidate
    raise UnbraidError(
        f"The segmentation model {path} holds no model.onnx; "
        f"give a copy of {MODEL_FILE.repository}."
    )


@cache
def _open_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # `parallel.imap` runs chunks of windows concurrently
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        probe = np.zeros((1, 1, _MIN_SAMPLE_COUNT), np.float32)
        session.run(None, {"input_values": probe})[0] @ _CLASS_MEMBERSHIPS
    except Exception as error:  # onnxruntime's exceptions share no narrower base class
        raise UnbraidError(
            f"{path} is damaged or not the segmentation model; "
            f"replace it with {MODEL_FILE.filename} of {MODEL_FILE.repository}."
        ) from error
    return session
