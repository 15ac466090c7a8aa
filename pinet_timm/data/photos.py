"""A data set, as plain lists of photos that every layout is read into."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pinet_timm.errors import PinetError, listing

Box = tuple[float, float, float, float]
MAX_CLASSES = 5000

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}


def split_named(name: str) -> str | None:
    """ "train", "val" or "test" for any usual spelling of one, else None."""
    return next((split for split, spellings in _SPLITS.items() if name.strip().lower() in spellings), None)


def _class_order(name: str) -> tuple[list[str | int], str]:
    """Ignoring case, and numbers by value: timm's own scripts number class folders that way."""
    pieces = re.split(r"(\d+)", name.lower())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


@dataclass(frozen=True, eq=False)
class Photo:
    """Annotations are in the pixels of the upright photo.

    Attributes:
        name: its path within the data set, with forward slashes.
        source: the file, or a function that gives the file's bytes.
        split: "train", "val", "test", or None where the data has no split.
        box: x0, y0, x1, y1 of the object.
        parts: x, y and visibility of each part. They only ever score a model.
        group: photos of one group stay on one side of any split that we make.
    """

    name: str
    source: Path | Callable[[], bytes]
    label: str = ""
    split: str | None = None
    box: Box | None = None
    parts: Sequence[Sequence[float]] | None = None
    mask: Path | None = None
    group: str | None = None

    def read(self) -> bytes:
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source()

    @cached_property
    def digest(self) -> str:
        """Identifies the photo by content, whatever it is called and wherever it moves."""
        return hashlib.sha256(self.read()).hexdigest()[:32]


@dataclass
class Data:
    """Labelled photos. `classes` is the layout's own order of names, if it has one, and holds only those in use."""

    name: str
    photos: list[Photo]
    classes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.photos:
            raise PinetError(f"Found no labelled photos in {self.name}. See docs/data.md for the layouts.")
        used = {photo.label for photo in self.photos}
        self.classes = [name for name in self.classes if name in used] or sorted(used, key=_class_order)
        if len(used) > MAX_CLASSES:
            raise PinetError(f"{self.name} has {len(used)} classes; the limit is {MAX_CLASSES}.")

    def split(self, *names: str | None) -> list[Photo]:
        return [photo for photo in self.photos if photo.split in names]

    def only(self, classes: Iterable[str]) -> "Data":
        wanted = set(classes)
        return Data(self.name, [photo for photo in self.photos if photo.label in wanted], self.classes)


def label_indices(photos: Sequence[Photo], names: Sequence[str]) -> list[int]:
    """Each photo's place among a model's label `names`: by name, never by position."""
    index = {name: place for place, name in enumerate(names)}
    if unknown := sorted({photo.label for photo in photos} - index.keys()):
        raise PinetError(f"The model does not know the classes {listing(unknown)}. It knows {listing(names, 5)}.")
    return [index[photo.label] for photo in photos]
