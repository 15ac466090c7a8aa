"""Moving tensors to a device, with only the shortcuts that are safe there.

On Apple's MPS, PyTorch computes wrong gradients for channels-last BatchNorm and average pooling, and a
non-blocking copy from a temporary tensor can be corrupt. So both are used only where they are known to work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def memory_format(device: torch.device) -> torch.memory_format:
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def laid_out(x: Tensor) -> Tensor:
    """A batch of images or maps, (batch, channels, h, w), in the memory format that suits its device."""
    return x.contiguous(memory_format=memory_format(x.device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the CPU to `device`, without waiting for it where that is safe."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """By default, CUDA rounds the inputs of a float32 convolution to 10 bits. Within this block it does not."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
