"""Whatever `datasets` holds: a Hub data set, Parquet files, or a `Dataset` in memory."""

import logging
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import datasets

from pinet_timm.data.folders import LABEL_COLUMN
from pinet_timm.data.photos import Data, Photo, split_named
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)


def load_hub(name: str) -> Any:
    try:
        return datasets.load_dataset(name)
    except (OSError, ValueError) as error:
        raise PinetError(
            f"{name} is not a folder, and could not be loaded as a Hub data set ({str(error).splitlines()[0]}). "
            "Check the path, or the id and your connection."
        ) from error


def load_parquet(root: Path, files: list[Path]) -> Any:
    """Files are grouped into splits by a word of their name or folder, such as `train-00000.parquet`."""
    by_split = defaultdict(list)
    for file in files:
        words = re.split(r"[\W_]+", str(file.relative_to(root)))
        by_split[next(filter(None, map(split_named, words)), "train")].append(str(file))
    return {split: datasets.Dataset.from_parquet(paths) for split, paths in by_split.items()}


def _column(features: Any, kind: type, usual: tuple[str, ...], given: str | None, what: str) -> str:
    typed = [name for name, feature in features.items() if isinstance(feature, kind)]
    named = [name for name in typed or features if name.lower() in usual]
    choice = [given] if given else typed if len(typed) == 1 else named
    if len(choice) != 1 or choice[0] not in features:
        raise PinetError(f"Cannot tell which of {listing(features)} is the {what}. Name it with --{what}-column.")
    return choice[0]


def _image_bytes(table: Any, row: int, column: str) -> bytes:
    cell = table[row][column]
    if isinstance(cell, dict):
        return cell["bytes"] or Path(cell["path"]).read_bytes()
    return Path(cell).read_bytes() if isinstance(cell, str) else cell or b""


def read_datasets(
    splits: Any, name: str, image_column: str | None, label_column: str | None, group_by: str | None
) -> Data:
    if isinstance(splits, datasets.Dataset):
        splits = {"train": splits}
    photos: list[Photo] = []
    classes: dict[str, None] = {}
    for title, table in sorted(splits.items(), key=lambda item: split_named(item[0]) != "train"):
        split = split_named(title) if len(splits) > 1 else None
        if split is None and len(splits) > 1:
            logger.warning("Left out the split %r: it is not train, validation or test.", title)
            continue
        image = _column(table.features, datasets.Image, ("image", "img", "photo", "picture"), image_column, "image")
        label = _column(table.features, datasets.ClassLabel, LABEL_COLUMN, label_column, "label")
        if group_by and group_by not in table.features:
            raise PinetError(f"There is no column {group_by!r} among {listing(table.features)}.")
        names = getattr(table.features[label], "names", None)
        classes |= dict.fromkeys(names or [])
        images = table.select_columns(image)
        if isinstance(table.features[image], datasets.Image):
            images = images.cast_column(image, datasets.Image(decode=False))
        groups = table[group_by][:] if group_by else [None] * len(table)
        for row, (value, group) in enumerate(zip(table[label][:], groups)):
            if value is not None and not (names and value < 0):  # hidden test labels are -1
                source = partial(_image_bytes, images, row, image)
                text = names[value] if names else str(value)
                photos.append(Photo(f"{title}/{row}", source, text, split, group=None if group is None else str(group)))
    return Data(name, photos, list(classes))
