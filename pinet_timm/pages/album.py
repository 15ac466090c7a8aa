"""The pictures of a page, each stored once and as sharp as the page's size allows."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from pinet_timm.explanation.previews import preview
from pinet_timm.geometry import Geometry
from pinet_timm.pages.pictures import data_url, spot
from pinet_timm.runs.patches import Patches

PAGE_BYTES = 32 * 2**20  # for all of a page's photos; a browser opens that in about a second
_FEWEST_PIXELS, _LIST_PIXELS = 200**2, 300**2


class Album:
    """Collects `pictures`, which a page's script refers to by index. `count` of them will share `PAGE_BYTES`."""

    def __init__(self, geometry: Geometry, count: int = 1) -> None:
        self.geometry, self.allowance = geometry, PAGE_BYTES // max(count, 1)
        self.pictures: list[dict[str, Any]] = []
        self._places: dict[Any, int] = {}

    @property
    def useful_pixels(self) -> int:
        """Hardly any picture with more pixels than this fits its allowance."""
        return max(16 * self.allowance, _FEWEST_PIXELS)

    def add(self, key: Any, make: Callable[[], Image.Image], quality: int = 82) -> int:
        """The index of the picture called `key`, made by `make()` if it is new."""
        if key not in self._places:
            image = make()
            url, pixels = data_url(image, quality), image.width * image.height
            picture: dict[str, Any] = {"aspect": round(image.width / image.height, 4), "width": image.width}
            if len(url) > self.allowance and pixels > _FEWEST_PIXELS:
                smaller = preview(image, max(_FEWEST_PIXELS, pixels * self.allowance / len(url)))
                url, picture["width"] = data_url(smaller, min(quality, 75)), smaller.width
            if len(url) > 200_000:  # too slow to decode for every entry of a list
                picture["small"] = data_url(preview(image, _LIST_PIXELS))
            self._places[key] = len(self.pictures)
            self.pictures.append(picture | {"url": url})
        return self._places[key]

    def source(self, patches: Patches | None, prototype: int, owner: str = "") -> dict[str, Any] | None:
        """The training patch of a prototype, marked in its own photo, with that photo's name if it is known."""
        if patches is None:
            return None
        source = patches.sources[prototype]
        picture = self.add(
            owner + source.file, lambda: self.geometry.from_input(patches.open(source.file), source.aspect)
        )
        return {"picture": picture, "name": source.name, **spot(self.geometry, source.point)}
