"""The optimizers and the learning rate schedule that all tasks share."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Muon, Optimizer
from torch.overrides import TorchFunctionMode

from ..devices import has_native_bfloat16


class _Float32Casts(TorchFunctionMode):
    """Replaces the keyword argument `dtype=torch.bfloat16` by float32, in the calling thread."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if kwargs and kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return func(*args, **(kwargs or {}))


class Float32Muon(Muon):
    """Muon with its Newton-Schulz iteration in float32. PyTorch hard-codes bfloat16 there."""

    def step(self, closure: Any = None) -> Any:
        with _Float32Casts():
            return super().step(closure)


def build_optimizers(
    parameters: Iterable[Tensor],
    muon_parameters: Sequence[Tensor],
    *,
    learning_rate: float,
    betas: tuple[float, float],
    adam_weight_decay: float = 0.0,
    **muon_options: Any,
) -> list[Optimizer]:
    """Return Muon for the matrices `muon_parameters`, and AdamW for the other `parameters`.

    An optimizer that would have no parameters is omitted. `muon_options` are passed to
    `torch.optim.Muon`, whose updates are scaled so that both optimizers use `learning_rate`.
    """
    optimizers: list[Optimizer] = []
    if muon_parameters:
        # Emulated bfloat16 products are tens of times slower than float32 products.
        muon_class = Muon if has_native_bfloat16(muon_parameters[0].device) else Float32Muon
        optimizers.append(
            muon_class(
                muon_parameters, learning_rate, adjust_lr_fn="match_rms_adamw", **muon_options
            )
        )
    muon_ids = set(map(id, muon_parameters))
    if adam_parameters := [p for p in parameters if id(p) not in muon_ids]:
        optimizers.append(
            AdamW(adam_parameters, learning_rate, betas, weight_decay=adam_weight_decay, fused=True)
        )
    return optimizers


def compute_trapezoid_schedule(
    step: int, step_count: int, warmup_steps: float, decay_fraction: float
) -> float:
    """Return the learning rate factor at `step`, which counts from 0 to `step_count` - 1.

    The factor rises linearly over `warmup_steps`, stays at 1, and falls linearly over the last
    `decay_fraction` of the steps. It is never 0.
    """
    warmup_factor = (step + 1) / (warmup_steps + 1)
    decay_factor = (step_count - step) / (decay_fraction * step_count + 1)
    return min(1.0, warmup_factor, decay_factor)
