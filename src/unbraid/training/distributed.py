"""Data-parallel training in the processes that `torchrun` or `accelerate launch` starts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..devices import select_device
from ..errors import require_extra


class _LossIdentity(nn.Module):
    """Owns one objective's parameters, and returns its loss unchanged."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.objective_parameters = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


class DistributedContext:
    """This process's rank and device. Every process must call each collective method."""

    def __init__(self, device: str = "auto") -> None:
        with require_extra("train"):
            import accelerate

        self.device = select_device(device)
        self._accelerate = accelerate
        self._state = accelerate.PartialState(cpu=self.device.type == "cpu")
        self.rank: int = self._state.process_index
        self.world_size: int = self._state.num_processes
        self.is_main_process = self.rank == 0
        if self.world_size > 1 and self.device.type == "cuda":
            self.device = self._state.device

    def move_to_device(self, batch: Any) -> Any:
        return self._accelerate.utils.send_to_device(batch, self.device)

    def sum_tensors(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return each of `tensors` summed over all processes, using one all-reduce."""
        if self.world_size == 1 or not tensors:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        sums = self._accelerate.utils.reduce(flat, "sum").split([t.numel() for t in tensors])
        return [total.view_as(tensor) for total, tensor in zip(sums, tensors, strict=True)]

    def broadcast_object[Value](self, value: Value) -> Value:
        """Return the main process's `value`, whose tensors must be on the CPU."""
        return self._accelerate.utils.broadcast_object_list([value])[0]

    def build_gradient_reducer(self, parameters: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
        """Return an identity on losses whose backward pass averages the `parameters`' gradients.

        DistributedDataParallel allows one backward pass for each forward pass, and adversarial
        training takes two. So each objective has its own wrapper, applied to its loss. The
        gradient of a parameter that no process used stays None, and optimizers skip it.
        """
        identity = _LossIdentity(parameters)
        if self.world_size == 1:
            return identity
        options = self._accelerate.DistributedDataParallelKwargs(find_unused_parameters=True)
        accelerator = self._accelerate.Accelerator(
            cpu=self.device.type == "cpu", mixed_precision="no", kwargs_handlers=[options]
        )
        return accelerator.prepare_model(identity, device_placement=False)

    def wait_for_all_processes(self) -> None:
        self._state.wait_for_everyone()

    def destroy_process_group(self) -> None:
        if self.world_size > 1:
            self.wait_for_all_processes()
            self._state.destroy_process_group()
