"""Reads photos in class folders, or in one folder with a table of labels."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pinet_timm.data.photos import Photo, printable, split_named
from pinet_timm.data.tables import IMAGE_COLUMN, column_key, read_table
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

# HEIC and JPEG XL are listed so that they are reported as unreadable, not passed over in silence.
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".gif", ".ppm", ".pgm"}
SUFFIXES |= {".heic", ".heif", ".jxl"}
LABEL_COLUMN = ("label", "labels", "class", "class_name", "category", "species", "target", "fine_label", "diagnosis")
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}


def tidy(name: str) -> str:
    """Give a name one spelling. macOS stores accents apart from their letters, and Windows uses backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def list_images(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield every image below `folder`, in a fixed order, following links but not round in circles."""
    real = folder.resolve()
    if real in _above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: tidy(entry.name)):
        path = folder / entry.name
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from list_images(path, _above | {real})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def read_folder(root: Path, group_by: str | None) -> list[Photo]:
    files = {PurePosixPath(tidy(path.relative_to(root).as_posix())): path for path in list_images(root)}
    top = _inside_wrappers(list(files))
    base = root / top
    if table := _label_table(base) or _label_table(root):
        return _from_table(table, None, root, files, group_by)

    paths = {name: name.relative_to(top).parts for name in files}
    masks = {}
    if any(split_named(parts[0]) and len(parts) > 2 for parts in paths.values()):
        masks = {_without_suffix(parts[1:]): files[name] for name, parts in paths.items() if parts[0] == "masks"}
        paths = {name: parts for name, parts in paths.items() if parts[0] != "masks"}
    splits = _split_folders(list(paths.values()), base)
    photos, loose = [], []
    tables = {folder: table for folder in splits if (table := _label_table(base / folder))}
    for folder, table in tables.items():
        photos += _from_table(table, splits[folder], root, files, group_by)
    if group_by not in (None, "folder") and not tables:
        raise PinetError(f"There is no table with a column {group_by!r}. For folders, use --group-by folder.")
    for name, parts in paths.items():
        if parts[0] in tables:
            continue
        inner = parts[1:] if splits else parts
        if len(inner) < 2 or (splits and parts[0] not in splits):
            loose.append(name)
            continue
        group = inner[1] if group_by and len(inner) > 2 else None
        mask = masks.get(_without_suffix(inner))
        photos.append(Photo(str(name), files[name], inner[0], splits.get(parts[0]), mask=mask, group=group))
    if loose and photos:
        logger.warning("Left out %d photos that are in no class folder: %s", len(loose), listing(loose, 3))
    if group_by and not any(photo.group for photo in photos):
        raise PinetError("--group-by folder needs folders inside the class folders, such as CLASS/SITE/photo.jpg.")
    return photos


def _without_suffix(parts: tuple[str, ...]) -> PurePosixPath:
    return PurePosixPath(*parts).with_suffix("")


def _inside_wrappers(names: list[PurePosixPath]) -> PurePosixPath:
    """Step into folders that only wrap the data set, as unzipping leaves them."""
    top = PurePosixPath()
    while names:
        inner = [name.relative_to(top).parts for name in names]
        first = inner[0][0]
        if split_named(first) or any(len(parts) < 3 or parts[0] != first for parts in inner):
            break
        top /= first
    return top


def _split_folders(paths: list[tuple[str, ...]], base: Path) -> dict[str, str]:
    """Find the top folders that are splits. One called `train` that holds photos itself is a class."""
    tops = {parts[0] for parts in paths if len(parts) > 1}
    nested = {parts[0] for parts in paths if len(parts) > 2}
    named = {top: split for top in tops if (split := split_named(top))}
    if not any(top in nested or _label_table(base / top) for top in named):
        if len(named) > 1 and named.keys() == tops:
            raise PinetError(f"{listing(sorted(named))} look like splits, but hold no class folders or labels.csv.")
        return {}
    if others := sorted(tops - named.keys()):
        raise PinetError(
            f"{listing(sorted(named))} look like splits, but {listing(others)} beside them do not. Move those away, "
            "or if all are classes, put them together inside a folder called train."
        )
    return named


def _label_table(folder: Path) -> Path | None:
    tables = sorted(path for path in folder.iterdir() if path.name.lower() in ("metadata.csv", "labels.csv"))
    if len(tables) > 1:
        raise PinetError(f"{folder} has both {listing(path.name for path in tables)}. Keep the one with the labels.")
    return tables[0] if tables else None


def _from_table(
    table: Path, split: str | None, root: Path, files: dict[PurePosixPath, Path], group_by: str | None
) -> list[Photo]:
    here = PurePosixPath(tidy(table.parent.relative_to(root).as_posix()))
    below = [name for name in files if name.is_relative_to(here)]
    finder = NameFinder([str(name.relative_to(here)) for name in below])
    columns: dict[str, tuple[str, ...]] = {"image": IMAGE_COLUMN, "label": LABEL_COLUMN}
    if group_by and group_by != "folder":
        columns[column_key(group_by)] = (column_key(group_by),)
    photos: dict[int, Photo] = {}
    spellings: dict[str, str] = {}
    for row in read_table(table, columns):
        index = finder.find(row.cells["image"])
        label = unicodedata.normalize("NFC", row.cells["label"])
        if index is None:
            raise row.error(f"{row.cells['image']!r} is not the name of exactly one photo in {table.parent}.")
        if not label:
            raise row.error("the label is empty.")
        if spellings.setdefault(label.casefold(), label) != label:
            raise row.error(f"the label {label!r} is also spelt {spellings[label.casefold()]!r}. Use one spelling.")
        if index in photos and photos[index].label != label:
            raise row.error(f"{row.cells['image']} is already labelled {photos[index].label!r}.")
        own_split = split_named(row.cells.get("split", ""))
        if "split" in row.cells and not own_split:
            raise row.error(f"split is {row.cells['split']!r}; it must be train, val or test.")
        name = below[index]
        group = str(name.parent) if group_by == "folder" else row.cells.get(column_key(group_by or ""))
        photos[index] = Photo(str(name), files[name], label, own_split or split, group=group if group_by else None)
    if unlisted := [name for index, name in enumerate(below) if index not in photos]:
        logger.warning("Left out %d photos that %s does not list: %s", len(unlisted), table.name, listing(unlisted, 3))
    return [photos[index] for index in sorted(photos)]


class NameFinder:
    """Finds a photo by a name typed in a table: as it is, or else in another case or without folders or suffix."""

    def __init__(self, names: list[str]) -> None:
        self._exact = {tidy(printable(name)): index for index, name in enumerate(names)}
        self._loose: dict[str, set[int]] = {}
        for name, index in self._exact.items():
            parts = name.casefold().split("/")
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                for key in (tail, tail.rpartition(".")[0]):
                    self._loose.setdefault(key, set()).add(index)

    def find(self, typed: str) -> int | None:
        name = tidy(typed).removeprefix("./")
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(name.casefold(), set()) if name else set()
        return next(iter(matches)) if len(matches) == 1 else None
