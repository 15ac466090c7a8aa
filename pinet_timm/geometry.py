"""How a photo, a model's input, the cells of its maps and the boxes that are shown relate to each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Geometry:
    """A region of a photo is squashed to the input. Places are whole pixels, x and y, of a square frame over both.

    Attributes:
        input_size: the input's height and width.
        frame: the frame's side.
        reach: how far a box extends from its peak, each way.
        stays_within: a peak that moves less than this has stayed put.
    """

    input_size: tuple[int, ...]
    frame: int = 224
    reach: int = 36
    stays_within: int = 16

    def to_input(self, image: Image.Image) -> Image.Image:
        return image.resize(self.input_size[::-1], Image.Resampling.BICUBIC)  # type: ignore[arg-type]

    def from_input(self, image: Image.Image, aspect: float) -> Image.Image:
        """An input, given back the shape of its region, whose width over height is `aspect`."""
        side = max(image.size)
        size = (side, side / aspect) if aspect > 1 else (side * aspect, side)
        return image.resize((max(1, round(size[0])), max(1, round(size[1]))), Image.Resampling.BICUBIC)

    def cell_places(self, height: int, width: int) -> Tensor:
        """(height * width, 2): the place of each cell's centre, for a map of that size."""
        return cell_centres(height, width) * self.frame

    def peaks(self, maps: Tensor) -> Tensor:
        """(..., 2): the place of the first maximum of each of `maps` (..., h, w), once upsampled to the frame."""
        found = []
        for chunk in maps.flatten(0, -3).split(16):  # small enough to stay in the processor's cache
            large = upsample(chunk, self.frame)
            y = large.amax(2).argmax(1)
            found.append(torch.stack([large[torch.arange(len(y), device=y.device), y].argmax(1), y], 1))
        return torch.cat(found).view(*maps.shape[:-2], 2)

    def boxes(self, peaks: Tensor) -> Tensor:
        """(..., 4): x0, y0, x1, y1 of the box at each of `peaks` (..., 2), within the frame."""
        return torch.cat([peaks - self.reach, peaks + self.reach], -1).clamp(0, self.frame)

    def box_masks(self, boxes: Tensor) -> Tensor:
        """(n, 1, input height, input width), true within each of `boxes` (n, 4)."""
        across, down = (
            torch.arange(side, device=boxes.device) * self.frame // side for side in reversed(self.input_size)
        )
        x0, y0, x1, y1 = boxes[:, :, None, None, None].unbind(1)
        return ((across >= x0) & (across < x1)) & ((down[:, None] >= y0) & (down[:, None] < y1))

    def stays_put(self, peaks: Tensor, others: Tensor) -> Tensor:
        return (peaks - others).float().norm(dim=-1) < self.stays_within

    def in_original(self, places: Tensor, region: Sequence[int]) -> Tensor:
        """`places` (..., 2) in the pixels of a photo whose `region` (x0, y0, x1, y1) the model saw."""
        start, end = torch.tensor(region).view(2, 2)
        return places * ((end - start).double() / self.frame) + start

    def in_frame(self, pixel: Sequence[float], region: Sequence[int]) -> list[int]:
        """The place of one pixel of the photo, which undoes `in_original`."""
        return [int((pixel[axis] - region[axis]) / (region[axis + 2] - region[axis]) * self.frame) for axis in (0, 1)]


# The published metrics are defined on exactly this, whatever a model's own geometry is.
METRIC_GEOMETRY = Geometry((224, 224), frame=224, reach=36, stays_within=16)


@cache
def _bicubic(cells: int, size: int, device: torch.device) -> Tensor:
    """(size, cells): torch's bicubic upsampling along one axis, as a matrix."""
    with torch.inference_mode(False):
        return F.interpolate(torch.eye(cells)[None, None], (size, cells), mode="bicubic")[0, 0].to(device)


def upsample(maps: Tensor, size: int) -> Tensor:
    """(..., h, w) to (..., size, size). Two small products are several times faster than `interpolate`."""
    height, width = maps.shape[-2:]
    return _bicubic(height, size, maps.device) @ maps.float() @ _bicubic(width, size, maps.device).T


def peak_cells(maps: Tensor) -> Tensor:
    """(batch, n): the flat index of the first highest cell of each of `maps` (batch, n, h, w)."""
    # On channels-last maps, which similarity maps are, this is many times faster than `argmax`.
    return F.max_pool2d(maps, maps.shape[2:], return_indices=True)[1].flatten(1)


def cell_centres(height: int, width: int) -> Tensor:
    """(height * width, 2): x and y of each cell's centre, as shares of the image."""
    y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
    return torch.stack([x, y], -1).flatten(0, 1)
