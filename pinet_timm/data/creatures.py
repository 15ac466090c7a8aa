"""Draws the demo data set: creatures whose kind shows in four parts, saved in the CUB layout with parts and masks."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pinet_timm.errors import PinetError

PARTS = ("eye", "beak", "crest", "wing", "tail", "feet")
_RED, _BLUE, _GOLD, _GREEN = (214, 58, 47), (38, 98, 200), (245, 190, 30), (30, 150, 90)
_VIOLET, _DARK, _WHITE = (140, 70, 180), (40, 36, 44), (250, 250, 245)

# Crest (shape, colour), beak (length, colour), wing (pattern, colour), tail (feathers, colour).
KINDS: dict[str, tuple[Any, ...]] = {
    "Red-crested Spotwing": (("spikes", _RED), (0.16, _GOLD), ("spots", _BLUE), (3, _GREEN)),
    "Long-billed Barwing": (("ball", _GREEN), (0.30, _RED), ("bars", _GOLD), (2, _BLUE)),
    "Golden Fantail": (("plume", _BLUE), (0.12, _DARK), ("ring", _RED), (5, _GOLD)),
    "Violet Pintail": (("ball", _GOLD), (0.22, _BLUE), ("spots", _GREEN), (1, _VIOLET)),
}
_CANVAS = 448


class _Pen:
    """Draws in the creature's own coordinates, on the picture and on its mask at once."""

    def __init__(self, picture: Image.Image, random: np.random.Generator) -> None:
        self.mask = Image.new("L", picture.size)
        self.targets = ImageDraw.Draw(picture), ImageDraw.Draw(self.mask)
        self.scale = _CANVAS * random.uniform(0.5, 0.62)
        self.turn, self.side = random.uniform(-0.3, 0.3), random.choice([-1, 1])
        self.centre = _CANVAS * (0.5 + random.uniform(-0.06, 0.06, 2))

    def place(self, x: float, y: float) -> tuple[float, float]:
        cos, sin = math.cos(self.turn), math.sin(self.turn)
        return (
            self.centre[0] + self.side * self.scale * (x * cos - y * sin),
            self.centre[1] + self.scale * (x * sin + y * cos),
        )

    def shape(self, colour: Any, *corners: tuple[float, float]) -> None:
        outline = [self.place(*corner) for corner in corners]
        self.targets[0].polygon(outline, fill=tuple(colour))
        self.targets[1].polygon(outline, fill=255)

    def oval(self, colour: Any, x: float, y: float, long: float, short: float, angle: float = 0) -> None:
        turns = np.linspace(0, 2 * math.pi, 40)
        rim = (long * np.cos(turns) + 1j * short * np.sin(turns)) * np.exp(1j * angle) + complex(x, y)
        self.shape(colour, *zip(rim.real, rim.imag))


def _background(random: np.random.Generator) -> Image.Image:
    blobs = random.normal(random.uniform(170, 215) + random.uniform(-15, 15, 3), 9, (5, 5, 3))
    picture = Image.fromarray(blobs.clip(0, 255).astype(np.uint8)).resize((_CANVAS,) * 2, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    for _ in range(7):
        x, y, radius = *random.uniform(0, _CANVAS, 2), random.uniform(8, 34)
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(random.integers(155, 205, 3)))
    return picture


