"""From a similarity map to a place: its peak, and the box around it that is both scored and shown."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

# Places are measured on a square frame that covers the whole input, whatever its size and shape.
FRAME = 224
REACH = 36


@cache
def _bicubic(cells: int, size: int, device: torch.device) -> Tensor:
    """(size, cells): torch's bicubic upsampling along one axis, as a matrix."""
    with torch.inference_mode(False):
        return F.interpolate(torch.eye(cells, device=device)[None, None], (size, cells), mode="bicubic")[0, 0]


def upsample(maps: Tensor, size: int = FRAME) -> Tensor:
    """(..., h, w) to (..., size, size). Two small products are several times faster than `interpolate`."""
    height, width = maps.shape[-2:]
    return _bicubic(height, size, maps.device) @ maps.float() @ _bicubic(width, size, maps.device).T


def peaks(maps: Tensor) -> Tensor:
    """(..., h, w) to (..., 2): x and y of each upsampled map's first maximum, in whole pixels of the frame."""
    found = []
    for chunk in maps.flatten(0, -3).split(16):  # small enough to stay in the processor's cache
        large = upsample(chunk)
        y = large.amax(2).argmax(1)
        found.append(torch.stack([large[torch.arange(len(y)), y].argmax(1), y], 1))
    return torch.cat(found).view(*maps.shape[:-2], 2)


def boxes(points: Tensor) -> Tensor:
    """(..., 2) peaks to (..., 4) boxes x0, y0, x1, y1 within the frame."""
    return torch.cat([points - REACH, points + REACH], -1).clamp(0, FRAME)


def cell_centres(height: int, width: int) -> Tensor:
    """(height * width, 2): x and y of each cell's centre, as shares of the image."""
    y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
    return torch.stack([x, y], -1).flatten(0, 1)
