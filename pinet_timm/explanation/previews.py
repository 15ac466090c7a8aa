"""Small copies of photos, for showing."""

from PIL import Image


def preview(image: Image.Image, longest: int = 448) -> Image.Image:
    small = image.copy()
    small.thumbnail((longest, longest), Image.Resampling.BICUBIC)
    small.info.clear()  # no EXIF data or comments reach a page
    return small
