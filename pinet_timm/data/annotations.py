"""A photo's parts and object mask, moved into the square frame of what the model sees. Only scoring reads them."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pinet_timm.data.photos import Photo

Region = tuple[int, int, int, int]


def parts_in_frame(photo: Photo, region: Region, frame: int) -> Tensor:
    """Return (parts, 3), which holds x and y, truncated to whole pixels, and visibility."""
    parts = torch.tensor(photo.parts, dtype=torch.float64)
    start, end = torch.tensor(region[:2]), torch.tensor(region[2:])
    return torch.cat([(parts[:, :2] - start) / (end - start) * frame, parts[:, 2:]], 1).long()


def object_in_frame(photo: Photo, region: Region, frame: int) -> Tensor | None:
    """Return (frame, frame), true on the object's mask or else on its box, unless the box is all that is in view."""
    if photo.mask is not None:
        with Image.open(photo.mask) as image:
            mask = np.array(image.convert("L").crop(region).resize((frame, frame), Image.Resampling.BILINEAR))
        return torch.from_numpy(mask > mask.max() / 2)
    if photo.box is None or tuple(map(int, photo.box)) == region:
        return None
    centres = (torch.arange(frame) + 0.5) / frame
    x, y = (region[axis] + centres * (region[axis + 2] - region[axis]) for axis in (0, 1))
    x0, y0, x1, y1 = photo.box
    return ((y >= y0) & (y <= y1))[:, None] & (x >= x0) & (x <= x1)


def target_in_frame(photo: Photo, region: Region, frame: int) -> Tensor | None:
    """As `object_in_frame`, but true wherever the mask touches a pixel, so that a thin crack is kept whole."""
    if photo.mask is None:
        return object_in_frame(photo, region, frame)
    with Image.open(photo.mask) as image:
        mask = torch.from_numpy(np.array(image.convert("L").crop(region)))
    return F.adaptive_max_pool2d((mask > mask.max() / 2)[None].float(), frame)[0] > 0
