"""Finds where the labels of a folder of photos are, by trying one reader after another."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pinet_timm.data.boxes import Detections, read_detections
from pinet_timm.data.files import Name, Tree
from pinet_timm.data.folders import inside_wrappers, read_class_folders
from pinet_timm.data.given_splits import find_splits
from pinet_timm.data.label_columns import label_of
from pinet_timm.data.label_tables import Files, Table, annotate, read_tables
from pinet_timm.data.names import captured, words
from pinet_timm.data.photos import Photo, split_named
from pinet_timm.data.tables import column_key
from pinet_timm.errors import PinetError, listing

# Each reader gives the photos and words for the layout, or None if the files are not of its kind.
Reading = tuple[list[Photo], str] | None
_USUAL_TABLES = ("labels.csv", "metadata.csv")
_TABLE_WORDS = {"label", "labels", "train", "truth", "groundtruth", "metadata"}
_NUMBERED = r"^(.+?)[_. -]+\(?\d+\)?$"
_LARGEST_UNASKED = 50 * 2**20  # Larger tables hold pixels or features. One that is given as DATA may have any size.


@dataclass(frozen=True)
class Told:
    """What the user has said of the data. These are arguments of `load_data`."""

    image_column: str | None
    label_column: str | None
    group_by: str | None
    labels_from: str | None


class Labeller:
    """Finds the labels of the photos in `tree`, whose `masks` are set aside. `table` is one that was given as DATA."""

    def __init__(self, tree: Tree, masks: Mapping[Name, Path], table: Name | None, told: Told) -> None:
        self.tree, self.masks, self.table, self.told = tree, masks, table, told
        self._names_columns = bool(told.image_column or told.label_column)
        self._refusals: list[PinetError] = []  # why readers gave up, the likeliest cause first

    def read(self) -> tuple[list[Photo], str]:
        """Use the first source of labels that the files have, and add what other files say of the photos."""
        readers = (self._as_told, self._usual_tables, self._class_folders, self._other_tables, self._box_classes)
        photos, layout = next(filter(None, (reader() for reader in readers)), None) or self._one_class()
        for photo in photos:
            if photo.boxes is None and (found := self._detections.get(Name(photo.name))):
                photo.boxes = found.boxes
        for table in () if self.table else self._tables:
            if table.path not in self.tree.used:
                annotate(photos, table, self.tree, self.masks, self.told.group_by)
        return photos, layout

    @cached_property
    def _detections(self) -> dict[Name, Detections]:
        return read_detections(self.tree, list(self.tree.images))

    @cached_property
    def _files(self) -> Files:
        return Files(self.tree.images)

    @cached_property
    def _folder_photos(self) -> list[Photo]:
        try:
            return read_class_folders(self.tree, self.told.group_by)
        except PinetError as error:
            self._refusals.insert(0, error)
            return []

    @cached_property
    def _tables(self) -> list[Table]:
        """The tables, whatever they are called, that have a column of photos."""
        tables = []
        for name, path in self.tree.with_suffix(".csv", ".tsv", ".json").items():
            # A list of answers to hand in, or `pinet predict`'s own, has the very columns of a table of labels.
            if "submission" in name.stem.lower() or not path.is_file() or path.stat().st_size > _LARGEST_UNASKED:
                continue
            try:
                table = self._read_table(name)
            except PinetError as error:
                if name.suffix.lower() != ".json":
                    self._refusals.append(error)
                    self.tree.pass_over([path], f"a table that cannot be read: {error}")
                continue
            if not {"unfamiliar", "rating"} & table.rows[0].cells.keys():
                tables.append(table)
        return tables

    def _read_table(self, name: Name) -> Table:
        return Table.read(name, self.tree.others[name], self.told.image_column)

    def _as_told(self) -> Reading:
        pattern = self.told.labels_from
        if pattern and (self.table or self.told.label_column):
            raise PinetError("The labels come either from a table or from --labels-from. Give one of the two.")
        if self.table:
            return self._from_tables([self._read_table(self.table)])
        if pattern == "folder":
            return self._in_folders(read_class_folders(self.tree, self.told.group_by, insist=True))
        if pattern == "boxes":
            if not (reading := self._box_classes()):
                raise PinetError(f"--labels-from boxes found no Pascal VOC, COCO or YOLO boxes in {self.tree.root}.")
            return reading
        if not pattern:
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
            if name.name.lower() in _USUAL_TABLES:
                found[name.parent].append(name)
        folders = [folder for folder in (top, Name()) if folder in found][:1]
        folders = folders or [folder for folder in found if folder.parent == top and split_named(folder.name)]
        if both := next((found[folder] for folder in folders if len(found[folder]) > 1), None):
            raise PinetError(f"There are both {listing(both)}. Give the one with the labels as DATA.")
        tables = [self._read_table(found[folder][0]) for folder in folders]
        if not tables:
            return None
        # Beside class folders, a `metadata.csv` with no column that is plainly the label may be about anything.
        vague = tables[0].name.stem.lower() == "metadata" and not tables[0].has_label_title
        if vague and (reading := self._class_folders()):
            return reading
        photos, layout = self._from_tables(tables)
        if split_named(folders[0].name):  # The splits that have no table may have class folders.
            photos += [p for p in self._folder_photos if not any(map(Name(p.name).is_relative_to, folders))]
        return photos, layout

    def _class_folders(self) -> Reading:
        labels = {Name(photo.name): photo.label for photo in self._folder_photos}
        classes = set(labels.values())
        if len(classes) < 2 or self._names_columns:
            return None
        for table in self._tables:
            if self._cuts_across(table, labels):
                raise PinetError(
                    f"The labels may be the folders {listing(sorted(classes), 3)}, or in {table.name}. "
                    f"Pass --labels-from folder, or give {table.path} as DATA."
                )
        return self._in_folders(self._folder_photos)

    def _cuts_across(self, table: Table, folders: Mapping[Name, str]) -> bool:
        """Tell whether a table has labels of its own, which mix within a folder. The folders may be mere batches."""
        if table.box_columns:
            return False
        named = not _TABLE_WORDS.isdisjoint(words(table.name.stem))
        candidates = [[title] for title in table.free_columns(column_key(self.told.group_by or ""))] if named else []
        with suppress(PinetError):
            columns = table.label_columns(None)
            candidates = [columns] if len(columns) > 1 or table.has_label_title else candidates
        fits = [(row, self._files.fitting(row.cells["image"], table)) for row in table.rows] if candidates else []
        rows = [(row, folders[names[0]]) for row, names in fits if len(names) == 1 and names[0] in folders]

        def mixes(columns: list[str]) -> bool:
            with suppress(PinetError):
                pairs = {(folder, label_of(row, columns)) for row, folder in rows}
                return len(pairs) > len({folder for folder, _ in pairs}) and all(a != b for a, b in pairs)
            return True

        return bool(rows) and all(map(mixes, candidates))

    def _in_folders(self, photos: list[Photo]) -> tuple[list[Photo], str]:
        self.tree.pass_over(self.tree.images.values(), "in no class folder")
        return photos, "class folders"

    def _other_tables(self) -> Reading:
        """One table of labels, or one for each split, as competitions and labelling tools give them."""
        by_split, columns = defaultdict(list), {}
        for table in self._tables:
            try:
                columns[table.name] = table.label_columns(self.told.label_column, column_key(self.told.group_by or ""))
                self._files.find(table.rows[0], "image", table, self.tree.root, table.split)
                by_split[table.split].append(table)
            except PinetError as error:
                self._refusals.insert(0 if table.split != "test" else len(self._refusals), error)
        training = by_split[None] + by_split["train"]
        if not training and self._refusals:
            return None
        # An unlabelled `test.csv` may have one other column, which is not its labels.
        tables = [table for some in by_split.values() for table in some]
        if len(training) == 1:
            tables = [table for table in tables if set(columns[table.name]) <= set(columns[training[0].name])]
        if len(training) > 1 or len(tables) > len({table.split for table in tables}):
            raise PinetError(f"Each of {listing(table.name for table in tables)} holds labels. Give one as DATA.")
        return self._from_tables(tables) if tables else None

    def _from_tables(self, tables: list[Table]) -> tuple[list[Photo], str]:
        photos, layout = read_tables(tables, self.tree, self.masks, self.told.label_column, self.told.group_by)
        find_splits(photos, self.tree)
        return photos, layout

    def _box_classes(self) -> Reading:
        """A detection set, which is one for classification too if each photo's boxes are of one class."""
        classes = {name: one.classes for name, one in self._detections.items() if one.classes}
        if self.told.label_column or not classes:
            return None
        if mixed := [name for name, some in classes.items() if len(some) > 1]:
            raise PinetError(
                f"This is a detection set: {len(mixed)} photos have boxes of several classes, such as {mixed[0]} with "
                f"{listing(sorted(classes[mixed[0]]))}, and a model gives each photo one class. {self._ways_to_label()}"
            )
        labels = {name: min(classes[name]) if name in classes else None for name in self.tree.images}
        # The names may say more than the boxes do: `Abyssinian_12.jpg` has a box called `cat`.
        pairs = {(captured(_NUMBERED, name.stem, ""), labels[name]) for name in classes}
        found = set().union(*classes.values())
        finer = len(pairs) == len({first for first, _ in pairs} - {None}) > len(found)
        if self.told.labels_from != "boxes" and (finer or len(classes) < 0.8 * len(labels)):
            raise PinetError(
                f"{len(classes)} of {len(labels)} photos have boxes, of {listing(sorted(found))}. "
                f"If those are the classes, pass --labels-from boxes. {self._ways_to_label()}"
            )
        self.tree.pass_over(self.tree.images.values(), "no box gives it a class")
        return self._labelled(labels), f"the classes of {self._detections[min(classes)].format} boxes"

    def _one_class(self) -> tuple[list[Photo], str]:
        """Test photos may all be of one class. Anything else that is left has no labels."""
        if self._folder_photos and not (self._names_columns or self._tables):
            return self._in_folders(self._folder_photos)
        causes = [f"Found no labelled photos in {self.tree.root}.", *map(str, self._refusals[:1])]
        if self._names_columns and not self._refusals:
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
        photos = [Photo(str(name), self.tree.images[name], label) for name, label in labels.items() if label]
        for photo in photos:
            found = self._detections.get(Name(photo.name))
            photo.split = found.split if found else None
            photo.group = str(Name(photo.name).parent) if self.told.group_by == "folder" else None
        find_splits(photos, self.tree)
        return photos
