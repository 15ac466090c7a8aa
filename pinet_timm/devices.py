"""Moving tensors to a device, with only the shortcuts that are safe there.

On Apple's MPS, PyTorch computes wrong gradients for channels-last BatchNorm and average pooling, and a
non-blocking copy from a temporary tensor can be corrupt. So both are used only where they are known to work.
"""

import torch
from torch import Tensor


def memory_format(device: torch.device) -> torch.memory_format:
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def laid_out(x: Tensor) -> Tensor:
    """A batch of images or maps, (batch, channels, h, w), in the memory format that suits its device."""
    return x.contiguous(memory_format=memory_format(x.device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the CPU to `device`, without waiting for it where that is safe."""
    return tensor.to(device, non_blocking=device.type == "cuda")
