"""Renders a self-contained page."""

import re
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from pinet_timm.models.network import PrototypeNet

_TEMPLATES = Environment(loader=PackageLoader("pinet_timm.pages"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')


def render(name: str, title: str, data: dict[str, Any]) -> str:
    """The page whose script is `scripts/<name>.js`. Scripts add users' text to a page only as text nodes."""
    imports = _modules(f"{name}.js", {})
    return _TEMPLATES.get_template("page.html").render(name=name, title=title, data=data, imports=imports)


def _modules(script: str, found: dict[str, str]) -> dict[str, str]:
    """A script and all that it imports, as an import map of data URLs. So modules need no server and no bundler."""
    if script not in found:
        code = (files("pinet_timm.pages") / "templates" / "scripts" / script).read_text("utf-8")
        found[script] = "data:text/javascript;charset=utf-8," + quote(_IMPORT.sub(r'from "\1"', code))
        for other in _IMPORT.findall(code):
            _modules(other, found)
    return found


def about_model(model: PrototypeNet, has_patches: bool) -> dict[str, Any]:
    """The model's name and threshold, and a note on what its prototypes are if their patches cannot be shown."""
    record, note = model.record, None
    if not record.projected:
        note = (
            "This model's prototypes are learned vectors, not patches of real photos, so there is no training patch "
            "to show. The boxes show where each vector matches best."
        )
    elif not has_patches:
        note = (
            "This model's prototypes are patches of training photos, but those photos did not come with it. "
            "The boxes show where each prototype matches best."
        )
    name = model.pretrained_cfg["architecture"]
    return {"name": name, "note": note, "threshold": record.familiar_above, "projected": record.projected}
