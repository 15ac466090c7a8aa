"""Turns a photo into what a model is shown, in the same way for training, prediction and explanation."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pinet_timm.data.annotations import crop_box
from pinet_timm.data.photos import Photo
from pinet_timm.data.pixels import MAX_PIXELS, Pixels, UnreadablePhoto, is_deep, read_pixels, reading, upright
from pinet_timm.data.scale import PixelScale, flatten, to_rgb
from pinet_timm.errors import PinetError
from pinet_timm.geometry import Geometry


@dataclass
class View:
    """What the model is shown of a photo.

    Attributes:
        image: RGB. It covers `region`, perhaps at a lower resolution.
        region: x0, y0, x1, y1 in the upright original's pixels.
        size: the upright original's width and height.
    """

    image: Image.Image
    region: tuple[int, int, int, int]
    size: tuple[int, int]

    def pixels(self, size: tuple[int, ...]) -> Tensor:
        """Squash the image to `size` (height, width), and return it as uint8 (3, height, width)."""
        return to_tensor(Geometry(size).to_input(self.image))


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def decode(photo: Photo, crop: bool = False, at_least: int | None = None, scale: PixelScale | None = None) -> View:
    """Return the photo upright, or with `crop` its box, padded with black where the box overhangs.

    A large JPEG is decoded at a reduced scale that leaves both sides twice `at_least` pixels or more. To read a photo
    as a model does, use its `Loader`, which knows these arguments.
    """
    with reading(photo.name):
        return decode_file(photo, photo.read(), crop, at_least, scale)[0]


def decode_file(
    photo: Photo, content: bytes, crop: bool, at_least: int | None, scale: PixelScale | None
) -> tuple[View, Pixels]:
    """Do the work of `decode` on a file that has been read, and also return the whole photo."""
    if not crop:
        whole = read_pixels(content, at_least)
        return View(to_rgb(whole, scale), (0, 0, *whole.size), whole.size), whole
    if (box := crop_box(photo)) is None:
        raise PinetError(f"{photo.name} has no box to crop to.")
    x0, y0, x1, y1 = map(int, box)
    region = (x0, y0, x1, y1)
    if min(x1 - x0, y1 - y0) < 1 or (x1 - x0) * (y1 - y0) > MAX_PIXELS:
        raise ValueError(f"it has no usable box (got {region})")
    whole = read_pixels(content, at_least, min(x1 - x0, y1 - y0))
    (width, height), factor = whole.size, whole.reduction
    if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
        raise ValueError(f"its box {region} lies outside its {width} x {height} pixels")
    image = to_rgb(whole, scale).crop((x0 / factor, y0 / factor, x1 / factor, y1 / factor))
    return View(image, region, whole.size), whole


def from_image(image: Image.Image, name: str = "image") -> Photo:
    """Wrap a Pillow image so that it is read like any file, at its full depth."""
    if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and (file := getattr(image, "filename", "")):
        # Pillow has dropped the low bits of a 16-bit colour file, so an image that is still unchanged is read again.
        with suppress(UnreadablePhoto), reading(name), Image.open(file) as stored:
            single = not getattr(stored, "is_animated", False)
            if single and stored.tobytes() == image.tobytes() and stored.getexif() == image.getexif():
                content = Path(os.fsdecode(file)).read_bytes()
                return Photo(name, lambda: content)
    image.load()
    image, buffer = upright(image), io.BytesIO()
    # A new image has no tags, which could be damaged or turn it a second time.
    Image.fromarray(np.asarray(image if is_deep(image) else flatten(image))).save(buffer, "TIFF")
    return Photo(name, buffer.getvalue)
