"""Reads a file's bytes as upright pixels, at the depth at which they were stored."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import ExifTags, Image

from pinet_timm.data.formats import open_image
from pinet_timm.errors import PinetError

_BAD_FILE = (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
MAX_PIXELS = 150_000_000
# Our own limit refuses what Pillow would only warn about.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}
QUARTER_TURNS = [_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]


class UnreadablePhoto(PinetError):
    """A file is missing, damaged or not a photo. The message starts with its name."""


@dataclass
class Pixels:
    """A whole photo, upright.

    Attributes:
        image: the photo as Pillow reads it, in any mode.
        deep: for a photo of more than 8 bits, its stored values as (height, width, 1 or 3), without transparency.
        size: the original's width and height. `image` is smaller if a JPEG was decoded at a reduced scale.
        jpeg: whether the file is a JPEG.
        taken: when the photo was taken, by its EXIF data.
    """

    image: Image.Image
    deep: np.ndarray | None
    size: tuple[int, int]
    jpeg: bool
    taken: datetime | None

    @property
    def reduction(self) -> int:
        return round(max(self.size) / max(self.image.size))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a bad file raises into an `UnreadablePhoto` that names it."""
    try:
        yield
    except PinetError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(f"{name}: not an image in a known format") from error
    except _BAD_FILE as error:
        raise UnreadablePhoto(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def jpeg_reduction(side: int, at_least: int | None) -> int:
    """Return the largest scale of a JPEG decoder that leaves `side` pixels at twice `at_least` or more."""
    return next((factor for factor in (8, 4, 2) if at_least and side >= 2 * at_least * factor), 1)


def read_pixels(content: bytes, at_least: int | None = None, side: int | None = None) -> Pixels:
    """Decode a file. A large JPEG is reduced as far as `jpeg_reduction` allows for `side`, or for its shorter side."""
    image = open_image(content)
    stored, jpeg = image.size, image.format in ("JPEG", "MPO")
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} pixels is over the limit of {MAX_PIXELS // 10**6} million")
    if (factor := jpeg_reduction(side or min(stored), at_least)) > 1:
        image.draft(None, (max(stored[0] // factor, 1), max(stored[1] // factor, 1)))
    bands = _deep_colour(image, content)
    image.load()
    taken, turned = _time_taken(image), upright(image)
    size = stored if (turned.width >= turned.height) == (stored[0] >= stored[1]) else stored[::-1]
    bands = [turned] if is_deep(turned) else bands
    return Pixels(turned, np.dstack([np.asarray(band) for band in bands]) if bands else None, size, jpeg, taken)


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def upright(image: Image.Image) -> Image.Image:
    """Turn a loaded image as its EXIF data says. Pillow's function also rewrites the tags, and fails on bad ones."""
    turn = turn_of(image)
    return image if turn is None else image.transpose(turn)


def turn_of(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # Pillow raises errors of many types for damaged tags.
        return _UPRIGHT.get(int(image.getexif()[ExifTags.Base.Orientation]))
    return None


def stored_shape(content: bytes) -> tuple[tuple[int, int], Image.Transpose | None]:
    """Return a photo's upright width and height, and the turn that makes its stored pixels upright."""
    image = open_image(content)
    turn = turn_of(image) if image.format != "HEIF" else _UPRIGHT.get(image.info.get("original_orientation") or 1)
    # Pillow gives these two formats' sizes upright already.
    swap = turn in QUARTER_TURNS and image.format not in ("TIFF", "HEIF")
    return (image.height, image.width) if swap else image.size, turn


def _time_taken(image: Image.Image) -> datetime | None:
    with suppress(Exception):
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S")
    return None


def _deep_colour(image: Image.Image, content: bytes) -> list[Image.Image]:
    """Return the upright bands of a 16-bit colour PNG or TIFF, of which Pillow keeps only the high bytes."""
    tags = getattr(image, "tag_v2", {})
    bits = content[24] if image.format == "PNG" else max(tags.get(ExifTags.Base.BitsPerSample, [8]))
    if bits != 16 or image.mode not in ("RGB", "RGBA"):
        return []
    import imagecodecs

    values = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(content)
    planes = values if tags.get(ExifTags.Base.PlanarConfiguration) == 2 else np.moveaxis(values, 2, 0)
    bands, turn = [Image.fromarray(plane) for plane in planes[: 3 if len(planes) > 2 else 1]], turn_of(image)
    return bands if turn is None else [band.transpose(turn) for band in bands]
