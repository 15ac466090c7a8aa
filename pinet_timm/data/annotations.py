"""A photo's masks, boxes and parts, moved into the square frame of what the model sees."""

import math
from functools import reduce
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops
from torch import Tensor

from pinet_timm.data.formats import open_image
from pinet_timm.data.photos import Box, Photo, Source
from pinet_timm.data.pixels import QUARTER_TURNS, is_deep, reading, stored_shape, turn_of

Region = tuple[int, int, int, int]
_HALF = 127
_CROP_BOXES: WeakKeyDictionary[Photo, Box] = WeakKeyDictionary()


def parts_in_frame(photo: Photo, region: Region, frame: int) -> Tensor:
    """Return (parts, 3), which holds x and y, truncated to whole pixels, and visibility."""
    parts = torch.tensor(photo.parts, dtype=torch.float64)
    start, end = torch.tensor(region[:2]), torch.tensor(region[2:])
    return torch.cat([(parts[:, :2] - start) / (end - start) * frame, parts[:, 2:]], 1).long()


def object_in_frame(photo: Photo, region: Region, frame: int) -> Tensor | None:
    """Return (frame, frame), true on the photo's masks or else on its boxes.

    It is all false where they are empty. It is None where the photo has neither, or its box is all that is in view.
    """
    if not photo.masks:
        return _boxes_in_frame(photo, region, (frame, frame), 0)
    mask = np.array(_mask(photo).crop(region).resize((frame, frame), Image.Resampling.BILINEAR))
    return torch.from_numpy(mask > mask.max() / 2)


def target_in_frame(photo: Photo, region: Region, frame: int | tuple[int, ...]) -> Tensor | None:
    """As `object_in_frame`, but true wherever a mark touches a pixel, so that a thin crack is kept whole.

    `frame` is a side, or a height and a width, such as those of a model's map.
    """
    height, width = (frame, frame) if isinstance(frame, int) else frame
    if not photo.masks:
        return _boxes_in_frame(photo, region, (width, height), 0 if photo.box else 0.499)
    mask = torch.from_numpy(np.array(_mask(photo).crop(region)) > _HALF)
    return F.adaptive_max_pool2d(mask[None].float(), (height, width))[0] > 0


def crop_box(photo: Photo) -> Box | None:
    """Return the box round all of a photo's masks, or else its boxes. Where they are empty, it is the whole photo."""
    if photo.box or not photo.annotated:
        return photo.box
    if photo not in _CROP_BOXES:
        boxes = [_mask(photo).point(lambda value: 255 * (value > _HALF)).getbbox()] if photo.masks else _boxes(photo)
        x0, y0, x1, y1 = zip(*[box for box in boxes if box] or [(0, 0, *_shape(photo)[0])])
        left, top = round(min(x0)), round(min(y0))
        _CROP_BOXES[photo] = left, top, max(round(max(x1)), left + 1), max(round(max(y1)), top + 1)
    return _CROP_BOXES[photo]


def _boxes_in_frame(photo: Photo, region: Region, size: tuple[int, int], reach: float) -> Tensor | None:
    """Mark the pixels of a frame of `size` (width, height) whose centre lies within `reach` such pixels of a box."""
    boxes = _boxes(photo)
    if not photo.annotated or (len(boxes) == 1 and tuple(map(int, crop_box(photo) or ())) == region):
        return None
    steps = [(region[axis + 2] - region[axis]) / size[axis] for axis in (0, 1)]
    x, y = (region[axis] + (torch.arange(size[axis]) + 0.5) * steps[axis] for axis in (0, 1))
    dx, dy = (reach * step for step in steps)
    marked = torch.zeros(size[::-1], dtype=torch.bool)
    for x0, y0, x1, y1 in boxes:
        marked |= ((y >= y0 - dy) & (y <= y1 + dy))[:, None] & (x >= x0 - dx) & (x <= x1 + dx)
    return marked


def _shape(photo: Photo) -> tuple[tuple[int, int], Image.Transpose | None]:
    with reading(photo.name):
        return stored_shape(photo.read())


