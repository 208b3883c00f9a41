"""A run's logs: TensorBoard scalars and audio, the scores file, and a line for each validation."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from ..errors import require_extra
from ..files import atomic_write
from .checkpoints import TrainerState
from .task import Validation

LOG_DIRECTORY_NAME, SCORES_FILENAME = "logs", "scores.json"


class TrainingLogger:
    """Writes the main process's logs, and updates the elapsed time and the scores of `state`."""

    def __init__(
        self, output_directory: Path, state: TrainerState, log_callback: Callable[[str], None]
    ) -> None:
        with require_extra("train"):
            from torch.utils.tensorboard import SummaryWriter

        self._scores_path = output_directory / SCORES_FILENAME
        self._state, self._log_callback = state, log_callback
        # purge_step hides the events that a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(
            output_directory / LOG_DIRECTORY_NAME, purge_step=state.step + 1, flush_secs=30
        )
        self._pending_scalars: dict[str, list[float]] = defaultdict(list)
        self._last_step_time = time.perf_counter()
        self._last_validation = state.step, state.elapsed_s

    def log_step(self, scalars: Mapping[str, float], data_wait_s: float) -> None:
        previous_time, self._last_step_time = self._last_step_time, time.perf_counter()
        step_duration_s = self._last_step_time - previous_time
        self._state.elapsed_s += step_duration_s
        for name, value in scalars.items():
            self._pending_scalars[f"train/{name}"].append(value)
        self._pending_scalars["seconds/step"].append(step_duration_s)
        self._pending_scalars["seconds/waiting_for_data"].append(data_wait_s)

    def write_scalars(self) -> None:
        """Write each scalar's mean over the steps since the previous call."""
        for name, values in self._pending_scalars.items():
            self._writer.add_scalar(name, fmean(values), self._state.step)
        self._pending_scalars.clear()

    def log_validation(self, validation: Validation) -> None:
        step, elapsed_s = self._state.step, self._state.elapsed_s
        for name, score in validation.scores.items():
            self._writer.add_scalar(f"validation/{name}", score, step)
        for name, (audio, sample_rate) in validation.audio.items():
            self._writer.add_audio(name, audio / max(1, abs(audio).max()), step, sample_rate)
        self._writer.flush()
        self._state.scores.append({"step": step, "seconds": elapsed_s, **validation.scores})
        with atomic_write(self._scores_path, force=True) as file:
            file.write_text(json.dumps(self._state.scores, indent=1) + "\n", encoding="utf-8")

        step_count = self._state.settings["steps"]
        scores = ", ".join(f"{name} {score:.4g}" for name, score in validation.scores.items())
        previous_step, previous_elapsed_s = self._last_validation
        self._last_validation = step, elapsed_s
        step_duration_s = (elapsed_s - previous_elapsed_s) / (step - previous_step)
        remaining_time = timedelta(seconds=round(step_duration_s * (step_count - step)))
        estimate = f"; {remaining_time} left" if step < step_count else ""
        self._log_callback(f"Step {step} of {step_count}: {scores}{estimate}")

    def close(self) -> None:
        self._writer.close()
