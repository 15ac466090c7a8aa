"""Writes the atlas of a model's prototypes."""

from pathlib import Path
from typing import Any

from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.pages.atlas import atlas_page
from pinet_timm.pages.report_files import PAGE, REPORT
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.store import ModelLike, load_model, split_record
from pinet_timm.writer import on_first_process, writing_folder


def atlas(model: ModelLike, data: Any, output: str | Path, *, overwrite: bool = False) -> Path:
    """Write the atlas of `model` over the training photos of `data` to `output/index.html`, and return that path."""
    with on_first_process(writing_folder(output, REPORT, overwrite)) as folder:
        model = load_model(model)
        photos, held_out = photos_to_learn_from(load_data(data), split_record(model))
        page = atlas_page(Scanner.for_data(model, photos, "auto"), Patches.of(model), photos, held_out)
        if folder:
            (folder.stage / PAGE).write_text(page, "utf-8")
            folder.commit()
    return Path(output) / PAGE
