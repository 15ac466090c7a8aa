"""Copies of photos, for showing."""

from PIL import Image


def preview(image: Image.Image, pixels: float) -> Image.Image:
    """A copy in true proportions with about `pixels` pixels at most, and without metadata."""
    scale = min(1, (pixels / (image.width * image.height)) ** 0.5)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    small.info = {}  # no EXIF data or comments reach a page
    return small
