"""Reads photos whose labels, and perhaps splits, groups, masks and boxes, are in tables."""

import filecmp
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pinet_timm.data.boxes import sized_box
from pinet_timm.data.files import Name, Tree, tidy
from pinet_timm.data.formats import SUFFIXES
from pinet_timm.data.label_columns import ONE_LABEL, OTHER_TITLES, check_labels, label_columns, label_of
from pinet_timm.data.label_studio import read_cell, read_tasks
from pinet_timm.data.masks import speaks_of_masks
from pinet_timm.data.names import NameFinder, places, split_in
from pinet_timm.data.photos import Box, Boxes, Photo, plain_number, split_named
from pinet_timm.data.tables import CORNERS, IMAGE_COLUMN, LABEL_COLUMN, Row, column_key, read_table
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

_ID_COLUMN: tuple[str, ...] = ("image_id", "image_name", "imageid", "imagename", "image_names", "image_file")
_ID_COLUMN += ("image_url", "img_id", "img_name", "img_path", "file_path", "file_id", "filepaths", "filenames", "fname")
_ID_COLUMN += ("image_filename", "images", "isic_id", "id_code", "id", "name")
_NUMBERED_CORNERS = {title: (title,) for title in ("x1", "y1", "x2", "y2")}
_SIZED: dict[str, tuple[str, ...]] = {
    "x": ("x", "bbox_x", *CORNERS["x0"]),
    "y": ("y", "bbox_y", *CORNERS["y0"]),
    "w": ("w", "bbox_w", "bbox_width", "width"),
    "h": ("h", "bbox_h", "bbox_height", "height"),
}
_UNREAD_MARKS = ("encodedpixels", "encoded_pixels", "rle", "bbox", "bboxes", "boxes", "polygon")
_GROUP_COLUMN = re.compile(r"(patient|lesion|subject|case|study|specimen|animal|individual)_?(id)?")


@dataclass
class Table:
    """A table that names photos. `name` is its path within the data set."""

    name: Name
    rows: list[Row]

    @classmethod
    def read(cls, name: Name, path: Path, image_column: str | None) -> Table:
        titles = [column_key(image_column)] if image_column else [*IMAGE_COLUMN, *_ID_COLUMN]
        if name.suffix.lower() == ".json":
            rows = read_tasks(path)
            if title := next((title for title in titles if rows and title in rows[0].cells), None):
                return cls(name, [replace(row, cells=row.cells | {"image": row.cells[title]}) for row in rows])
            raise PinetError(f"{path} is no Label Studio export of photos. For COCO, give the folder as DATA.")
        hint = f" Its column {image_column!r} was not found." if image_column else " Or name it with --image-column."
        if not (rows := read_table(path, {"image": titles}, hint)):
            raise PinetError(f"{path} has no rows below its header.")
        table = cls(name, rows)
        files = [title for title in rows[0].cells if table._names_files(title) and not speaks_of_masks(title)]
        if not image_column and column_key(rows[0].titles["image"]) in ("id", "name") and len(files) == 1:
            table.rows = [replace(row, cells=row.cells | {"image": row.cells[files[0]]}) for row in rows]
        return table

    @property
    def path(self) -> Path:
        return self.rows[0].path

    @cached_property
    def split(self) -> str | None:
        """The split that the file's name or its folder speaks of."""
        return split_in(self.name.stem) or split_named(self.name.parent.name)

    @property
    def has_label_title(self) -> bool:
        return bool(self.first_of(LABEL_COLUMN + OTHER_TITLES))

    def first_of(self, titles: Sequence[str]) -> str:
        return next((title for title in titles if title in self.rows[0].cells), "")

    def _names_files(self, title: str) -> bool:
        first = next((row.cells[title] for row in self.rows if row.cells[title]), "")
        return Name(first).suffix.lower() in SUFFIXES

    @cached_property
    def split_column(self) -> str:
        """The column `split`, or any other that holds only the names of splits."""
        for title in () if "split" in self.rows[0].cells else self.rows[0].cells:
            if split_named(self.rows[0].cells[title]) and title not in LABEL_COLUMN:
                splits = {split_named(row.cells[title]) for row in self.rows}
                if len(splits) > 1 and None not in splits:
                    return title
        return self.first_of(["split"])

    @cached_property
    def box_columns(self) -> list[str]:
        """The columns of the two corners, or else of one corner and a size."""
        kinds = ([self.first_of(titles) for titles in kind.values()] for kind in (CORNERS, _NUMBERED_CORNERS, _SIZED))
        return next((columns for columns in kinds if all(columns)), [])

    @cached_property
    def mask_column(self) -> str:
        """The column that names mask files. One called `mask` may just as well say who wears one."""
        return next((title for title in self.rows[0].cells if speaks_of_masks(title) and self._names_files(title)), "")

    def free_columns(self, group: str = "") -> list[str]:
        """Return the columns that may hold labels, since they have no other use."""
        taken = {"image", "", group, self.split_column, *self.box_columns}
        free = [title for title in self.rows[0].cells if title not in taken and not self._names_files(title)]
        only_ids = len(free) == 1 and (free[0] in _ID_COLUMN or _GROUP_COLUMN.fullmatch(free[0]))
        return [] if only_ids else free

    def label_columns(self, given: str | None, group: str = "") -> list[str]:
        return label_columns(self.rows, self.free_columns(group), given)

    def split_of(self, row: Row) -> str | None:
        if not self.split_column:
            return self.split
        if not (split := split_named(row.cells[self.split_column])):
            raise row.error(f"split is {row.cells[self.split_column]!r}; it must be train, val or test.")
        return split

    def box(self, row: Row) -> Box | None:
        """Return the row's box. Empty cells and zeros mean that the photo has nothing to mark."""
        if not any(row.cells[column].strip("0.,") for column in self.box_columns):
            return None
        x0, y0, x1, y1 = map(row.number, self.box_columns)
        box = sized_box(x0, y0, x1, y1) if self.box_columns[2] in _SIZED["w"] else (x0, y0, x1, y1)
        if box[2] < box[0] or box[3] < box[1]:
            raise row.error(f"{listing(self.box_columns[2:])} must give the box's far corner, and they lie before it.")
        return box

    def add_box(self, row: Row, photo: Photo) -> None:
        if self.box_columns:
            earlier, box = photo.boxes.corners if photo.boxes else (), self.box(row)
            corners = (*earlier, box) if box else earlier
            # No real box ends within the first pixel, so such numbers are shares of the photo.
            photo.boxes = Boxes(corners, (1, 1) if corners and max(map(max, corners)) <= 1 else None)


