"""An explanation as a figure for a paper: the photo, and a column for each of the largest pieces of evidence."""

from collections.abc import Sequence
from typing import Any

from matplotlib.patheffects import withStroke
from PIL import Image

from pinet_timm.explanation import summary
from pinet_timm.explanation.evidence import ROWS, Evidence, ExplanationData
from pinet_timm.pages.pictures import numbered_boxes, spot
from pinet_timm.pages.sheet import INK, Sheet, plain_style

_WIDTH, _MARGIN, _GAP, _PHOTO = 7.22, 0.08, 0.1, 2.15  # inches; the width is that of two columns of a journal
_GREY, _FOR, _AGAINST, _TRACK = "#55535f", "#4b3fb5", "#a8480a", "#e7e5f0"
_OUTLINE, _WHOLE = "#ffe14d", (0, 0, 1, 1)
_TERMS = "A piece's points are its similarity to a prototype, times that prototype's weight."
Tile = tuple[Image.Image, dict[str, Any]]  # a picture and its marks


def draw_figure(explanation: ExplanationData, rows: int, kind: str) -> bytes:
    """The `rows` largest pieces of evidence, as a "png", "pdf" or "svg" file."""
    geometry, photo = explanation.model.geometry, explanation.picture
    pieces = explanation.evidence[: max(1, min(rows, ROWS))]
    marks = [spot(geometry, geometry.in_frame(piece.peak, explanation.region)) for piece in pieces]
    points, total = summary.hundredths(explanation)
    points = points[: len(pieces)]
    inner, wide = _WIDTH - 2 * _MARGIN, photo.width > 1.9 * photo.height
    with plain_style():
        sheet = Sheet(_WIDTH)
        top = sheet.text(_MARGIN, _MARGIN, inner, explanation.label, 11, weight="bold")
        verdict = f"is the model's answer, with a probability of {summary.percent(explanation.probability)}."
        warning = " The photo is unlike those that it knows." if explanation.unfamiliar else ""
        top = sheet.text(_MARGIN, top, inner, verdict + warning, 8) + _GAP

        # A wide photo lies above the columns, and any other beside them.
        room = inner if wide else _PHOTO
        size = _fitted(photo, room, 2.6)
        y = sheet.picture(_MARGIN, top, size, photo, _WHOLE)
        for box, numbers in numbered_boxes(pieces, marks):
            left, upper = _outline(sheet, _MARGIN, top, size, box, _WHOLE)
            badge = {"boxstyle": "square,pad=0.2", "facecolor": _OUTLINE, "edgecolor": INK, "linewidth": 0.4}
            sheet.text(left + 0.015, max(top, upper - 0.135), 1, numbers, 6.5, weight="bold", bbox=badge)
        for sentence in _totals(explanation, points, total):
            y = sheet.text(_MARGIN, y + 0.07, room, sentence, lines=6)

        left = _MARGIN if wide else _MARGIN + _PHOTO + 2 * _GAP
        step = (_WIDTH - _MARGIN - left + _GAP) / max(len(pieces), 3)
        columns = [left + place * step for place in range(len(pieces))]
        end = _headings(sheet, columns, y + _GAP if wide else top, step - _GAP, pieces, points)
        end = _strips(sheet, columns, end, step - _GAP, explanation, marks)
        return sheet.save(max(y, end) + _MARGIN, kind)


def _number(hundredths: int, sign: str = "") -> str:
    return f"{hundredths / 100:{sign}.2f}".replace("-", "−")


def _totals(explanation: ExplanationData, points: list[int], total: int) -> list[str]:
    sentence = f"The answer gets {_number(total)} points"
    if others := len(explanation.evidence) - len(points):
        sentence += f": {_number(sum(points))} from the evidence shown, and {_number(total - sum(points))} from"
        sentence += f" {others} more {'piece' if others == 1 else 'pieces'}"
    if (rival := explanation.runner_up) is None:
        return [f"{sentence}.", _TERMS]
    odds = f"{_number(round(100 * rival.logit))} points ({summary.percent(rival.probability)})"
    return [f"{sentence}.", f"Next comes {rival.label}, with {odds}.", _TERMS]


