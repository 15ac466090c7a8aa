"""Writes the atlas of a model's prototypes."""

from pathlib import Path
from typing import Any

from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.pages.atlas import atlas_page
from pinet_timm.pages.report_files import PAGE, REPORT
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike, load_model, split_record
from pinet_timm.writer import on_first_process, writing_folder


def atlas(
    model: ModelLike, data: Any, output: str | Path, *, source_names: bool = True, overwrite: bool = False
) -> Path:
    """Write the atlas of `model` over the training photos of `data` to `output/index.html`, and return that path.

    The page says so if `data` holds only some of those photos, or none. It names them if `source_names` is set.
    """
    with on_first_process(writing_folder(output, REPORT, overwrite)) as folder:
        model = load_model(model)
        record = split_record(model)
        photos, held_out = photos_to_learn_from(load_data(data), record)
        page = atlas_page(Scanner.for_data(model, photos, "auto"), record, photos, held_out, source_names)
        if folder:
            (folder.stage / PAGE).write_text(page, "utf-8")
            folder.commit()
    return Path(output) / PAGE
