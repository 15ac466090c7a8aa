"""Photos and heat maps as pages and figures show them."""

import base64
import io
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pinet_timm.geometry import Geometry

# From dark violet through orange to pale yellow. Lightness rises all the way, so it reads without colour vision.
# Red, green, blue and opacity; the cold end dims the photo, and the hot end lets it show through.
RAMP = [[12, 8, 48, 150], [34, 14, 86, 135], [128, 32, 110, 115], [238, 104, 44, 115], [255, 232, 96, 135]]


def data_url(image: Image.Image, quality: int = 82) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def heat(similarity: Tensor) -> Tensor:
    """A map (h, w) scaled from 0 at its lowest to 1 at its highest, and squared so that the peak stands out."""
    low, high = similarity.aminmax()
    return ((similarity - low) / (high - low).clamp(min=1e-12)).float().square().cpu()


def spot(geometry: Geometry, point: Any, similarity: Tensor | None = None) -> dict[str, Any]:
    """What a page needs to mark a peak: it and its box as shares of the picture, and the heat map's bytes."""
    point = torch.as_tensor(point)
    marks: dict[str, Any] = {
        "peak": [round((value + 0.5) / geometry.frame, 3) for value in point.tolist()],
        "box": [round(value / geometry.frame, 3) for value in geometry.boxes(point).tolist()],
    }
    if similarity is not None:
        cells = (heat(similarity) * 255).round().byte().numpy()
        marks |= {"map": base64.b64encode(cells.tobytes()).decode(), "columns": cells.shape[1]}
    return marks


def with_heat(image: Image.Image, similarity: Tensor) -> Image.Image:
    cells = Image.fromarray(heat(similarity).numpy())
    values = np.asarray(cells.resize(image.size, Image.Resampling.BICUBIC))
    stops = np.linspace(0, 1, len(RAMP))
    colours = np.stack([np.interp(values, stops, channel) for channel in zip(*RAMP)], -1)
    return Image.alpha_composite(image.convert("RGBA"), Image.fromarray(colours.astype(np.uint8))).convert("RGB")
