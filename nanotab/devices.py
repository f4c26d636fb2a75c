"""Where the arithmetic happens."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The device asked for, or else the best there is: CUDA, then Apple's MPS, then the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, is_present in present.items() if is_present]
    if device is None:
        return torch.device(usable[0])
    if str(device).split(":")[0] not in usable:
        raise ValueError(f"There is no device {str(device)!r} here. This machine has: {', '.join(usable)}.")
    return torch.device(device)


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    """bfloat16 on a card that has it in hardware. Older ones, such as Colab's T4, only emulate it."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        yield
        return
    # Not cuDNN's attention, which compiles a plan for each new shape: that is every batch here.
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(kernels):
        yield


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple GPU" if device.type == "mps" else f"CPU, {torch.get_num_threads()} threads"