def _headings(
    sheet: Sheet, columns: list[float], y: float, width: float, pieces: list[Evidence], points: list[int]
) -> float:
    """Each piece's number, points, bar, finding and terms."""
    largest, ends = max(map(abs, points), default=0) or 1, [y]
    for number, (x, piece, gain) in enumerate(zip(columns, pieces, points), 1):
        colour = _FOR if gain >= 0 else _AGAINST
        sheet.text(x, y, width, str(number), 8, weight="bold")
        below = sheet.text(x + width, y, width, _number(gain, "+"), 8, weight="bold", color=colour, ha="right")
        sheet.rectangle(x, below, width, 0.04, color=_TRACK, linewidth=0)
        sheet.rectangle(x, below, width * abs(gain) / largest, 0.04, color=colour, linewidth=0)
        below = sheet.text(x, below + 0.07, width, summary.finding(piece, True), 6)
        product = f"similarity {_number(round(100 * piece.similarity))} × {_number(round(100 * piece.weight))}"
        below = sheet.text(x, below, width, product, 6, color=_GREY)
        if piece.stability is not None:
            below = sheet.text(x, below, width, f"stable under noise: {piece.stability:.0%}", 6, color=_GREY)
        ends.append(below)
    return max(ends)


def _strips(
    sheet: Sheet,
    columns: list[float],
    y: float,
    width: float,
    explanation: ExplanationData,
    marks: list[dict[str, Any]],
) -> float:
    """Close-ups of the photo, above those of the training patches and their whole photos."""
    geometry, patches = explanation.model.geometry, explanation.patches
    y = _strip(sheet, columns, y, width, "The best match in this photo", [(explanation.picture, one) for one in marks])
    if patches is None or not marks:
        return y
    sources = [patches.sources[piece.prototype] for piece in explanation.evidence[: len(marks)]]
    tiles = [(geometry.from_input(patches.open(one.file), one.aspect), spot(geometry, one.point)) for one in sources]
    y = _strip(sheet, columns, y, width, "The prototype, at the same scale", tiles)
    whole = [(image, one | {"window": _WHOLE}) for image, one in tiles]
    y = _strip(sheet, columns, y, width, "The training photo that it came from", whole)
    return max(sheet.text(x, y + 0.02, width, one.name, 5, color=_GREY) for x, one in zip(columns, sources))


def _strip(sheet: Sheet, columns: list[float], y: float, width: float, caption: str, tiles: list[Tile]) -> float:
    if not tiles:
        return y
    top = y = sheet.text(columns[0], y + 0.06, 4, caption, 6.5, color=_GREY) + 0.02
    for x, (image, marks) in zip(columns, tiles):
        size = _fitted(image, width, min(width, 1.1) if marks["window"] == _WHOLE else width)
        y = max(y, sheet.picture(x, top, size, image, marks["window"]))
        _outline(sheet, x, top, size, marks["box"], marks["window"])
    return y


def _fitted(image: Image.Image, width: float, height: float) -> tuple[float, float]:
    scale = min(width / image.width, height / image.height)
    return image.width * scale, image.height * scale


def _outline(
    sheet: Sheet, x: float, y: float, size: Sequence[float], box: Sequence[float], window: Sequence[float]
) -> tuple[float, float]:
    """Outline `box` on a picture that shows `window`, and return the outline's top left corner."""
    x0, y0, x1, y1 = (
        (x, y)[axis] + size[axis] * (share - window[axis]) / (window[axis + 2] - window[axis])
        for axis, share in zip((0, 1, 0, 1), box)
    )
    edge = [withStroke(linewidth=1.5, foreground=INK)]
    sheet.rectangle(x0, y0, x1 - x0, y1 - y0, fill=False, edgecolor=_OUTLINE, linewidth=0.8, path_effects=edge)
    return x0, y0
