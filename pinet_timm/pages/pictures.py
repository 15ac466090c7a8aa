"""Photos, boxes and heat maps as pages and figures show them."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pinet_timm.data.decoding import to_image
from pinet_timm.data.photos import Photo
from pinet_timm.explanation.evidence import Evidence
from pinet_timm.geometry import Geometry
from pinet_timm.prototypes.scan import Scanner

_MARGIN = 1.15  # a close-up's side over its box's


def data_url(image: Image.Image, quality: int = 82, kind: str = "jpeg") -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=quality)
    return f"data:image/{kind};base64," + base64.b64encode(buffer.getvalue()).decode()


def as_seen(scanner: Scanner, photo: Photo, pixels: Tensor | None = None) -> Image.Image:
    """The model's input for a photo, or `pixels` (3, h, w) in its place, in the photo's true proportions."""
    x0, y0, x1, y1 = scanner.loader.region(photo)
    image = to_image(scanner.loader.pixels(photo) if pixels is None else pixels)
    return scanner.model.geometry.from_input(image, (x1 - x0) / (y1 - y0))


def heat(similarity: Tensor) -> Tensor:
    """A map (h, w) scaled from 0 at its lowest to 1 at its highest, and squared so that the peak stands out."""
    low, high = similarity.aminmax()
    return ((similarity - low) / (high - low).clamp(min=1e-12)).float().square().cpu()


def spot(geometry: Geometry, point: Any, similarity: Tensor | None = None) -> dict[str, Any]:
    """The marks of a peak, as shares of the picture.

    They are the `peak`, its `box`, the `window` that a close-up shows, and with `similarity` (h, w) its `map` as a
    grey picture. Every window has the same size, also where the picture's edge cuts a box, so close-ups share a scale.
    """
    point = torch.as_tensor(point)
    peak = [(value + 0.5) / geometry.frame for value in point.tolist()]
    side = min(1, _MARGIN * 2 * geometry.reach / geometry.frame)
    corner = [min(max(share - side / 2, 0), 1 - side) for share in peak]
    shares = {
        "peak": peak,
        "box": [value / geometry.frame for value in geometry.boxes(point).tolist()],
        "window": [*corner, *(share + side for share in corner)],
    }
    marks: dict[str, Any] = {name: [round(share, 3) for share in values] for name, values in shares.items()}
    if similarity is not None:
        marks["map"] = data_url(Image.fromarray((heat(similarity) * 255).round().byte().numpy()), 90, "webp")
    return marks


def numbered_boxes(pieces: Sequence[Evidence], marks: Sequence[dict[str, Any]]) -> list[tuple[list[float], str]]:
    """The boxes of `pieces`, with their numbers from 1. A part that the photo lacks has no place, and so no box.

    A box that nearly covers an earlier one joins it, so that no number hides another.
    """
    groups: list[tuple[list[float], list[str]]] = []
    for number, (piece, box) in enumerate(zip(pieces, (one["box"] for one in marks)), 1):
        if piece.similarity < 0:
            continue
        near = next((numbers for first, numbers in groups if max(abs(a - b) for a, b in zip(box, first)) < 0.1), None)
        if near is None:
            groups.append((box, near := []))
        near.append(str(number))
    return [(box, ", ".join(numbers)) for box, numbers in groups]
