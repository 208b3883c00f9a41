"""The training loop. Each step is seeded by its number, so resuming does not change the result."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import progress
from ..devices import has_native_bfloat16
from ..errors import UnbraidError
from ..files import TEMPORARY_NAMES, PathLike, check_outputs
from . import checkpoints
from .checkpoints import CHECKPOINT_FILENAME, TrainerState
from .distributed import DistributedContext
from .loader import build_loader, select_worker_count
from .logger import SCORES_FILENAME, TrainingLogger
from .settings import RunSettings
from .task import Task

_BATCH_STREAM, _TORCH_STREAM = 0, 1


def run_training(
    build_task: Callable[[DistributedContext], Task],
    settings: RunSettings,
    output_directory: PathLike,
    *,
    inputs: Mapping[str, str],
    outputs: Sequence[str],
    device: str = "auto",
    force: bool = False,
    log_callback: Callable[[str], None] = lambda line: None,
) -> list[dict[str, float]]:
    """Train a task in `output_directory`, or resume there. Return each validation's scores.

    Parameters
    ----------
    build_task : callable
        Called after the directory is checked, with the same PyTorch seed in every process.
    inputs : mapping
        Digests that must match to resume, such as {"corpus": compute_digest(...)}.
    outputs : sequence of str
        The names of the exported files. Another run's files are replaced only with `force`.
    force : bool
        Start from step 0, even if the directory holds a checkpoint or a model.
    log_callback : callable
        Receives a line of text at each validation.
    """
    directory, distributed = Path(output_directory), DistributedContext(device)
    checkpoint_path = directory / CHECKPOINT_FILENAME
    state = TrainerState(settings=settings.model_dump(mode="json"), inputs=dict(inputs))
    if checkpoint_path.is_file() and not force:
        state = checkpoints.load_resume_state(checkpoint_path, state)
    check_outputs([directory / name for name in outputs], force=force or state.step > 0)
    check_outputs([checkpoint_path, directory / SCORES_FILENAME], force=True)
    if distributed.broadcast_object(state.step) != state.step:
        raise UnbraidError(
            f"The processes read different checkpoints in {directory}; use a shared directory."
        )

    with torch.random.fork_rng([distributed.device] if distributed.device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        trainer = _Trainer(build_task(distributed), distributed, settings, directory, state)
        if state.step:
            checkpoints.restore_checkpoint(checkpoint_path, trainer.task)
            if distributed.is_main_process:
                log_callback(f"Resuming from step {state.step} of {settings.steps}.")
        trainer.run_steps(log_callback)
    distributed.destroy_process_group()
    return state.scores


class _Trainer:
    def __init__(
        self,
        task: Task,
        distributed: DistributedContext,
        settings: RunSettings,
        output_directory: Path,
        state: TrainerState,
    ) -> None:
        self.task, self.distributed, self.settings = task, distributed, settings
        self.output_directory, self.state = output_directory, state
        self.use_bfloat16 = settings.precision == "bfloat16" or (
            settings.precision == "auto" and has_native_bfloat16(distributed.device)
        )
        self.parameters = {
            name: [p for group in self._get_param_groups(name) for p in group["params"]]
            for name in task.optimizers
        }
        self.gradient_reducers = {
            name: distributed.build_gradient_reducer(parameters)
            for name, parameters in self.parameters.items()
        }
        for group in self._get_param_groups(*task.optimizers):
            group["initial_lr"] = group["lr"]

    def run_steps(self, log_callback: Callable[[str], None]) -> None:
        steps = range(self.state.step, self.settings.steps)
        worker_count = select_worker_count(self.distributed.device)
        # The workers are forked here, before the logger and the progress bar start threads.
        batches = iter(build_loader(self.task, steps, self._create_rng, worker_count))
        with ExitStack() as stack:
            if self.distributed.is_main_process:
                for temporary_path in self.output_directory.glob(TEMPORARY_NAMES):
                    temporary_path.unlink()
                logger = TrainingLogger(self.output_directory, self.state, log_callback)
                stack.enter_context(closing(logger))
                update_progress = stack.enter_context(progress.show_bar("Training", len(steps)))
            self.task.module.train()
            for step in steps:
                start_time = time.perf_counter()
                batch = next(batches)
                data_wait_s = time.perf_counter() - start_time
                scalars = self._run_step(step, self.distributed.move_to_device(batch))
                self.state.step = step + 1
                if self.distributed.is_main_process:
                    logger.log_step(scalars, data_wait_s)
                    self._run_periodic_actions(logger)
                    update_progress(1, f"Step {step + 1} of {self.settings.steps}")
        if self.distributed.is_main_process:
            self._export_model()

    def _create_rng(self, step: int, stream: int = _BATCH_STREAM) -> np.random.Generator:
        step_rng = np.random.default_rng([self.settings.seed, step, self.distributed.rank])
        return step_rng.spawn(2)[stream]

    def _get_param_groups(self, *objectives: str) -> list[dict[str, Any]]:
        optimizers = (each for name in objectives for each in self.task.optimizers[name])
        return [group for optimizer in optimizers for group in optimizer.param_groups]

    def _run_step(self, step: int, batch: Any) -> dict[str, float]:
        """Update the parameters on `batch`, and return the scalars to log."""
        torch.manual_seed(self._create_rng(step, _TORCH_STREAM).integers(2**63))
        with torch.autocast(self.distributed.device.type, torch.bfloat16, self.use_bfloat16):
            objectives, metrics = self.task.compute_losses(batch, step)

        # All gradients are computed before any update, so objectives can share a forward pass.
        monitored = dict(objectives)
        for number, (name, loss) in enumerate(objectives.items(), 1):
            parameters = self.parameters[name]
            self.gradient_reducers[name](loss).backward(
                inputs=parameters, retain_graph=number < len(objectives)
            )
            norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
            if self.settings.clip_norm:
                torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.clip_norm, norm)
            monitored[f"{name}_gradient"] = norm
        sums = self.distributed.sum_tensors([x.detach().float() for x in monitored.values()])
        scalars = {
            name: total.item() / self.distributed.world_size
            for name, total in zip(monitored, sums, strict=True)
        }
        if nonfinite_names := [name for name, x in scalars.items() if not math.isfinite(x)]:
            raise UnbraidError(
                f"Training stopped at step {step + 1}, where '{nonfinite_names[0]}' is not finite; "
                f"any checkpoint in {self.output_directory} is intact. Lower learning_rate, or "
                "set clip_norm."
            )

        factor = self.task.compute_learning_rate_factor(step, self.settings.steps)
        for group in self._get_param_groups(*objectives):
            group["lr"] = group["initial_lr"] * factor
        for optimizer in (each for name in objectives for each in self.task.optimizers[name]):
            optimizer.step()
            optimizer.zero_grad()
        scalars |= {name: torch.as_tensor(metric).item() for name, metric in metrics.items()}
        return scalars | {"learning_rate_factor": factor}

    def _run_periodic_actions(self, logger: TrainingLogger) -> None:
        step, is_last_step = self.state.step, self.state.step == self.settings.steps
        if is_last_step or step % self.settings.log_every == 0:
            logger.write_scalars()
        if is_last_step or step % self.settings.validate_every == 0:
            with self._enter_eval_mode():
                logger.log_validation(self.task.validate_model())
        if is_last_step or step % self.settings.checkpoint_every == 0:
            checkpoint_path = self.output_directory / CHECKPOINT_FILENAME
            checkpoints.save_checkpoint(checkpoint_path, self.task, self.state)
            if not is_last_step:
                self._export_model()

    def _export_model(self) -> None:
        with self._enter_eval_mode():
            self.task.export_model(self.output_directory)

    @contextmanager
    def _enter_eval_mode(self) -> Iterator[None]:
        self.task.module.eval()
        torch.manual_seed(self.settings.seed)
        with torch.no_grad():
            yield
        self.task.module.train()
