"""Renders a self-contained page."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pinet_timm.geometry import Geometry
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages.pictures import RAMP, data_url, spot
from pinet_timm.runs.patches import Patches

_TEMPLATES = Environment(loader=PackageLoader("pinet_timm.pages"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(name: str, title: str, data: dict[str, Any]) -> str:
    """The page whose script is `<name>.js`. Scripts add users' text to a page only as text nodes."""
    return _TEMPLATES.get_template("page.html").render(name=name, title=title, data=data | {"ramp": RAMP})


def about_model(model: PrototypeNet, patches: Patches | None) -> dict[str, Any]:
    """The model's name and threshold, and a note on what its prototypes are if their patches cannot be shown."""
    note = None
    if not model.record.projected:
        note = (
            "This model's prototypes are learned vectors, not patches of real photos, so there is no training patch "
            "to show. The boxes show where each vector matches best."
        )
    elif patches is None:
        note = (
            "This model's prototypes are patches of training photos, but those photos did not come with it. "
            "The boxes show where each prototype matches best."
        )
    return {"name": model.pretrained_cfg["architecture"], "note": note, "threshold": model.record.familiar_above}


class Album:
    """The pictures of a page, each stored once."""

    def __init__(self, geometry: Geometry, patches: Patches | None = None) -> None:
        self.geometry, self.patches = geometry, patches
        self.pictures: list[dict[str, Any]] = []
        self._places: dict[Any, int] = {}

    def add(self, key: Any, make: Any, quality: int = 82) -> int:
        """The index of the picture called `key`, made by `make()` if it is new."""
        if key not in self._places:
            image = make()
            self._places[key] = len(self.pictures)
            self.pictures.append({"url": data_url(image, quality), "aspect": round(image.width / image.height, 4)})
        return self._places[key]

    def source(self, prototype: int) -> dict[str, Any] | None:
        """The training patch of a prototype, marked in its own photo."""
        if (patches := self.patches) is None:
            return None
        source = patches.sources[prototype]
        picture = self.add(source.file, lambda: self.geometry.from_input(patches.open(source.file), source.aspect))
        return {"picture": picture, **spot(self.geometry, source.point)}
