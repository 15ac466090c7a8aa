"""Reads whatever `datasets` holds: a Hub data set, Parquet files, or a `Dataset` in memory."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from datasets.exceptions import DatasetGenerationError, DatasetsError
from huggingface_hub import auth_check
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from pinet_timm.connection import hub_answers
from pinet_timm.data.label_columns import ONE_LABEL
from pinet_timm.data.masks import speaks_of_masks
from pinet_timm.data.photos import Data, Photo, Source, plain_number, printable, split_named
from pinet_timm.data.tables import LABEL_COLUMN
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)


def load_hub(name: str) -> Any:
    """Load `ORG/NAME[:CONFIGURATION][@REVISION]`, from the cache if the Hub cannot be reached."""
    rest, _, revision = name.partition("@")
    repo, _, configuration = rest.partition(":")
    try:
        if hub_answers():
            auth_check(repo, repo_type="dataset")  # `datasets` words a gated or missing set less clearly
            return _load(repo, configuration or None, revision or None)
        if not revision:  # The cache gives its latest copy, whichever revision that is.
            with suppress(OSError, ValueError), _offline():
                return datasets.load_dataset(repo, configuration or None)
    except GatedRepoError as error:
        raise PinetError(
            f"{repo} is a gated data set. Ask for access on its Hub page, and then run `hf auth login`."
        ) from error
    except RepositoryNotFoundError as error:
        raise PinetError(
            f"Found neither a folder nor a Hub data set {repo}. Check the name; if it is private, run `hf auth login`."
        ) from error
    except (OSError, ValueError, RuntimeError, DatasetsError) as error:
        reason = str(error.__cause__ if isinstance(error, DatasetGenerationError) else error).strip().partition("\n")[0]
        raise PinetError(f"Could not load the Hub data set {name}: {reason}") from error
    raise PinetError(f"{name} is not a folder, and the Hub cannot be reached. Check the path, or your connection.")


@contextmanager
def _offline() -> Iterator[None]:
    before, datasets.config.HF_HUB_OFFLINE = datasets.config.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        datasets.config.HF_HUB_OFFLINE = before


def _load(repo: str, configuration: str | None, revision: str | None) -> Any:
    try:
        return datasets.load_dataset(repo, configuration, revision=revision)
    except ValueError as error:
        if "Config name is missing" not in str(error):
            raise
    names = datasets.get_dataset_config_names(repo, revision=revision)
    logger.warning("%s has the configurations %s. Using the first; %s:NAME picks another.", repo, listing(names), repo)
    return datasets.load_dataset(repo, names[0], revision=revision)


def load_parquet(root: Path, files: list[Path]) -> Any:
    """Read Parquet files, sorted into splits by a word of their name or folder, such as `train-00000.parquet`."""
    by_split = defaultdict(list)
    for file in files:
        words = re.split(r"[\W_]+", str(file.relative_to(root)))
        by_split[next(filter(None, map(split_named, words)), "train")].append(str(file))
    try:
        return {split: datasets.Dataset.from_parquet(paths) for split, paths in by_split.items()}
    except (OSError, ValueError, DatasetsError) as error:
        raise PinetError(f"Cannot read the Parquet files in {printable(str(root))}: {error}") from error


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
    """Read a `Dataset`, or one for each split. Rows and splits that have no labels are left out."""
    if isinstance(splits, datasets.Dataset):
        splits = {"train": splits}
    photos: list[Photo] = []
    classes: dict[str, None] = {}
    hidden: set[Any] = {None, "", -1, "-1"}
    for title, table in sorted(splits.items(), key=lambda item: split_named(item[0]) != "train"):
        split = split_named(title) if len(splits) > 1 else None
        if split is None and len(splits) > 1:
            logger.warning("Left out the split %r: it is not train, validation or test.", title)
            continue
        image = _column(table.features, datasets.Image, ("image", "img", "photo", "picture"), image_column, "image")
        try:
            label = _column(table.features, datasets.ClassLabel, LABEL_COLUMN, label_column, "label")
        except PinetError:
            if not photos:
                raise
            logger.warning("Left out the split %r: it has no column of labels.", title)
            continue
        if group_by and group_by not in table.features:
            raise PinetError(f"There is no column {group_by!r} among {listing(table.features)}.")
        names = getattr(table.features[label], "names", None)
        classes |= dict.fromkeys(names or [])
        images = table.select_columns(image)
        if isinstance(table.features[image], datasets.Image):
            images = images.cast_column(image, datasets.Image(decode=False))
        groups = table[group_by][:] if group_by else [None] * len(table)
        values = table[label][:]
        if several := next((v for v in values if (len(v) > 1 if isinstance(v, list) else "|" in str(v))), None):
            raise PinetError(f"{several!r} in the column {label!r} is several labels. {ONE_LABEL}")
        values = [value if value is None or names else plain_number(str(value)) for value in values]
        masks = _masks(table, image)
        if not photos and set(values) == {"-1", "1"}:  # Here -1 is one of two classes, and not a hidden label.
            hidden.remove("-1")
        rows = [row for row, value in enumerate(values) if value not in hidden] if set(values) != {"-1"} else []
        if len(rows) < len(values):
            logger.warning("Left out %d photos of the split %r that have no label.", len(values) - len(rows), title)
        for row in rows:
            source = partial(_image_bytes, images, row, image)
            group = None if groups[row] is None else str(groups[row])
            own = names[values[row]] if names else values[row]
            photos.append(Photo(f"{title}/{row}", source, own, split, masks=masks.get(row, ()), group=group))
    return Data(name, photos, list(classes), layout="a datasets table")


def _masks(table: Any, image: str) -> dict[int, tuple[Source, ...]]:
    """Return the mask of each row that has one."""
    pictures = [name for name, kind in table.features.items() if isinstance(kind, datasets.Image) and name != image]
    if not (column := next((name for name in pictures if speaks_of_masks(name)), None)):
        return {}
    masks = table.select_columns(column).cast_column(column, datasets.Image(decode=False))
    present = masks.with_format("arrow")[:][column].is_valid().to_pylist()
    return {row: (partial(_image_bytes, masks, row, column),) for row, there in enumerate(present) if there}
