"""The part of a similarity map that a rater is shown, and how well it lies on what raters approve of."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.geometry import upsample

GRID = 28  # cells a side of the grid on which highlights and approval are compared
_APPROVED = 0.75  # higher approval earns no more, or every peak would drift to the surest place


def highlight(maps: Tensor) -> Tensor:
    """(..., GRID, GRID), summing to 1: the region that activation precision counts, with a soft edge for gradients."""
    large = upsample(maps, GRID).flatten(-2)
    top = large.detach().topk(GRID**2 // 20).values
    low = large.detach().amin(-1, keepdim=True).clamp(max=0)
    edge = 0.1 * (top[..., :1] - top[..., -1:]) + 1e-8
    mass = torch.sigmoid((large - top[..., -1:]) / edge) * (large - low + 1e-8)
    return F.normalize(mass, p=1, dim=-1).unflatten(-1, (GRID, GRID))


def capped(approval: Tensor) -> Tensor:
    """`approval` as retraining seeks it: 1 wherever it is clear."""
    return (approval / _APPROVED).clamp(max=1)


def reward(approval: Tensor, maps: Tensor) -> Tensor:
    """(batch, n): the mean of `approval` (batch, GRID, GRID) over the highlight of each of `maps` (batch, n, h, w)."""
    return (highlight(maps) * approval[:, None]).sum((2, 3))
