"""A matplotlib figure that is drawn from the top down, in inches, with users' text set as plain text."""

import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from PIL import Image

from pinet_timm.pages.report_files import SOFTWARE

logger = logging.getLogger(__name__)

INK, DPI = "#1c1b22", 300
_FONT, _LINE = "DejaVu Sans", 1.3 / 72
# Text stays text in PDF and SVG, and the same figure gives the same bytes.
_STYLE = {
    "text.color": INK,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": SOFTWARE,
    "image.composite_image": False,
}
_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": SOFTWARE},
    "pdf": {"Creator": SOFTWARE, "CreationDate": None},
    "svg": {"Creator": SOFTWARE, "Date": None},
}


def plain_style() -> Any:
    """The context in which to draw and save a sheet, whatever the user's own matplotlib settings are."""
    return matplotlib.style.context(["default", _STYLE])


class Sheet:
    """A figure of a fixed width. Each method draws from a top left corner, and returns the y below what it drew."""

    def __init__(self, width: float) -> None:
        self.width, self.figure = width, Figure(dpi=DPI)
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()

    def text(
        self, x: float, y: float, width: float, words: str, size: float = 7, lines: int = 3, **style: Any
    ) -> float:
        """Wrap `words` to `width`. What does not fit in `lines` lines ends in an ellipsis."""
        rest = " ".join("".join(c if c >= " " else " " for c in words).split())
        families = [_FONT, *dict.fromkeys(filter(None, map(_fallback_font, rest)))]
        weight = style.pop("weight", "normal")  # which a fallback font may not have
        font = font_manager.FontProperties(
            family=families, size=size, weight=weight if len(families) == 1 else "normal"
        )
        while rest and (lines := lines - 1) >= 0:
            end = _fitting(rest, font, width)
            gap = max(rest.rfind(" ", 0, end + 1), *(rest.rfind(joint, 0, end) + 1 for joint in "/_-"))
            if end < len(rest) and lines and gap > end // 3:
                end = gap
            line = rest[: end - 1] + "…" if end < len(rest) and not lines else rest[:end]
            self.axes.text(x, y + size / 72, line, fontproperties=font, parse_math=False, **style)
            rest, y = rest[end:].lstrip(), y + size * _LINE
        return y

    def picture(self, x: float, y: float, size: Sequence[float], image: Image.Image, window: Sequence[float]) -> float:
        """Draw the part `window` (x0, y0, x1, y1, as shares) of `image`, at `size` (width, height)."""
        x0, y0, x1, y1 = (share * side for share, side in zip(window, image.size * 2))
        dots = (max(1, round(size[0] * DPI)), max(1, round(size[1] * DPI)))
        part = image.resize(dots, Image.Resampling.LANCZOS, (x0, y0, x1, y1), reducing_gap=3)
        self.axes.imshow(part, extent=(x, x + size[0], y + size[1], y), interpolation="none", aspect="auto")
        return y + size[1]

    def rectangle(self, x: float, y: float, width: float, height: float, **style: Any) -> float:
        self.axes.add_patch(Rectangle((x, y), width, height, **style))
        return y + height

    def save(self, height: float, kind: str) -> bytes:
        """The sheet, cut off at `height`, as a "png", "pdf" or "svg" file."""
        self.figure.set_size_inches(self.width, height)
        self.axes.set(xlim=(0, self.width), ylim=(height, 0))
        self.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=DPI, metadata=_METADATA[kind])
        return buffer.getvalue()


def _fitting(words: str, font: font_manager.FontProperties, width: float) -> int:
    """How many characters of `words` fit in `width` inches."""
    end = len(words)
    while end > 1 and (taken := text_to_path.get_text_width_height_descent(words[:end], font, False)[0] / 72) > width:
        end = max(1, min(end - 1, int(end * width / taken)))
    return end


@cache
def _fallback_font(character: str) -> str | None:
    """The family of an installed font that has a character which matplotlib's own font lacks."""
    if font_manager.get_font(font_manager.findfont(_FONT)).get_char_index(ord(character)):
        return None
    for path in _installed_fonts():
        with suppress(OSError, RuntimeError):  # a font that matplotlib cannot use, such as one of bitmaps
            if (font := font_manager.get_font(path)).get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)  # its own list may be older than the font
                return font.family_name
    logger.warning("No installed font has %s, so PNG and PDF figures show a box. Install one, or use SVG.", character)
    warnings.filterwarnings("ignore", f"Glyph {ord(character)} ")
    return None


@cache
def _installed_fonts() -> list[str]:
    """Plain sans-serif fonts come first."""
    return sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, "Regular" not in path, path))
