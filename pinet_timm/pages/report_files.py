"""The files of a report, and how to tell from their content that this package wrote them."""

import re
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from pinet_timm.writer import Kind, peek_json

PAGE, DATA, FIGURES = "index.html", "explanations.json", "figures"
_SOFTWARE = "pinet_timm"


def save_figure(figure: Image.Image, path: Path) -> None:
    """Save a PNG for print, which names this package as its maker."""
    about = PngImagePlugin.PngInfo()
    about.add_text("Software", _SOFTWARE)
    figure.save(path, "PNG", dpi=(300, 300), pnginfo=about)


def is_page(path: Path) -> bool:
    content = path.read_bytes()
    return b"This page draws its pictures with JavaScript." in content and content.rstrip().endswith(b"</html>")


def _is_figure(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as image:
        # Release 0.1 did not name itself, but its figures have 300 dpi and columns of 384 pixels.
        released = round(image.info.get("dpi", [0])[0]) == 300 and image.width > 384 and image.width % 384 == 246
        return image.format == "PNG" and (image.info.get("Software") == _SOFTWARE or released)
    return False


def _is_explanation(entry: object) -> bool:
    return isinstance(entry, dict) and {"evidence", "runner_up", "logit"} <= entry.keys()


def _recognise(folder: Path) -> dict[str, bool]:
    figures = [path for path in folder.glob(f"{FIGURES}/*.png") if re.match(r"\d{4}-", path.name)]
    found = [f"{FIGURES}/{path.name}" for path in figures if _is_figure(path)]
    if (folder / PAGE).is_file() and is_page(folder / PAGE):
        found.append(PAGE)
    if any(map(_is_explanation, peek_json(folder / DATA, list))):
        found.append(DATA)
    return dict.fromkeys(found, True)


REPORT = Kind("report", (PAGE, DATA), _recognise)
RECOGNISERS = {".html": is_page, ".png": _is_figure, ".json": lambda path: _is_explanation(peek_json(path))}
