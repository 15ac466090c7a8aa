"""An explanation as one PNG: a column for each of the strongest pieces of evidence."""

from typing import Any

from PIL import Image, ImageDraw, ImageFont

from pinet_timm.explanation.evidence import ROWS, ExplanationData
from pinet_timm.geometry import Geometry
from pinet_timm.pages.pictures import spot, with_heat

_TILE, _GAP, _MARGIN, _SIDE = 360, 24, 40, 190
_INK, _GREY, _BAR, _TRACK = "#1c1b22", "#5d5b68", "#4b3fb5", "#e7e5f0"
# Pillow's own font has only Latin letters; these come with most systems and have many more.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf", "arial.ttf")


def _font(size: int) -> Any:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def _fitted(image: Image.Image) -> Image.Image:
    scale = _TILE / max(image.size)
    return image.resize(
        (max(1, round(image.width * scale)), max(1, round(image.height * scale))), Image.Resampling.LANCZOS
    )


def _marked(geometry: Geometry, image: Image.Image, point: list[int]) -> Image.Image:
    marks, pen = spot(geometry, point), ImageDraw.Draw(image)
    x0, y0, x1, y1 = (share * (side - 1) for share, side in zip(marks["box"], image.size * 2))
    x, y = (share * side for share, side in zip(marks["peak"], image.size))
    pen.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=_INK, width=5)
    pen.rectangle((x0, y0, x1, y1), outline="white", width=3)
    pen.ellipse((x - 5, y - 5, x + 5, y + 5), fill="white", outline=_INK, width=2)
    return image


def draw_figure(explanation: ExplanationData, rows: int) -> Image.Image:
    shown, patches = explanation.evidence[: max(1, min(rows, ROWS))], explanation.patches
    geometry, photo = explanation.model.geometry, _fitted(explanation.picture)
    strips = {
        "This part of\nthe photo": [
            _marked(
                geometry, with_heat(photo, explanation.maps[p.prototype]), geometry.in_frame(p.peak, explanation.region)
            )
            for p in shown
        ]
    }
    if patches:
        sources = [patches.sources[piece.prototype] for piece in shown]
        strips["looks like\nthis training\npatch"] = [
            _marked(geometry, _fitted(geometry.from_input(patches.open(source.file), source.aspect)), source.point)
            for source in sources
        ]
    heights = [max(tile.height for tile in strip) for strip in strips.values()]
    width = 2 * _MARGIN + _SIDE + max(len(shown), 3) * (_TILE + _GAP) - _GAP
    sheet = Image.new("RGB", (width, 2 * _MARGIN + 100 + sum(heights) + _GAP * len(heights) + 170), "white")
    pen, large, small = ImageDraw.Draw(sheet), _font(44), _font(26)
    columns = [_MARGIN + _SIDE + index * (_TILE + _GAP) for index in range(len(shown))]

    warning = ", but unlike the photos that the model knows" if explanation.unfamiliar else ""
    pen.text((_MARGIN, _MARGIN), f"{explanation.label}, {explanation.probability:.0%}{warning}", _INK, large)
    y = _MARGIN + 90
    for (caption, strip), height in zip(strips.items(), heights):
        pen.multiline_text((_MARGIN, y + height / 2), caption, _GREY, small, anchor="lm")
        for x, tile in zip(columns, strip):
            sheet.paste(tile, (x + (_TILE - tile.width) // 2, y + (height - tile.height) // 2))
        y += height + _GAP

    pen.multiline_text((_MARGIN, y), "similarity\n× weight", _GREY, small)
    largest = max(abs(piece.contribution) for piece in shown) or 1
    for x, piece in zip(columns, shown):
        pen.text((x, y), f"{piece.similarity:.2f} × {piece.weight:.2f} = {piece.contribution:.2f}", _INK, small)
        pen.rectangle((x, y + 46, x + _TILE, y + 60), _TRACK)
        pen.rectangle(
            (x, y + 46, x + _TILE * abs(piece.contribution) / largest, y + 60),
            _BAR if piece.contribution > 0 else _GREY,
        )
        pen.text((x, y + 68), f"stable under noise: {piece.stability:.0%}", _GREY, small)
    total = sum(piece.contribution for piece in shown)
    others = len(explanation.evidence) - len(shown)
    summary = f"Score {explanation.logit:.2f} = {total:.2f} shown"
    rest = explanation.logit - total
    summary += f" {'-' if rest < 0 else '+'} {abs(rest):.2f} from {others} more prototypes." if others else "."
    if runner_up := explanation.runner_up:
        summary += f" Next: {runner_up.label}, {runner_up.logit:.2f}."
    pen.text((_MARGIN, y + 135), summary, _INK, small)
    return sheet
