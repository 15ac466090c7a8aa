"""A data set, as plain lists of photos that every layout is read into."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinet_timm.data.formats import UNSUPPORTED, suffix_of
from pinet_timm.data.identity import identify, short_hash
from pinet_timm.data.pixels import reading
from pinet_timm.errors import PinetError, listing

Box = tuple[float, float, float, float]
Source = Path | Callable[[], bytes]
MAX_CLASSES = 5000

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}


def split_named(name: str) -> str | None:
    """Return "train", "val" or "test" for any usual spelling of one, and None for other names."""
    return next((split for split, spellings in _SPLITS.items() if name.strip().lower() in spellings), None)


def _class_order(name: str) -> tuple[list[str | int], str]:
    """Sort names ignoring case, and numbers by value, as timm's own scripts sort class folders."""
    pieces = re.split(r"(\d+)", name.lower())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def printable(name: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, so that the name can be printed and saved."""
    return re.sub("[\ud800-\udfff]", lambda match: f"\\x{ord(match[0]) % 256:02x}", name)


def plain_number(label: str) -> str:
    """Spell `1.0` and `1.0e+00` as `1`, as spreadsheets and numpy write these too. `007` and `1,000` are kept."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE][-+]\d\d?", label) and float(label).is_integer():
        return str(int(float(label)))
    label = unicodedata.normalize("NFKC", label) if re.fullmatch(r"[\d．]+", label) else label
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", label)


@dataclass(frozen=True)
class Boxes:
    """The boxes of a photo, perhaps none. `canvas` is the width and height that they refer to, if their file says."""

    corners: tuple[Box, ...]
    canvas: tuple[float, float] | None = None


@dataclass(eq=False)
class Photo:
    """One photo and what is known about it. Read its annotations through `annotations.py`.

    Attributes:
        name: its path within the data set, with forward slashes.
        source: the file, or a function that gives the file's bytes.
        split: "train", "val", "test", or None where the data has no split.
        box: x0, y0, x1, y1 of the one object, in the upright photo's pixels, as CUB and Stanford Cars give it.
        parts: x, y and visibility of each part. They only ever score a model.
        masks, boxes: whatever is marked on the photo. Several count together.
        group: photos of one group are never both trained on and scored.
    """

    name: str
    source: Source
    label: str = ""
    split: str | None = None
    box: Box | None = None
    parts: Sequence[Sequence[float]] | None = None
    masks: tuple[Source, ...] = ()
    group: str | None = None
    boxes: Boxes | None = None
    _digest: str = field(default="", init=False, repr=False)
    _file_digest: str = field(default="", init=False, repr=False)

    def __post_init__(self) -> None:
        self.name = printable(self.name)

    @property
    def annotated(self) -> bool:
        """Whether it has a mask or boxes. They may be empty, as those of a flawless part are."""
        return bool(self.masks or self.boxes or self.box)

    def read(self) -> bytes:
        if isinstance(self.source, Path) and (suffix := suffix_of(self.source)) in UNSUPPORTED:
            raise OSError(f"{suffix} files are not read. Export it as TIFF, PNG or JPEG")
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source()

    @property
    def digest(self) -> str:
        """A hash of the upright pixels, which stays the same when the file is renamed, tagged or converted."""
        with reading(self.name):
            self._digest = self._digest or identify(self.read()).digest
        return self._digest

    @property
    def file_digest(self) -> str:
        """A hash of the file's bytes, by which an unchanged file is recognised without decoding it."""
        self._file_digest = self._file_digest or short_hash(self.read())
        return self._file_digest

    def remember(self, digest: str, file_digest: str) -> None:
        """Keep hashes that were worked out elsewhere."""
        self._digest, self._file_digest = digest, file_digest


@dataclass
class Data:
    """Labelled photos.

    Attributes:
        classes: the class names that are in use, in the layout's own order if it has one.
        hub_id: the data set's id if it came from the Hub. Any other `name` is the user's own, and may be private.
        layout: where the labels came from, in words.
        passed_over: the name of each file that is not used, and why.
    """

    name: str
    photos: list[Photo]
    classes: list[str] = field(default_factory=list)
    hub_id: str | None = None
    layout: str = "a list of photos"
    passed_over: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = printable(self.name)
        if not self.photos:
            raise PinetError(f"Found no labelled photos in {self.name}. See docs/data.md for the layouts.")
        used = {photo.label for photo in self.photos}
        if garbled := sorted(printable(name) for name in used if printable(name) != name):
            raise PinetError(f"These class names are not UTF-8 text: {', '.join(garbled)}. Rename their folders.")
        self.classes = [name for name in self.classes if name in used] or sorted(used, key=_class_order)
        if len(used) > MAX_CLASSES:
            raise PinetError(f"{self.name} has {len(used)} classes; the limit is {MAX_CLASSES}.")

    def split(self, *names: str | None) -> list[Photo]:
        return [photo for photo in self.photos if photo.split in names]

    def only(self, classes: Iterable[str]) -> Data:
        wanted = set(classes)
        return replace(self, photos=[photo for photo in self.photos if photo.label in wanted])


def label_indices(photos: Sequence[Photo], names: Sequence[str]) -> list[int]:
    """Return the place of each photo's label among a model's label `names`."""
    index = {spell(name): place for spell in (plain_number, str) for place, name in enumerate(names)}
    if unknown := sorted({photo.label for photo in photos} - index.keys()):
        raise PinetError(f"The model does not know the classes {listing(unknown)}. It knows {listing(names, 5)}.")
    return [index[photo.label] for photo in photos]
