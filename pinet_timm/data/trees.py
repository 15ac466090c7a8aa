"""Reads a folder of photos: sets the masks aside, finds where the labels are, and adds the annotations."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from pathlib import Path

from pinet_timm.data.boxes import Detections, read_detections
from pinet_timm.data.files import Name, Tree
from pinet_timm.data.folders import inside_wrappers, read_class_folders
from pinet_timm.data.label_columns import OTHER_TITLES, label_of
from pinet_timm.data.label_tables import USUAL_TABLES, Files, Table, read_tables
from pinet_timm.data.names import NameFinder, captured, split_in
from pinet_timm.data.photos import Photo, split_named
from pinet_timm.data.tables import LABEL_COLUMN, column_key
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

# Each reader gives the photos and words for the layout, or None if the files are not of its kind.
Reading = tuple[list[Photo], str] | None
_NUMBERED = r"^(.+?)[_. -]+\(?\d+\)?$"
_LARGEST_UNASKED = 50 * 2**20  # Larger tables hold pixels or features. One that is given as DATA may have any size.


@dataclass
class Labeller:
    """Finds the labels of the photos in `tree`. The other fields are the arguments of `load_data`."""

    tree: Tree
    masks: Mapping[Name, Path]
    table: Name | None
    image_column: str | None
    label_column: str | None
    group_by: str | None
    labels_from: str | None

    def read(self) -> tuple[list[Photo], str]:
        """Use the first source of labels that the files have, and add the boxes."""
        self._refusals: list[PinetError] = []
        readers = (self._as_told, self._usual_tables, self._class_folders, self._other_tables, self._box_classes)
        photos, layout = next(filter(None, (reader() for reader in readers)), None) or self._one_class()
        self._add_boxes(photos)
        return photos, layout

    @cached_property
    def _detections(self) -> dict[Name, Detections]:
        return read_detections(self.tree, list(self.tree.images))

    @cached_property
    def _tables(self) -> list[Table]:
        """The tables, whatever they are called, that name photos of this tree."""
        tables = []
        for name, path in self.tree.with_suffix(".csv", ".tsv", ".json").items():
            # A list of answers to hand in, or `pinet predict`'s own, has the very columns of a table of labels.
            if "submission" in name.stem.lower() or not path.is_file() or path.stat().st_size > _LARGEST_UNASKED:
                continue
            try:
                table = Table.read(name, path, self.image_column)
            except PinetError as error:
                self._refusals += [error] if name.suffix.lower() != ".json" else []
                continue
            if not {"unfamiliar", "rating"} & table.rows[0].cells.keys():
                tables.append(table)
        return tables

    @cached_property
    def _files(self) -> Files:
        return Files(self.tree.images)

    def _as_told(self) -> Reading:
        if self.labels_from and (self.table or self.label_column):
            raise PinetError("The labels come either from a table or from --labels-from. Give one of the two.")
        if self.table:
            return self._from_tables([Table.read(self.table, self.tree.others[self.table], self.image_column)])
        if self.labels_from == "folder":
            return self._in_folders(read_class_folders(self.tree, self.group_by, insist=True))
        if self.labels_from == "boxes":
            return self._box_classes()
        if not (pattern := self.labels_from):
            return None
        labels = {name: captured(pattern, str(name), "--labels-from") for name in self.tree.images}
        if labels and not any(labels.values()):
            raise PinetError(f"--labels-from {pattern} matches none of the photos' names: {listing(labels, 3)}.")
        self.tree.pass_over(self.tree.images.values(), "its name does not match --labels-from")
        return self._labelled(labels), f"the photos' names, by {pattern}"

    def _usual_tables(self) -> Reading:
        """A `labels.csv` or `metadata.csv` at the top, or one in each split folder."""
        top, found = inside_wrappers(list(self.tree.images)), defaultdict(list)
        for name in self.tree.others:
            if name.name.lower() in USUAL_TABLES:
                found[name.parent].append(name)
        folders = [folder for folder in (top, Name()) if folder in found][:1]
        folders = folders or [folder for folder in found if folder.parent == top and split_named(folder.name)]
        for folder in folders:
            if len(found[folder]) > 1:
                raise PinetError(f"There are both {listing(found[folder])}. Give the one with the labels as DATA.")
        if not folders:
            return None
        names = [found[folder][0] for folder in folders]
        photos, layout = self._from_tables([Table.read(n, self.tree.others[n], self.image_column) for n in names])
        if split_named(folders[0].name):  # The splits that have no table may have class folders.
            photos += [p for p in self._folder_photos if not any(map(Name(p.name).is_relative_to, folders))]
        return photos, layout

    @cached_property
    def _folder_photos(self) -> list[Photo]:
        try:
            return read_class_folders(self.tree, self.group_by)
        except PinetError as error:
            self._refusals.insert(0, error)
            return []

    def _class_folders(self) -> Reading:
        labels = {Name(photo.name): photo.label for photo in self._folder_photos}
        classes = set(labels.values())
        if len(classes) < 2 or self.label_column or self.image_column:
            return None
        for table in self._tables:
            if self._cuts_across(table, labels):
                raise PinetError(
                    f"The folders {listing(sorted(classes), 3)} and the labels in {table.name} disagree. "
                    f"Give {table.path} as DATA, or pass --labels-from folder."
                )
        return self._in_folders(self._folder_photos)

    def _cuts_across(self, table: Table, folders: Mapping[Name, str]) -> bool:
        """Tell whether a table has labels of its own, which mix within a folder. The folders may be mere batches."""
        said = defaultdict(set)
        with suppress(PinetError):
            columns = table.label_columns(None)
            if not table.box_columns and (len(columns) > 1 or columns[0] in LABEL_COLUMN + OTHER_TITLES):
                for row in table.rows:
                    if len(fits := self._files.fitting(row.cells["image"], table)) == 1 and fits[0] in folders:
                        said[folders[fits[0]]].add(label_of(row, columns))
        return any(len(labels) > 1 for labels in said.values()) and said.keys().isdisjoint(set().union(*said.values()))

    def _in_folders(self, photos: list[Photo]) -> tuple[list[Photo], str]:
        self.tree.pass_over(self.tree.images.values(), "in no class folder")
        return photos, "class folders"

    def _other_tables(self) -> Reading:
        """One table of labels, or one for each split, as competitions and labelling tools give them."""
        by_split = defaultdict(list)
        for table in self._tables:
            try:
                table.label_columns(self.label_column, column_key(self.group_by or ""))
                self._files.find(table.rows[0], "image", table, self.tree.root, table.split)
                by_split[table.split].append(table)
            except PinetError as error:
                self._refusals.insert(0 if table.split != "test" else len(self._refusals), error)
                self.tree.pass_over([table.path], "a table in which no labels of these photos were found")
        tables = [table for some in by_split.values() for table in some]
        if len(tables) > len(by_split) or (None in by_split and "train" in by_split):
            raise PinetError(f"Each of {listing(table.name for table in tables)} holds labels. Give one as DATA.")
        if not {None, "train"} & by_split.keys() and self._refusals:
            return None
        return self._from_tables(tables) if tables else None

    def _from_tables(self, tables: list[Table]) -> tuple[list[Photo], str]:
        photos, layout = read_tables(tables, self.tree, self.masks, self.label_column, self.group_by)
        if not any(photo.split for photo in photos) and any(splits := _splits_of_folders(photos)):
            if tables[0].name.name.lower() in USUAL_TABLES:
                logger.warning("%s has no split column, so its train and test folders are pooled.", tables[0].name)
            else:
                for photo, split in zip(photos, splits):
                    photo.split = split
        return photos, layout

    def _box_classes(self) -> Reading:
        """A detection set, which is one for classification too if each photo's boxes are of one class."""
        classes = {name: one.classes for name, one in self._detections.items() if one.classes}
        if self.label_column or not classes:
            return None
        if mixed := [name for name, some in classes.items() if len(some) > 1]:
            raise PinetError(
                f"This is a detection set: {len(mixed)} photos have boxes of several classes, such as {mixed[0]} with "
                f"{listing(sorted(classes[mixed[0]]))}, and a model gives each photo one class. {self._ways_to_label()}"
            )
        labels = {name: min(classes[name]) if name in classes else None for name in self.tree.images}
        pairs = {(captured(_NUMBERED, name.stem, ""), labels[name]) for name in classes}
        finer = len(pairs) == len({first for first, _ in pairs} - {None}) > len({label for _, label in pairs})
        if self.labels_from != "boxes" and (finer or len(classes) < 0.8 * len(labels)):
            raise PinetError(
                f"{len(classes)} of {len(labels)} photos have boxes, of {listing(sorted({one for _, one in pairs}))}. "
                f"If those are the classes, pass --labels-from boxes. {self._ways_to_label()}"
            )
        self.tree.pass_over(self.tree.images.values(), "no box gives it a class")
        return self._labelled(labels), f"the classes of {self._detections[min(classes)].format} boxes"

    def _one_class(self) -> tuple[list[Photo], str]:
        """Test photos may all be of one class. Anything else that is left has no labels."""
        if self._folder_photos and not (self.label_column or self.image_column or self._tables):
            return self._in_folders(self._folder_photos)
        causes = [f"Found no labelled photos in {self.tree.root}.", *map(str, self._refusals[:1])]
        if (self.label_column or self.image_column) and not self._refusals:
            causes.append("There is no table for --image-column and --label-column to apply to.")
        if sheets := list(self.tree.with_suffix(".xlsx", ".xls", ".ods")):
            causes.append(f"If {sheets[0]} holds the labels, save it as CSV.")
        if not self.tree.images and (suffixes := sorted({name.suffix for name in self.tree.others})):
            causes.append(f"It holds only files of the kinds {listing(suffixes)}.")
        raise PinetError(" ".join([*causes, self._ways_to_label()]))

    def _ways_to_label(self) -> str:
        found = {captured(_NUMBERED, name.stem, "") for name in self.tree.images} - {None}
        if 1 < len(found) <= len(self.tree.images) / 2:
            return f"--labels-from '{_NUMBERED}' reads {listing(sorted(map(str, found)), 3)} from the photos' names."
        return "Give a CSV file of labels as DATA, sort the photos into class folders, or pass --labels-from REGEX."

    def _labelled(self, labels: Mapping[Name, str | None]) -> list[Photo]:
        """Make photos, split by their folders, by COCO's files, or by lists such as VOC's `train.txt`."""
        photos = [Photo(str(name), self.tree.images[name], label) for name, label in labels.items() if label]
        for photo, split in zip(photos, _splits_of_folders(photos)):
            found = self._detections.get(Name(photo.name))
            photo.split = split or (found.split if found else None)
            photo.group = str(Name(photo.name).parent) if self.group_by == "folder" else None
        if not any(photo.split for photo in photos):
            finder = NameFinder([photo.name for photo in photos])
            lists = {n: p for n, p in self.tree.with_suffix(".txt").items() if re.fullmatch("[a-z]+", n.stem)}
            for name in sorted(lists, key=lambda name: name.stem != "trainval"):  # val.txt then takes its share
                for line in lists[name].read_text("utf-8-sig", "replace").splitlines() if split_in(name.stem) else ():
                    if len(fits := finder.candidates(line.strip()) or finder.candidates(line.split(" ")[0])) == 1:
                        photos[fits[0]].split = split_in(name.stem)
                        self.tree.used.add(lists[name])
        return photos

    def _add_boxes(self, photos: list[Photo]) -> None:
        for photo in photos:
            if photo.boxes is None and (found := self._detections.get(Name(photo.name))):
                photo.boxes = found.boxes
        bare = {Name(photo.name): photo for photo in photos if photo.boxes is None}
        for table in self._tables if not self.table else ():
            if table.box_columns and table.path not in self.tree.used:
                for row in table.rows:
                    fits = self._files.fitting(row.cells["image"], table, table.split)
                    if len(fits) == 1 and fits[0] in bare:
                        table.add_box(row, bare[fits[0]])
                        self.tree.used.add(table.path)


def _splits_of_folders(photos: list[Photo]) -> list[str | None]:
    """Return the split that each photo's folders speak of. Those that hold all the photos say nothing."""
    folders = [Name(photo.name).parts[:-1] for photo in photos]
    shared = len(commonprefix(folders))
    return [split_in(*parts[shared:]) for parts in folders]
