"""Reads the boxes of Pascal VOC, COCO and YOLO files, with the classes that they name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import yaml

from pinet_timm.data.files import Name, Tree
from pinet_timm.data.names import NameFinder, Owners, places, split_in
from pinet_timm.data.photos import Box, Boxes
from pinet_timm.writer import peek_json

_DAMAGED = (ElementTree.ParseError, yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError)
_YOLO_LINE = re.compile(r"\d+(\.0*)?(\s+-?[01](\.\d*)?(e-\d+)?|\s+\d(\.\d*)?e-\d+){4,}")
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


@dataclass
class Detections:
    """What one file says of one photo. `split` is set where the file is that of a whole split."""

    boxes: Boxes | None
    classes: set[str]
    format: str
    split: str | None = None


def read_detections(tree: Tree, photos: list[Name]) -> dict[Name, Detections]:
    """Return the detections of each of `photos` that a file in `tree` describes."""
    files = tree.with_suffix(".xml", ".json", ".txt")
    if not files:
        return {}
    owners, finder = Owners(photos), NameFinder(list(map(str, photos)))
    found: dict[Name, Detections] = {}
    empty: dict[Name, Path] = {}
    class_names = None
    for name, path in files.items():
        suffix, read = name.suffix.lower(), []
        try:
            if suffix == ".json":
                read = list(_coco(name, path, photos, finder))
            elif suffix == ".xml" and (one := _voc(path)):
                read = [(owners.of(name, [name.stem]), one)]
            elif suffix == ".txt" and (fits := owners.of(name, [name.stem])):
                lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
                if not lines:
                    empty |= dict.fromkeys(fits, path)
                elif all(map(_YOLO_LINE.fullmatch, lines)):
                    class_names = _yolo_classes(tree) if class_names is None else class_names
                    read = [(fits, _yolo(lines, class_names))]
                elif "labels" in name.parts:
                    raise ValueError
        except _DAMAGED:
            tree.pass_over([path], "a file of boxes that cannot be read")
        for fits, one in read:
            if len(fits) == 1:
                found.setdefault(fits[0], one)
                tree.used.add(path)
            else:
                tree.pass_over([path], f"boxes whose name fits {'several photos' if fits else 'no photo'}")
    if class_names is not None:  # An empty text file means "no object" only among YOLO's.
        tree.used.update(empty.values())
        found = dict.fromkeys(empty, _yolo([], {})) | found
    return found


def _voc(path: Path) -> Detections | None:
    root = ElementTree.fromstring(path.read_bytes())
    if root.tag != "annotation":
        return None
    things = root.findall("object")
    corners = [[float(one.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")] for one in things]
    width, height = (float(root.findtext(f"size/{key}") or 0) for key in ("width", "height"))
    # VOC counts from 1 and includes both ends.
    boxes = tuple((max(x0 - 1, 0), max(y0 - 1, 0), x1, y1) for x0, y0, x1, y1 in corners)
    classes = {one.findtext("name", "").strip() for one in things} - {""}
    return Detections(Boxes(boxes, (width, height) if width and height else None), classes, "Pascal VOC")


def _coco(name: Name, path: Path, photos: list[Name], finder: NameFinder) -> Iterator[tuple[list[Name], Detections]]:
    content = peek_json(path)
    if not {"images", "annotations", "categories"} <= content.keys():
        return
    titles = {one["id"]: str(one["name"]) for one in content["categories"]}
    things, split = defaultdict(list), split_in(name.stem)
    for one in content["annotations"]:
        things[one["image_id"]].append(one)
    for image in content["images"]:
        fits = [photos[index] for index in finder.candidates(image["file_name"])]
        fits = [one for one in fits if one.is_relative_to(name.parent)] or fits
        fits = [one for one in fits if split in places(one.parts[:-1])] or fits
        own = things[image["id"]]
        boxes = tuple(sized_box(*map(float, one["bbox"])) for one in own if one.get("bbox"))
        canvas = (image["width"], image["height"]) if image.get("width") and image.get("height") else None
        classes = {titles[one["category_id"]] for one in own}
        yield fits, Detections(Boxes(boxes, canvas) if boxes or not own else None, classes, "COCO", split)


def sized_box(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def _yolo(lines: list[str], names: dict[int, str]) -> Detections:
    boxes, classes = [], set()
    for line in lines:
        number, *values = map(float, line.split())
        classes.add(names.get(int(number), str(int(number))))
        if len(values) < 6:  # A centre and a size, and perhaps a confidence. Longer lines are outlines.
            x, y, width, height = values[:4]
            values = list(sized_box(x - width / 2, y - height / 2, width, height))
        boxes.append((min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])))
    return Detections(Boxes(tuple(boxes), (1, 1)), classes, "YOLO")


def _yolo_classes(tree: Tree) -> dict[int, str]:
    for name, path in tree.others.items():
        names = None
        if name.suffix in (".yaml", ".yml"):
            content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # Text only, so a class `no` is not False.
            names = content.get("names") if isinstance(content, dict) else None
        elif name.name in _CLASS_LISTS:
            names = path.read_text("utf-8-sig").splitlines()
        if names and isinstance(names, list | dict):
            tree.used.add(path)
            return {int(n): one.strip() for n, one in (names.items() if isinstance(names, dict) else enumerate(names))}
    return {}