class Files:
    """Finds the file that a cell of a table names."""

    def __init__(self, files: Mapping[Name, Path]) -> None:
        self.files, self.names = dict(files), list(files)
        self.finder = NameFinder(list(map(str, files)))

    def fitting(self, typed: str, table: Table, *hints: str | None) -> list[Name]:
        """Return the files that `typed` may mean. `hints` are folders, which settle a tie."""
        if (name := table.name.parent / tidy(typed)) in self.files:
            return [name]
        fits = [self.names[index] for index in self.finder.candidates(typed) or self._as_number(typed)]
        near = [name for name in fits if name.is_relative_to(table.name.parent)]
        fits = near if near or split_named(table.name.parent.name) else fits
        for hint in filter(None, hints):
            fits = [name for name in fits if hint.casefold() in places(name.parts[:-1])] or fits
        if len(fits) > 1 and all(filecmp.cmp(self.files[fits[0]], self.files[one], False) for one in fits[1:]):
            return fits[:1]  # Some downloads hold each folder twice.
        return fits

    def _as_number(self, typed: str) -> list[int]:
        return self.finder.candidates(plain_number(typed)) if plain_number(typed) != typed else []

    def find(self, row: Row, column: str, table: Table, root: Path, *hints: str | None) -> tuple[Name, Path]:
        typed = row.cells[column]
        path = table.path.parent / tidy(typed)
        leads_out = Name(tidy(typed)).is_absolute() or ".." in path.parts
        if leads_out and path.is_file() and not path.resolve().is_relative_to(root.resolve()):
            return Name(tidy(typed)), path
        if len(fits := self.fitting(typed, table, *hints)) != 1:
            missing = "there is none" + ". Check --image-column" * (column == "image" and row is table.rows[0])
            cause = f"it fits {listing(fits, 3)}. Add its folder" if fits else missing
            raise row.error(f"{typed!r} is not the name of exactly one file in {root}: {cause}.")
        return fits[0], self.files[fits[0]]


