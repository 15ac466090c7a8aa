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
from pinet_timm.data.label_columns import ONE_LABEL, check_labels, label_columns, label_of
from pinet_timm.data.label_studio import read_cell, read_tasks
from pinet_timm.data.names import NameFinder, places, split_in
from pinet_timm.data.photos import Box, Boxes, Photo, plain_number, split_named
from pinet_timm.data.tables import CORNERS, IMAGE_COLUMN, Row, column_key, read_table
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

USUAL_TABLES = ("labels.csv", "metadata.csv")
MASK_COLUMN = ("mask", "masks", "mask_path", "mask_file", "mask_name", "mask_filename", "segmentation", "annotation")
_ID_COLUMN = ("image_id", "image_name", "imageid", "imagename", "image_names", "image_file", "image_filename")
_ID_COLUMN += ("image_url", "img_id", "img_name", "img_path", "file_path", "file_id", "filepaths", "filenames", "fname")
_ID_COLUMN += ("images", "isic_id", "id_code", "id", "name")
_SIZED = {"x": ("x", "bbox_x", *CORNERS["x0"]), "y": ("y", "bbox_y", *CORNERS["y0"])}
_SIZED |= {"w": ("w", "bbox_w", "bbox_width", "width"), "h": ("h", "bbox_h", "bbox_height", "height")}
_GROUP_COLUMN = re.compile(r"(patient|lesion|subject|case|study|specimen|animal|individual)_?(id)?")


@dataclass
class Table:
    """A table that names photos. `name` is its path within the data set."""

    name: Name
    rows: list[Row]

    @classmethod
    def read(cls, name: Name, path: Path, image_column: str | None) -> "Table":
        titles = [column_key(image_column)] if image_column else [*IMAGE_COLUMN, *_ID_COLUMN]
        if name.suffix.lower() == ".json":
            rows = read_tasks(path)
            if title := next((title for title in titles if rows and title in rows[0].cells), None):
                return cls(name, [replace(row, cells=row.cells | {"image": row.cells[title]}) for row in rows])
            raise PinetError(f"{path} is no Label Studio export of photos. For COCO, give the folder as DATA.")
        hint = f" Its column {image_column!r} was not found." if image_column else " Or name it with --image-column."
        if not (rows := read_table(path, {"image": titles}, hint)):
            raise PinetError(f"{path} has no rows below its header.")
        return cls(name, rows)

    @property
    def path(self) -> Path:
        return self.rows[0].path

    @cached_property
    def split(self) -> str | None:
        """The split that the file's name or its folder speaks of."""
        return split_in(self.name.stem) or split_named(self.name.parent.name)

    def _first(self, titles: Sequence[str]) -> str:
        return next((title for title in titles if title in self.rows[0].cells), "")

    @cached_property
    def box_columns(self) -> list[str]:
        """The columns of the two corners, or else of one corner and a size."""
        kinds = ([self._first(titles) for titles in kind.values()] for kind in (CORNERS, _SIZED))
        return next((columns for columns in kinds if all(columns)), [])

    @cached_property
    def mask_column(self) -> str:
        """The column that names mask files. One called `mask` may just as well say who wears one."""
        column = self._first(MASK_COLUMN)
        names_files = column and any(Name(row.cells[column]).suffix.lower() in SUFFIXES for row in self.rows)
        return column if names_files else ""

    def label_columns(self, given: str | None, group: str = "") -> list[str]:
        taken = {"image", "split", "", group, self.mask_column, *self.box_columns}
        free = [title for title in self.rows[0].cells if title not in taken]
        if free == [self._first(_ID_COLUMN)] or (len(free) == 1 and _GROUP_COLUMN.fullmatch(free[0])):
            free = []
        return label_columns(self.rows, free, given, self.name.name.lower() in USUAL_TABLES)

    def box(self, row: Row) -> Box | None:
        """Return the row's box. Empty cells and zeros mean that the photo has nothing to mark."""
        if not any(row.cells[column].strip("0.,") for column in self.box_columns):
            return None
        x0, y0, x1, y1 = map(row.number, self.box_columns)
        box = (x0, y0, x1, y1) if self.box_columns[2] in CORNERS["x1"] else sized_box(x0, y0, x1, y1)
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
            cause = f"it fits {listing(fits, 3)}. Add its folder" if fits else "there is none. Check --image-column"
            raise row.error(f"{typed!r} is not the name of exactly one photo in {root}: {cause}.")
        return fits[0], self.files[fits[0]]


def read_tables(
    tables: Sequence[Table], tree: Tree, masks: Mapping[Name, Path], label_column: str | None, group_by: str | None
) -> tuple[list[Photo], str]:
    """Return the photos that `tables` list, in the order of their files, and words that describe the layout."""
    mask_files, any_files = Files(masks), Files(tree.images)
    named_masks = {}
    for table in (table for table in tables if table.mask_column):
        for row in (row for row in table.rows if row.cells[table.mask_column]):
            files = mask_files if mask_files.fitting(row.cells[table.mask_column], table) else any_files
            name, named_masks[id(row)] = files.find(row, table.mask_column, table, tree.root, table.split)
            tree.images.pop(name, None)
    files = Files(tree.images) if named_masks else any_files

    photos: dict[Name, Photo] = {}
    first_rows: dict[str, Row] = {}
    group = column_key(group_by or "")
    for table in tables:
        columns = table.label_columns(label_column, group)
        tree.used.add(table.path)
        for row in table.rows:
            label, split = label_of(row, columns), _split_of(row) or table.split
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


def _split_of(row: Row) -> str | None:
    split = split_named(row.cells.get("split", ""))
    if "split" in row.cells and not split:
        raise row.error(f"split is {row.cells['split']!r}; it must be train, val or test.")
    return split


def _suggest_groups(table: Table, photos: int) -> None:
    for column in filter(_GROUP_COLUMN.fullmatch, table.rows[0].cells):
        if 1 < len({row.cells[column] for row in table.rows}) < min(photos, len(table.rows)):
            logger.warning("Photos share a %s. Train with --group-by %s to keep each on one side.", column, column)
