"""Says what training would make of a data set, without loading a model."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pinet_timm.data.inspection import examine
from pinet_timm.data.layouts import load_data
from pinet_timm.data.loader import Loader
from pinet_timm.pages.contact_sheet import contact_sheet
from pinet_timm.writer import Kind, writing_folder

PAGE = "index.html"
_SHEET = Kind("contact-sheet", (PAGE,))


def inspect_data(
    data: Any, output: str | Path | None = None, *, seed: int = 0, overwrite: bool = False
) -> dict[str, Any]:
    """Read every photo of `data`, and return what it holds and what was passed over. docs/data.md lists the keys.

    Args:
        data: anything that `load_data` takes.
        output: a folder for a contact sheet, with masks and boxes drawn on.
        seed: that of the training run whose split is counted.
    """
    with writing_folder(output, _SHEET, overwrite) if output else nullcontext() as folder:
        data, loader = load_data(data), Loader((224, 224), cache_mb=0)
        found, shares = examine(data, loader, seed)
        if folder:
            (folder.stage / PAGE).write_text(contact_sheet(data.name, found, shares, loader), "utf-8")
            folder.commit()
    return found
