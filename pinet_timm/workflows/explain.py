"""Explains one photo, or many as a page and a JSON file."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape
from pathlib import Path

from PIL import Image

from pinet_timm.data.inputs import ImageLike, Images, OnError, gather_photos
from pinet_timm.data.photos import Box
from pinet_timm.errors import PinetError
from pinet_timm.explanation.evidence import ExplanationData, explanations
from pinet_timm.pages.explanations import explanation_page
from pinet_timm.pages.figure import draw_figure
from pinet_timm.pages.report_files import DATA, FIGURES, PAGE, RECOGNISERS, REPORT, save_figure
from pinet_timm.progress import progress
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.store import ModelLike, load_model
from pinet_timm.writer import writing_file, writing_folder

MAX_PHOTOS = 5000


class Explanation(ExplanationData):
    """The case for the predicted class, and for the runner-up. In a notebook it shows as a page."""

    def figure(self, rows: int = 4) -> Image.Image:
        """The strongest evidence as one picture, for a paper."""
        return draw_figure(self, rows)

    def html(self) -> str:
        return explanation_page(self.model, self.patches, [self])

    def save(self, path: str | Path) -> None:
        """Save it as a page (.html), as data (.json) or as a figure (.png). Only an explanation is replaced."""
        suffix = Path(path).suffix
        if suffix not in RECOGNISERS:
            raise PinetError(f"An explanation is saved as .html, .json or .png, not as {Path(path).name}.")
        with writing_file(path, RECOGNISERS[suffix]) as draft:
            if suffix == ".png":
                save_figure(self.figure(), draft)
            else:
                draft.write_text(self.html() if suffix == ".html" else json.dumps(self.to_dict(), indent=1), "utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        frame = 'title="Explanation" sandbox="allow-scripts" style="width:100%;height:760px;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html())}"></iframe>'


def explain(model: ModelLike, image: ImageLike, box: Box | None = None, already_cropped: bool = False) -> Explanation:
    """Explain one photo: a file or a Pillow image.

    A model trained on box crops needs the object's `box` (x0, y0, x1, y1), or `already_cropped`.
    """
    photos = gather_photos(image)
    if len(photos) > 1:
        raise PinetError("explain takes one photo. For a folder, use explain_all.")
    photo = replace(photos[0], box=box) if box else photos[0]
    return Explanation(**vars(next(explanations(load_model(model), [photo], already_cropped))))


def explain_all(
    model: ModelLike,
    images: Images,
    output: str | Path,
    *,
    boxes: str | Path | None = None,
    already_cropped: bool = False,
    figures: bool = False,
    overwrite: bool = False,
    on_error: OnError = None,
) -> Path:
    """Write `index.html` and `explanations.json` to the folder `output`, and return the page's path.

    With `figures`, each photo also gets a PNG in `figures/`. The other arguments are as for `predict`.
    """
    with writing_folder(output, REPORT, overwrite) as folder:
        photos = gather_photos(images, boxes)
        if len(photos) > MAX_PHOTOS:
            raise PinetError(
                f"One page holds up to {MAX_PHOTOS} photos, and these are {len(photos)}. Explain them in parts."
            )
        records: list[str] = []

        def recorded(stream: Iterable[ExplanationData]) -> Iterator[ExplanationData]:
            for number, explanation in enumerate(progress(stream, "Explaining", len(photos)), 1):
                records.append(json.dumps(explanation.to_dict()))
                if figures:
                    (folder.stage / FIGURES).mkdir(exist_ok=True)
                    stem = os.fsencode(Path(explanation.image).stem[:80])[:200].decode(errors="ignore")
                    path = folder.stage / FIGURES / f"{number:04}-{stem}.png"
                    save_figure(Explanation(**vars(explanation)).figure(), path)
                yield explanation

        model = load_model(model)
        page = explanation_page(
            model, Patches.of(model), recorded(explanations(model, photos, already_cropped, on_error))
        )
        if records:
            (folder.stage / DATA).write_text("[\n" + ",\n".join(records) + "\n]\n", "utf-8")
            (folder.stage / PAGE).write_text(page, "utf-8")
            folder.commit()
    return folder.path / PAGE
