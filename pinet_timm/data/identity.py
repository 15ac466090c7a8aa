"""What tells one photo from another: a hash of its pixels, and a thumbnail by which its copies are found."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import Image

from pinet_timm.data.pixels import Pixels, jpeg_reduction, read_pixels
from pinet_timm.data.scale import Levels, measure_levels, to_rgb

THUMBNAIL = 32
# Large JPEGs are hashed at the scale that a model of this size decodes anyway. Saved split records depend on it.
_USUAL_SIZE = 224


@dataclass
class Identity:
    """Facts about a whole photo. They depend on neither its file's tags nor the model that reads it.

    Attributes:
        digest: a hash of the upright pixels.
        thumbnail: uint8 (3, 32, 32), stretched to full contrast.
        levels: the range of its values, if it has more than 8 bits.
        taken: when it was taken, by its EXIF data.
        size: its upright width and height.
    """

    digest: str
    thumbnail: np.ndarray
    levels: Levels | None
    taken: datetime | None
    size: tuple[int, int] = (0, 0)


def identify(content: bytes, decoded: Pixels | None = None) -> Identity:
    """Identify the photo in a file. What the caller has `decoded` already is used, if it is at the right scale."""
    if decoded is None or (decoded.jpeg and decoded.reduction != jpeg_reduction(min(decoded.size), _USUAL_SIZE)):
        decoded = read_pixels(content, _USUAL_SIZE)
    deep = decoded.deep
    levels = None if deep is None else measure_levels(deep)
    image = to_rgb(decoded, {levels.kind: [levels.low, max(levels.high, levels.low + 1e-6)]} if levels else {})
    values = image.tobytes() if deep is None else deep.astype("<f4").tobytes()
    # Averaging after the resize keeps fractions of a level, which matter in a dark photo.
    small = np.asarray(image.resize((2 * THUMBNAIL,) * 2, Image.Resampling.HAMMING), np.float32)
    small = small[::2] + small[1::2]
    small = (small[:, ::2] + small[:, 1::2]).transpose(2, 0, 1)
    thumbnail = ((small - small.min()) * (255 / max(float(np.ptp(small)), 1))).round().astype(np.uint8)
    return Identity(short_hash(repr(decoded.size).encode() + values), thumbnail, levels, decoded.taken, decoded.size)


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
