"""The page of `pinet inspect`: some photos of each class, with their masks and boxes drawn on."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageChops, ImageFilter

from pinet_timm.data.annotations import target_in_frame
from pinet_timm.data.inspection import in_words
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Photo
from pinet_timm.pages.pictures import data_url

_SIDE, _PER_CLASS, _MOST = 256, 6, 1200
_COLOUR = (255, 214, 0)


def contact_sheet(name: str, found: Mapping[str, Any], shares: Mapping[Photo, float | None], loader: Loader) -> str:
    """Return the page for the findings and the marked `shares` that `examine` gives."""
    by_class = defaultdict(list)
    for photo in shares:
        by_class[photo.label].append(photo)
    each, tiles = max(1, min(_PER_CLASS, _MOST // len(found["classes"]))), {}
    for label, photos in by_class.items():
        # Evenly through the class, and marked photos first, since few may have a mask.
        marked = [photo for photo in photos if shares[photo]]
        spread = [some[place * len(some) // each] for some in (marked, photos) if some for place in range(each)]
        tiles[label] = [_tile(photo, shares[photo], loader) for photo in list(dict.fromkeys(spread))[:each]]
    templates = Environment(loader=PackageLoader("pinet_timm.pages"), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("contact_sheet.html").render(
        name=name, found=found, lines=in_words(found), tiles=tiles
    )


def _tile(photo: Photo, share: float | None, loader: Loader) -> dict[str, str]:
    view = loader.view(photo, _SIDE)
    scale = _SIDE / max(view.size)
    image = view.image.resize((max(round(view.size[0] * scale), 1), max(round(view.size[1] * scale), 1)))
    if share:
        marked = np.asarray(target_in_frame(photo, view.region, _SIDE), np.uint8)
        mask = Image.fromarray(255 * marked).resize(image.size, Image.Resampling.BOX).point(lambda v: 255 * (v > 0))
        edge = ImageChops.subtract(mask.filter(ImageFilter.MaxFilter(5)), mask)
        image.paste(_COLOUR, mask=ImageChops.lighter(edge, mask.point(lambda value: value // 6)))
    kind = "mask" if photo.masks else "boxes"
    notes = [photo.split, None if share is None else kind if share else "nothing marked"]
    return {"url": data_url(image), "name": photo.name, "notes": ", ".join(filter(None, notes))}