def read_tables(
    tables: Sequence[Table], tree: Tree, masks: Mapping[Name, Path], label_column: str | None, group_by: str | None
) -> tuple[list[Photo], str]:
    """Return the photos that `tables` list, in the order of their files, and words that describe the layout."""
    named_masks = {id(row): path for table in tables for row, path in _take_named_masks(table, tree, masks)}
    files = Files(tree.images)
    photos: dict[Name, Photo] = {}
    first_rows: dict[str, Row] = {}
    group = column_key(group_by or "")
    for table in tables:
        columns = table.label_columns(label_column, group)
        tree.used.add(table.path)
        if unread := table.first_of(_UNREAD_MARKS):
            logger.warning("The column %s of %s is not read as masks or boxes. See docs/data.md.", unread, table.name)
        for row in table.rows:
            label, split = label_of(row, columns), table.split_of(row)
            if not label and not (split == "test" or "annotator" in row.cells):
                cause = "the label is empty" if len(columns) == 1 else f"none of {listing(columns)} is marked"
                raise row.error(f"{cause}. Label the photo, delete the row, or check --label-column.")
            name, path = files.find(row, "image", table, tree.root, split, label)
            if not label:
                tree.pass_over([path], f"no label in {table.name.name}")
                continue
            first_rows.setdefault(label, row)
            photo = photos.setdefault(name, Photo(str(name), path, label, split))
            if photo.label != label:
                raise row.error(f"{row.cells['image']} is already labelled {photo.label!r}. {ONE_LABEL}")
            if photo.split != split:
                raise row.error(f"{row.cells['image']} is already in the split {photo.split or 'train'}.")
            photo.group = str(name.parent) if group_by == "folder" else row.cells.get(group) if group else None
            photo.masks += (named_masks[id(row)],) if id(row) in named_masks else ()
            photo.boxes = photo.boxes or read_cell(row.cells[columns[0]])[1]
            table.add_box(row, photo)
    check_labels(first_rows)
    if not group_by:
        _suggest_groups(tables[0], len(photos))
    names = ", ".join(str(table.name) for table in tables)
    tree.pass_over(tree.images.values(), f"not listed in {names}")
    order = {name: place for place, name in enumerate(tree.images)}
    layout = f"the column{'s' * (len(columns) > 1)} {listing(columns, 4)} of {names}"
    return [photos[name] for name in sorted(photos, key=lambda name: order.get(name, len(order)))], layout


def _take_named_masks(table: Table, tree: Tree, masks: Mapping[Name, Path]) -> list[tuple[Row, Path]]:
    """Return each row that names a mask, with that file. It is no longer one of `tree.images`."""
    if not (column := table.mask_column):
        return []
    known, others, found = Files(masks), Files(tree.images), []
    for row in (row for row in table.rows if row.cells[column]):
        files = known if known.fitting(row.cells[column], table) else others
        name, path = files.find(row, column, table, tree.root, table.split)
        tree.images.pop(name, None)
        found.append((row, path))
    return found


def annotate(photos: list[Photo], table: Table, tree: Tree, masks: Mapping[Name, Path], group_by: str | None) -> None:
    """Give photos the masks, boxes and groups of a table that is not the source of their labels."""
    tree.pass_over([table.path], "a table that is not the source of the labels")
    group = column_key(group_by or "") if group_by and column_key(group_by) in table.rows[0].cells else ""
    if not (table.box_columns or table.mask_column or group):
        return
    named_masks = {id(row): path for row, path in _take_named_masks(table, tree, masks)}
    taken = set(named_masks.values())
    photos[:] = [photo for photo in photos if photo.source not in taken]
    by_name, files = {Name(photo.name): photo for photo in photos}, Files(tree.images)
    boxed = {photo for photo in photos if photo.boxes}
    for row in table.rows:
        fits = files.fitting(row.cells["image"], table, table.split)
        if len(fits) == 1 and (photo := by_name.get(fits[0])):
            photo.group = row.cells[group] if group else photo.group
            photo.masks += (named_masks[id(row)],) if id(row) in named_masks else ()
            if photo not in boxed:
                table.add_box(row, photo)
            tree.used.add(table.path)


def _suggest_groups(table: Table, photos: int) -> None:
    for column in filter(_GROUP_COLUMN.fullmatch, table.rows[0].cells):
        if 1 < len({row.cells[column] for row in table.rows}) < min(photos, len(table.rows)):
            logger.warning("Photos share a %s. Train with --group-by %s to keep each on one side.", column, column)
