"""Maps photos of more than 8 bits to the 256 levels that a model sees, with one scale for a whole data set."""

import logging
import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from pinet_timm.data.pixels import Pixels

logger = logging.getLogger(__name__)

# The stored values that stand for black and white, for "integer" and for "float" photos. A model that was trained on
# 8-bit photos alone has an empty scale. A model of format 1 has None, and scales each photo by its largest value.
PixelScale = dict[str, list[float]]


class Levels(NamedTuple):
    """The darkest and brightest values of one photo, and whether they are of the kind "integer" or "float"."""

    kind: str
    low: float
    high: float


def measure_levels(deep: np.ndarray) -> Levels:
    """Find the range of (height, width, bands) values. Hot and dead pixels do not count, but small bright spots do."""
    from scipy.ndimage import maximum_filter, minimum_filter

    values = _finite(deep)
    if (padding := values == -(2**15)).any():  # Scanners fill what lies outside their field with this value.
        values[padding] = np.median(values[~padding]) if not padding.all() else 0
    low, high = np.quantile(values, [0.01, 0.99])
    low, high = min(low, maximum_filter(values, (3, 3, 1)).min()), max(high, minimum_filter(values, (3, 3, 1)).max())
    return Levels(_kind(deep), float(low), float(high))


def choose_scale(photos: Iterable[Levels | None]) -> PixelScale:
    """Choose the scale that holds the levels of all but the most extreme hundredth of the photos."""
    measured, scale = [levels for levels in photos if levels], {}
    for kind in sorted({levels.kind for levels in measured}):
        _, lows, highs = zip(*(levels for levels in measured if levels.kind == kind))
        low, high = float(np.quantile(lows, 0.01, method="higher")), float(np.quantile(highs, 0.99, method="lower"))
        if high > low and (low < 0 or low > high / 2):  # Signed values, or a narrow band as thermal cameras give.
            scale[kind] = [low, high]
        elif kind == "integer":
            scale[kind] = [0, 2 ** max(math.ceil(high), 1).bit_length() - 1]
        else:
            scale[kind] = [0, 2.0 ** math.ceil(math.log2(high)) if high > 0 else 1]
    return scale


def to_rgb(pixels: Pixels, scale: PixelScale | None) -> Image.Image:
    """Convert a photo to 8-bit RGB, with transparency laid over white."""
    image, deep = pixels.image, pixels.deep
    if deep is not None and (scale is not None or image.mode not in ("RGB", "RGBA")):
        values = _finite(deep)
        black, white = _by_largest_value(deep) if scale is None else scale.get(_kind(deep)) or _by_type(deep)
        levels = ((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        if pixels.image.mode == "RGBA":
            image.putalpha(pixels.image.getchannel("A"))
    return flatten(image)


def flatten(image: Image.Image) -> Image.Image:
    """Convert an 8-bit image of any mode to RGB, with transparency laid over white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _by_type(deep: np.ndarray) -> list[float]:
    """Choose black and white for a kind of photo that the model was not trained on."""
    _warn_once(_kind(deep))
    if deep.dtype.kind == "u":
        return [0, 2**16 - 1]
    levels = measure_levels(deep)  # Signed and float types have no range that photos fill.
    return [0, 1] if 0 <= levels.low <= levels.high <= 1 else choose_scale([levels])[levels.kind]


@cache
def _warn_once(kind: str) -> None:
    logger.warning(
        "The model was trained on no %s photos of more than 8 bits, so it has no scale for them. "
        "If they come out too dark, convert them as the training photos were converted.",
        kind,
    )


def _by_largest_value(deep: np.ndarray) -> list[float]:
    largest = float(_finite(deep).max())
    tops = (1, 255, 4095, 16383, 65535) if _kind(deep) == "float" else (255, 4095, 16383, 65535)
    return [0, next((top for top in tops if largest <= top), largest)]


def _kind(deep: np.ndarray) -> str:
    return "float" if deep.dtype.kind == "f" else "integer"


def _finite(deep: np.ndarray) -> np.ndarray:
    return np.nan_to_num(deep.astype(np.float32), posinf=0, neginf=0)
