"""The one road from a file to pixels, for training, prediction and explanation."""

import io
import warnings
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError

MAX_PIXELS = 150_000_000
# Our own limit refuses what Pillow would only warn about.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(PinetError):
    pass


@dataclass
class View:
    """What the model is shown of a photo.

    Attributes:
        image: RGB. It covers `region`, perhaps at a lower resolution.
        region: x0, y0, x1, y1 in the upright original's pixels.
        size: the upright original's width and height.
        taken: when, by its EXIF data.
    """

    image: Image.Image
    region: tuple[int, int, int, int]
    size: tuple[int, int]
    taken: datetime | None = None

    def pixels(self, size: tuple[int, ...]) -> Tensor:
        """Squashed to `size` (height, width), as uint8 (3, height, width)."""
        return to_tensor(self.image.resize((size[1], size[0]), Image.Resampling.BICUBIC))


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def to_rgb(image: Image.Image) -> Image.Image:
    """Any mode as 8-bit RGB, with transparency over white."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        # Cameras and scanners put 8, 12 or 14 bits in these modes too; full scale would leave those black.
        tops = (1, 255, 4095, 16383, 65535) if image.mode == "F" else (255, 4095, 16383, 65535)
        top = next((top for top in tops if values.max() <= top), values.max())
        image = Image.fromarray((values * (255 / top)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(photo: Photo, crop: bool = False, at_least: int | None = None) -> View:
    """The photo upright, or with `crop` its box, padded with black where it overhangs.

    A large JPEG is decoded at a reduced scale that leaves both sides twice `at_least` pixels or more.
    """
    if crop and photo.box is None:
        raise PinetError(f"{photo.name} has no box to crop to.")
    try:
        return _decode(photo, crop, at_least)
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(f"{photo.name}: not an image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadablePhoto(f"{photo.name}: {getattr(error, 'strerror', None) or error}") from error


def _decode(photo: Photo, crop: bool, at_least: int | None) -> View:
    image = Image.open(io.BytesIO(photo.read()))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} pixels is over the limit of {MAX_PIXELS // 10**6} million")
    exif = image.getexif()
    stored = image.size
    region = tuple(int(value) for value in photo.box) if crop and photo.box else None
    shortest = min(region[2] - region[0], region[3] - region[1]) if region else min(stored)
    if shortest < 1 or (region and (region[2] - region[0]) * (region[3] - region[1]) > MAX_PIXELS):
        raise ValueError(f"it has no usable box (got {region})")
    if at_least and (shrink := shortest // (2 * at_least)) > 1:
        image.draft(None, (stored[0] // shrink, stored[1] // shrink))
    scale = round(max(stored) / max(image.size))
    ImageOps.exif_transpose(image, in_place=True)
    size = stored if (image.width >= image.height) == (stored[0] >= stored[1]) else stored[::-1]
    upright = to_rgb(image)
    if not region:
        return View(upright, (0, 0, *size), size, _taken(exif))
    x0, y0, x1, y1 = region
    if x0 >= size[0] or y0 >= size[1] or x1 <= 0 or y1 <= 0:
        raise ValueError(f"its box {region} lies outside its {size[0]} x {size[1]} pixels")
    return View(upright.crop((x0 / scale, y0 / scale, x1 / scale, y1 / scale)), (x0, y0, x1, y1), size, _taken(exif))


def _taken(exif: Image.Exif) -> datetime | None:
    try:
        text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S")
    except (KeyError, ValueError, TypeError):
        return None


def from_image(image: Image.Image, name: str = "image") -> Photo:
    """A photo that is already in memory, to be read like any file."""
    buffer = io.BytesIO()
    to_rgb(ImageOps.exif_transpose(image)).save(buffer, "PNG", compress_level=0)
    return Photo(name, buffer.getvalue)
