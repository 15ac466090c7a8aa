"""Tells which layout a data set has, and reads it."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinet_timm.data.cars import is_cars, read_cars
from pinet_timm.data.cub import is_cub, read_cub
from pinet_timm.data.files import NOT_A_PHOTO, OUR_OUTPUT, Name, Tree, by_reason, counted, tidy
from pinet_timm.data.masks import attach_masks, take_masks
from pinet_timm.data.names import captured
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.trees import Labeller, Told
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".json")
_TABLE_FOLDERS = ("annotations", "labels", "meta", "metadata", "splits", "csv", "tables")


def is_hub_id(name: str) -> bool:
    """Tell whether `name`, which is not on disk, has the form ORG/NAME and does not start in a local folder."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", name)) and not Path(name.split("/")[0]).is_dir()


def load_data(
    source: Any,
    image_column: str | None = None,
    label_column: str | None = None,
    group_by: str | None = None,
    *,
    masks: str | Path | None = None,
    labels_from: str | None = None,
    ignore_splits: bool = False,
) -> Data:
    """Read a folder, a table of labels, a Parquet file, a Hub data set id, or a `datasets.Dataset` or `DatasetDict`.

    A Hub id has the form `ORG/NAME`, `ORG/NAME:CONFIGURATION`, or either with `@REVISION` added.

    Args:
        image_column, label_column: for tables whose columns cannot be told apart.
        group_by: a column, "folder", or a pattern for the photos' names. Photos that share its value are never both
            trained on and scored.
        masks: a folder of masks that are named after their photos; or "none", if no picture is a mask.
        labels_from: a pattern whose first group is the label in a photo's name; or "folder", or "boxes".
        ignore_splits: pool the data's own splits, so that test photos are held out anew.
    """
    if isinstance(source, Data):
        return source
    given = Tree(Path(masks).expanduser()) if masks and Path(masks).expanduser().is_dir() else None
    if masks and not given and str(masks) != "none":
        raise PinetError(f"There is no folder {masks} for --masks.")
    if data := _read_fixed(source, image_column, label_column, group_by):
        if labels_from:
            raise PinetError(f"--labels-from does not apply to {data.layout}, which has labels of its own.")
        if given:
            _give_masks(data.photos, given)
    else:
        told = Told(image_column, label_column, group_by, labels_from)
        data = _read_tree(Path(source).expanduser(), told, given, find_masks=bool(given or not masks))
    if group_by and not any(photo.group is not None for photo in data.photos):
        _group_by_pattern(data, group_by)
    if ignore_splits:
        for photo in data.photos:
            photo.split = None
    for reason, names in by_reason(data.passed_over).items():
        if reason not in (NOT_A_PHOTO, OUR_OUTPUT):
            logger.warning("Left out %s (%s): %s", counted(len(names), "file"), reason, listing(names, 3))
    return data


def _read_fixed(source: Any, *columns: str | None) -> Data | None:
    """Read the layouts that leave nothing to find out. Returns None for any other folder, and for a table."""
    if not isinstance(source, str | Path):
        return _hub().read_datasets(source, "custom", *columns)
    root = Path(source).expanduser()
    if not root.exists():
        if root.suffix.lower() in _TABLES or not is_hub_id(re.sub(r":[^@/]+", "", str(source), count=1)):
            raise PinetError(f"There is no folder {source}. Give a folder of photos, or a Hub id such as ORG/NAME.")
        data = _hub().read_datasets(_hub().load_hub(str(source)), str(source), *columns)
        return replace(data, hub_id=re.split("[:@]", str(source))[0])

    name = root.resolve().stem if root.is_file() else root.resolve().name
    for folder in (root, root / "CUB_200_2011"):
        if is_cub(folder):
            return replace(read_cub(folder, name), layout="the CUB layout")
        if is_cars(folder):
            return replace(read_cars(folder, name), layout="the Stanford Cars layout")
    if root.is_file() and root.suffix.lower() not in (".parquet", *_TABLES):
        raise PinetError(f"{source} is a file. Give the folder that holds the photos, or their labels as a CSV file.")
    files = [root] if root.suffix == ".parquet" and root.is_file() else []
    if files := files or sorted([*root.glob("*.parquet"), *root.glob("*/*.parquet")]):
        return _hub().read_datasets(_hub().load_parquet(root.parent if root.is_file() else root, files), name, *columns)
    return None


def _read_tree(source: Path, told: Told, given: Tree | None, find_masks: bool) -> Data:
    root, table = source, None
    if source.is_file():
        beside_photos = source.absolute().parent.name.lower() not in _TABLE_FOLDERS
        root = source.parent if beside_photos or Tree(source.parent).images else source.absolute().parent.parent
        table = Name(tidy(source.absolute().relative_to(root.absolute()).as_posix()))
    tree = Tree(root)
    if table:
        tree.others.setdefault(table, source)
    if given:
        masks = {path.resolve() for path in given.images.values()}
        inside = {name: path for name, path in tree.images.items() if path.resolve() in masks}
        tree.images = {name: path for name, path in tree.images.items() if name not in inside}
        tree.used.update(inside.values())
    found = take_masks(tree) if find_masks else {}
    photos, layout = Labeller(tree, found, table, told).read()
    if given:
        _give_masks(photos, given)
        tree.pass_over(found.values(), "a mask outside the folder of --masks")
    else:
        attach_masks(photos, found, tree)
    tree.used.update(file for photo in photos for file in (photo.source, *photo.masks) if isinstance(file, Path))
    name = source.resolve().stem if table else source.resolve().name
    return Data(name, photos, layout=layout, passed_over=tree.passed_over() | (given.passed_over() if given else {}))


def _give_masks(photos: list[Photo], given: Tree) -> None:
    masks, given.images = given.images, {}
    for photo in photos:
        photo.masks = ()
    if not attach_masks(photos, masks, given):
        raise PinetError(f"No mask in {given.root} is named after one photo, such as {photos[0].name}. Check --masks.")
    given.used.update(mask for photo in photos for mask in photo.masks if isinstance(mask, Path))


def _group_by_pattern(data: Data, pattern: str) -> None:
    if not re.search(r"[(\[\\^*+]", pattern):
        raise PinetError(
            f"Found no column {pattern!r} in {data.layout}. --group-by takes a column of the table of labels, "
            "'folder' for CLASS/SITE/photo.jpg, or a pattern such as '^(patient\\d+)'."
        )
    for photo in data.photos:
        photo.group = captured(pattern, photo.name, "--group-by")
    if unmatched := [photo.name for photo in data.photos if not photo.group]:
        raise PinetError(f"--group-by {pattern} is no column, and does not match {listing(unmatched, 3)}.")


def _hub() -> Any:
    """Import `datasets` only when it is needed, as that takes a second."""
    from pinet_timm.data import hub

    return hub
