"""Tells which layout a data set has, and reads it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinet_timm.data.cars import is_cars, read_cars
from pinet_timm.data.cub import is_cub, read_cub
from pinet_timm.data.folders import read_folder
from pinet_timm.data.photos import Data
from pinet_timm.errors import PinetError


def is_hub_id(name: str) -> bool:
    """Tell whether `name`, which is not on disk, has the form ORG/NAME and does not start in a local folder."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", name)) and not Path(name.split("/")[0]).is_dir()


def load_data(
    source: Any, image_column: str | None = None, label_column: str | None = None, group_by: str | None = None
) -> Data:
    """Read a folder, a Parquet file, a Hub data set id, or a `datasets.Dataset` or `DatasetDict`.

    A Hub id has the form `ORG/NAME`, `ORG/NAME:CONFIGURATION`, or either with `@REVISION` added.

    Args:
        image_column, label_column: for `datasets` tables whose columns cannot be told apart.
        group_by: a column, or "folder"; photos that share its value are never both trained on and scored.
    """
    if isinstance(source, Data):
        return source
    if not isinstance(source, str | Path):
        return _hub().read_datasets(source, "custom", image_column, label_column, group_by)
    root = Path(source).expanduser()
    if not root.exists():
        if not is_hub_id(re.sub(r":[^@/]+", "", str(source), count=1)):
            raise PinetError(f"There is no folder {source}. Give a folder of photos, or a Hub id such as ORG/NAME.")
        data = _hub().read_datasets(_hub().load_hub(str(source)), str(source), image_column, label_column, group_by)
        return replace(data, hub_id=re.split("[:@]", str(source))[0])

    name = root.resolve().stem if root.is_file() else root.resolve().name
    for folder in (root, root / "CUB_200_2011"):
        if is_cub(folder) or is_cars(folder):
            if group_by:
                raise PinetError("--group-by does not apply to the CUB and Stanford Cars layouts.")
            return read_cub(folder, name) if is_cub(folder) else read_cars(folder, name)
    if root.is_file() and root.suffix != ".parquet":
        raise PinetError(f"{source} is a file. Give the folder that holds the photos.")
    tables = [root] if root.is_file() else sorted([*root.glob("*.parquet"), *root.glob("*/*.parquet")])
    if tables:
        splits = _hub().load_parquet(root.parent if root.is_file() else root, tables)
        return _hub().read_datasets(splits, name, image_column, label_column, group_by)
    return Data(name, read_folder(root, group_by))


def _hub() -> Any:
    """Import `datasets` only when it is needed, as that takes a second."""
    from pinet_timm.data import hub

    return hub
