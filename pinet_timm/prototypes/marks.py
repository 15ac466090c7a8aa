"""The masks and boxes of training photos, as `--guide` uses them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.data.annotations import target_in_frame
from pinet_timm.data.loader import ahead
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.scan import Scanner

_GRID = 56


def marked_places(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(photos, grid, grid), true on a photo's masks or boxes. A photo that has none is false all over."""

    def read(photo: Photo) -> Tensor:
        mask = target_in_frame(photo, scanner.loader.region(photo), _GRID) if photo.annotated else None
        return torch.zeros(_GRID, _GRID, dtype=torch.bool) if mask is None else mask

    return torch.stack(list(ahead(read, photos)))


def marked_cells(marks: Tensor, grid: Sequence[int]) -> Tensor:
    """(batch, cells), true where a cell of a map of the size `grid` touches `marks` (batch, any, any)."""
    resized = F.adaptive_max_pool2d(marks[:, None].float().cpu(), tuple(grid))  # type: ignore[arg-type]
    return (resized.flatten(1) > 0.25).to(marks.device)