def _lean(size: tuple[float, float], upright: tuple[int, int]) -> float:
    """Return a number above 0 if `size` is wide or tall as `upright` is, below 0 if not, and 0 if either is square."""
    return math.log(size[0] / size[1]) * math.log(upright[0] / upright[1])


def _boxes(photo: Photo) -> list[Box]:
    """Return the boxes in the upright photo's pixels."""
    if photo.box or not photo.boxes:
        return [photo.box] if photo.box else []
    if not (canvas := photo.boxes.canvas):
        return list(photo.boxes.corners)
    size, turn = _shape(photo)
    shares = np.array(photo.boxes.corners, float).reshape(-1, 2, 2) / canvas
    if turn in QUARTER_TURNS and _lean(canvas, size) < 0:  # They were drawn on the photo as it is stored.
        turns = Image.Transpose
        mirrored = [turn in (turns.ROTATE_270, turns.TRANSVERSE), turn in (turns.ROTATE_90, turns.TRANSVERSE)]
        shares = np.where(mirrored, 1 - shares[..., ::-1], shares[..., ::-1])
    return [tuple(box) for box in (np.sort(shares, 1) * size).round(3).reshape(-1, 4).tolist()]


def _mask(photo: Photo) -> Image.Image:
    """Return all of a photo's masks as one grey image, bright on the object, that lies over the upright photo."""
    size, turn = _shape(photo)
    return reduce(ImageChops.lighter, (_read_mask(source, photo.name, size, turn) for source in photo.masks))


def _read_mask(source: Source, name: str, size: tuple[int, int], turn: Image.Transpose | None) -> Image.Image:
    with reading(str(source) if isinstance(source, Path) else f"the mask of {name}"):
        image = open_image(source.read_bytes() if isinstance(source, Path) else source())
        tagged = turn_of(image) is not None
        image.load()  # This turns a TIFF by itself, and drops its tag.
        if tagged:
            turn = turn_of(image)
        elif turn in QUARTER_TURNS and _lean(image.size, size) > 0:  # It was drawn on the upright photo.
            turn = None
        mask = Image.fromarray(_brightness(image))
        mask = mask if turn is None else mask.transpose(turn)
        if mask.size == size[::-1] != size:
            raise ValueError("this mask is {} x {} and its photo {} x {}. Turn it to fit".format(*mask.size, *size))
    return mask.resize(size, Image.Resampling.BILINEAR)


def _brightness(image: Image.Image) -> np.ndarray:
    """Return uint8 (height, width), from 0 on the background to 255 on the object, however the mask tells them."""
    values = _values(image)
    if values.min() >= 1 and 2 <= values.max() <= 3:  # A trimap has 1 on the object, 2 behind it and 3 on its edge.
        return np.uint8(255) * (values != 2)
    if values.dtype != np.float32 and values[values != 255].max(initial=0) < 32:
        return np.uint8(255) * (values > 0)  # Numbers of classes or objects, and perhaps 255 for their edges.
    return (values * np.float32(255 / (values.max() or 1))).round().astype(np.uint8)


def _values(image: Image.Image) -> np.ndarray:
    """Return the one number that a mask holds for each pixel. It is float32 only if some are fractions."""
    if is_deep(image):
        values = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        return values.astype(np.int64) if (values == values.round()).all() else values
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    colours = np.asarray(image.convert("RGBA"), np.int16)
    if image.mode == "P":  # The palette may be mere decoration, or all black.
        indices = np.asarray(image)
        if (indices.min(), indices.max()) == (1, 3) or (colours == (0, 0, 0, 255)).all():
            return indices
    if int(colours[..., 3].min()) < max(int(colours[..., 3].max()), 1):  # It is painted on a clear sheet.
        return colours[..., 3]
    if np.ptp(colours[..., :3], axis=2).max() <= 16:
        return colours[..., :3].max(2)
    background = colours.reshape(-1, 4)[colours.sum(2).argmin()]  # Any colour but the darkest marks something.
    return np.uint8(255) * (np.abs(colours - background).max(2) > 48)
