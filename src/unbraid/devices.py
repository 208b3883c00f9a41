"""Selection of PyTorch devices, and detection of their capabilities."""

import torch

from .errors import UnbraidError


def select_device(name: str | torch.device) -> torch.device:
    """Return the device `name` if it exists. "auto" selects CUDA if available, else the CPU."""
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    valid_names = ["auto", "cpu", "cuda", *gpu_names] if gpu_names else ["auto", "cpu"]
    if str(name) not in valid_names:
        raise UnbraidError(f"There is no device {name} here; use one of: {', '.join(valid_names)}.")
    if name == "auto":
        return torch.device("cuda" if gpu_names else "cpu")
    return torch.device(name)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 without emulation.

    On a CPU, the environment variable ONEDNN_MAX_CPU_ISA can rule out the instructions.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
