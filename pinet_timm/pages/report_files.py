"""The files of a report, and how to tell from their content that this package wrote them."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from PIL import Image

from pinet_timm.writer import Kind, peek_json

PAGE, DATA, FIGURES = "index.html", "explanations.json", "figures"
FIGURE_FORMATS = ("png", "pdf", "svg")
SOFTWARE = "pinet_timm"  # every figure names this as its maker
_MAKER = {".pdf": f"/Creator ({SOFTWARE})", ".svg": f"<dc:title>{SOFTWARE}</dc:title>"}


def is_page(path: Path) -> bool:
    content = path.read_bytes()
    return b"This page draws its pictures with JavaScript." in content and content.rstrip().endswith(b"</html>")


def _has_numbered_name(path: Path) -> bool:
    return path.parent.name == FIGURES and bool(re.match(r"\d{4}-", path.name))


def _is_png_figure(path: Path, or_released: bool = True) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        # Release 0.1 did not name itself, but its figures have 300 dpi and columns of 384 pixels.
        released = round(image.info.get("dpi", [0])[0]) == 300 and image.width > 384 and image.width % 384 == 246
        return image.info.get("Software") == SOFTWARE or (or_released and released)
    return False


def _is_figure(path: Path) -> bool:
    if path.suffix in _MAKER:
        return path.is_file() and _MAKER[path.suffix].encode() in path.read_bytes()
    return path.suffix == ".png" and _is_png_figure(path)


def is_own_figure(path: Path) -> bool:
    """Whether an image is surely a figure of ours, and so no photo to explain."""
    return path.suffix == ".png" and path.is_file() and _is_png_figure(path, _has_numbered_name(path))


def _is_explanation(entry: object) -> bool:
    return isinstance(entry, dict) and {"evidence", "runner_up", "logit"} <= entry.keys()


def _recognise(folder: Path) -> dict[str, bool]:
    figures = filter(_has_numbered_name, folder.glob(f"{FIGURES}/*"))
    found = [f"{FIGURES}/{path.name}" for path in figures if _is_figure(path)]
    if (folder / PAGE).is_file() and is_page(folder / PAGE):
        found.append(PAGE)
    if any(map(_is_explanation, peek_json(folder / DATA, list))):
        found.append(DATA)
    return dict.fromkeys(found, True)


REPORT = Kind("report", (PAGE, DATA), _recognise)
RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    ".html": is_page,
    ".json": lambda path: _is_explanation(peek_json(path)),
}
RECOGNISERS |= {f".{kind}": _is_figure for kind in FIGURE_FORMATS}
