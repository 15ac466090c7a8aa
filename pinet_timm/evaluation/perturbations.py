"""The changes that explanations are tested against."""

import io
from collections.abc import Callable

import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch import Tensor

from pinet_timm.data.decoding import to_image, to_tensor


def _jpeg(image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=30)
    return Image.open(buffer)


# No recipe trains on these.
UNSEEN: dict[str, Callable[[Image.Image], Image.Image]] = {
    "jpeg": _jpeg,
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
}


def changed(pixels: Tensor, change: str) -> Tensor:
    """Resized photos, uint8 (batch, 3, h, w), under one of the `UNSEEN` changes."""
    return torch.stack([to_tensor(UNSEEN[change](to_image(photo))) for photo in pixels])