def _creature(pen: _Pen, kind: tuple[Any, ...], random: np.random.Generator) -> list[tuple[float, float]]:
    """Draw one creature, and return where its PARTS are."""
    (crest, crest_colour), (beak, beak_colour), (wing, wing_colour), (feathers, tail_colour) = kind
    body = (random.uniform(95, 150) * np.array([1, random.uniform(0.8, 1), random.uniform(0.6, 1)])).astype(int)
    for feather in range(feathers):
        angle = 0.25 + (feather - (feathers - 1) / 2) * (1.3 / max(feathers, 2))
        pen.oval(tail_colour, -0.3 - 0.17 * math.cos(angle), 0.03 - 0.17 * math.sin(angle), 0.18, 0.035, angle)
    for x in (-0.08, 0.08):
        pen.oval(_DARK, x, 0.36, 0.012, 0.13)
        pen.oval(_DARK, x + 0.03, 0.48, 0.065, 0.014)
    pen.oval(body, 0, 0.08, 0.34, 0.22)
    if crest == "spikes":
        for x in (0.19, 0.27, 0.35):
            pen.shape(crest_colour, (x - 0.05, -0.3), (x - 0.03, -0.52), (x + 0.05, -0.3))
    elif crest == "ball":
        pen.oval(_DARK, 0.26, -0.38, 0.01, 0.07)
        pen.oval(crest_colour, 0.26, -0.46, 0.065, 0.065)
    else:
        pen.oval(crest_colour, 0.2, -0.43, 0.14, 0.05, 0.8)
    pen.shape(beak_colour, (0.39, -0.26), (0.42 + beak, -0.18), (0.39, -0.13))
    pen.oval(body, 0.28, -0.2, 0.15, 0.15)
    pen.oval(_WHITE, 0.32, -0.23, 0.042, 0.042)
    pen.oval(_DARK, 0.33, -0.23, 0.022, 0.022)
    pen.oval(wing_colour, -0.04, 0.08, 0.19, 0.115)
    if wing == "spots":
        for x, y in ((-0.14, 0.08), (-0.04, 0.03), (-0.04, 0.13), (0.06, 0.08)):
            pen.oval(_WHITE, x, y, 0.028, 0.028)
    elif wing == "bars":
        for x in (-0.12, -0.04, 0.04):
            pen.oval(_DARK, x, 0.08, 0.016, 0.095)
    else:
        pen.oval(_WHITE, -0.04, 0.08, 0.075, 0.075)
        pen.oval(_DARK, -0.04, 0.08, 0.04, 0.04)
    spots = (0.32, -0.23), (0.42 + beak / 2, -0.19), (0.25, -0.44), (-0.04, 0.08), (-0.48, -0.01), (0.02, 0.45)
    return [pen.place(*spot) for spot in spots]


def draw_creatures(folder: str | Path, train: int = 24, test: int = 10, size: int = 224, seed: int = 0) -> Path:
    """Write `train` and `test` pictures of each kind, `size` pixels square, to `folder`.

    No file is ever replaced. The folder must be new or empty, or hold nothing but this same drawing or a part of it.
    """
    folder = Path(folder).expanduser()
    drawing = {folder / name: content for name, content in _draw(train, test, size, seed)}
    present = [
        path for path in (folder, *folder.rglob("*")) if path.is_file() or (path.is_symlink() and path != folder)
    ]
    if any(
        not path.is_file() or path.read_bytes() != drawing.get(path) for path in present if path.name != ".DS_Store"
    ):
        raise PinetError(f"{folder} already holds other files than this drawing. Choose a new or empty folder.")
    for path, content in drawing.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder


def _draw(train: int, test: int, size: int, seed: int) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file."""
    random = np.random.default_rng(seed)
    files: dict[str, list[str]] = {
        "classes": [f"{number} {name}" for number, name in enumerate(KINDS, 1)],
        "parts/parts": [f"{number} {name}" for number, name in enumerate(PARTS, 1)],
    }
    key = 0
    for label, (name, kind) in enumerate(KINDS.items(), 1):
        for index in range(train + test):
            key += 1
            picture = _background(random)
            pen = _Pen(picture, random)
            parts = np.array(_creature(pen, kind, random)) * size / _CANVAS
            file = f"{name}/{index:03}.png"
            mask = pen.mask.resize((size, size), Image.Resampling.BOX)
            for kept, image in (
                ("images", picture.resize((size, size), Image.Resampling.LANCZOS)),
                ("segmentations", mask),
            ):
                image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
                yield f"{kept}/{file}", buffer.getvalue()
            x0, y0, x1, y1 = mask.getbbox() or (0, 0, size, size)
            lines: dict[str, list[Any]] = {
                "images": [file],
                "image_class_labels": [label],
                "train_test_split": [int(index < train)],
                "bounding_boxes": [f"{x0} {y0} {x1 - x0} {y1 - y0}"],
                "parts/part_locs": [
                    f"{part} {x:.1f} {y:.1f} {int(0 <= x < size and 0 <= y < size)}"
                    for part, (x, y) in enumerate(parts, 1)
                ],
            }
            for table, rows in lines.items():
                files.setdefault(table, []).extend(f"{key} {row}" for row in rows)
    for table, rows in files.items():
        yield f"{table}.txt", ("\n".join(rows) + "\n").encode()
