"""Explains one photo, or many as a page and a JSON file."""

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any

from PIL import Image

from pinet_timm.data.inputs import ImageLike, Images, OnError, gather_photos
from pinet_timm.data.photos import Box
from pinet_timm.data.pixels import UnreadablePhoto
from pinet_timm.errors import PinetError
from pinet_timm.explanation.evidence import MOST_PIXELS, ExplanationData, explanations
from pinet_timm.explanation.review import ReviewRule
from pinet_timm.pages.explanations import ExplanationPage
from pinet_timm.pages.report_files import DATA, FIGURE_FORMATS, FIGURES, PAGE, RECOGNISERS, REPORT
from pinet_timm.progress import progress
from pinet_timm.prototypes.confidence import MAX_ERROR
from pinet_timm.runs.store import ModelLike, load_model
from pinet_timm.workflows.new_photos import new_photos
from pinet_timm.writer import writing_file, writing_folder

MAX_PHOTOS = 5000


@dataclass
class Explanation(ExplanationData):
    """The case for the predicted class, and for the runner-up. In a notebook it shows as a page."""

    rule: ReviewRule = field(repr=False, kw_only=True)

    @property
    def needs_review(self) -> bool:
        """Whether the photo is unfamiliar, or the answer too doubtful for `max_error`."""
        return self.rule.applied_to(self).needs_review

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"needs_review": self.needs_review}

    def figure(self, rows: int = 4) -> Image.Image:
        """The strongest evidence as one picture, for a paper."""
        return Image.open(io.BytesIO(_figure(self, "png", rows))).convert("RGB")

    def html(self) -> str:
        page = ExplanationPage(self.model, 1, self.rule)
        page.add(self)
        return page.html()

    def save(self, path: str | Path) -> None:
        """Save it as a page (.html), data (.json) or a figure (.png, .pdf, .svg). Only its own kind is replaced."""
        suffix = Path(path).suffix
        if suffix not in RECOGNISERS:
            raise PinetError(f"An explanation is saved as .html, .json, .png, .pdf or .svg, not as {Path(path).name}.")
        with writing_file(path, RECOGNISERS[suffix]) as draft:
            if suffix[1:] in FIGURE_FORMATS:
                draft.write_bytes(_figure(self, suffix[1:]))
            else:
                draft.write_text(self.html() if suffix == ".html" else json.dumps(self.to_dict(), indent=1), "utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        frame = 'title="Explanation" sandbox="allow-scripts" style="width:100%;height:760px;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html())}"></iframe>'


def explain(
    model: ModelLike,
    image: ImageLike,
    box: Box | None = None,
    already_cropped: bool = False,
    *,
    source_names: bool = True,
    max_error: float = MAX_ERROR,
    quick: bool = False,
) -> Explanation:
    """Explain one photo: a file or a Pillow image.

    A model trained on box crops needs the object's `box` (x0, y0, x1, y1), or `already_cropped`. Pages and
    figures name the training photos that prototypes came from, unless `source_names` is off. `max_error` is as for
    `predict`. `quick` leaves out the noisy copies, so that each `stability` is None, and allows bf16.
    """
    photos = gather_photos(image)
    if len(photos) > 1:
        raise PinetError("explain takes one photo. For a folder, use explain_all.")
    photo = replace(photos[0], box=box) if box else photos[0]
    model = load_model(model)
    rule = ReviewRule.of([model], max_error)
    (found,) = explanations(model, [photo], already_cropped, source_names=source_names, quick=quick)
    return Explanation(**vars(found), rule=rule)


def explain_all(
    model: ModelLike,
    images: Images,
    output: str | Path,
    *,
    boxes: str | Path | None = None,
    already_cropped: bool = False,
    figures: bool | str | Sequence[str] = False,
    source_names: bool = True,
    max_error: float = MAX_ERROR,
    quick: bool = False,
    overwrite: bool = False,
    on_error: OnError = None,
) -> Path:
    """Write `index.html` and `explanations.json` to the folder `output`, and return the page's path.

    With `figures`, each photo also gets a PNG in `figures/`, or a file in each format named: "png", "pdf" or "svg".
    Photos that go to `on_error` are listed on the page and in the JSON. The rest is as for `explain` and `predict`.
    """
    formats = _formats(figures)
    with writing_folder(output, REPORT, overwrite) as folder:
        photos = new_photos(images, boxes)
        if len(photos) > MAX_PHOTOS:
            raise PinetError(
                f"One page holds up to {MAX_PHOTOS} photos, and these are {len(photos)}. Explain them in parts."
            )
        model, records = load_model(model), []
        rule = ReviewRule.of([model], max_error)
        rule.warn()
        page, unreadable = ExplanationPage(model, len(photos), rule), list[dict[str, str]]()

        def note(error: UnreadablePhoto) -> None:
            if on_error is None:
                raise error
            name = next((photo.name for photo in photos if str(error).startswith(f"{photo.name}: ")), "")
            unreadable.append({"image": name, "error": str(error).removeprefix(f"{name}: ")})
            on_error(error)

        pixels = MOST_PIXELS if formats else min(MOST_PIXELS, page.album.useful_pixels)
        stream = explanations(model, photos, already_cropped, note, source_names, pixels, quick=quick)
        for number, found in enumerate(progress(stream, "Explaining", len(photos)), 1):
            explanation = Explanation(**vars(found), rule=rule)
            page.add(explanation)
            records.append(json.dumps(explanation.to_dict()))
            stem = os.fsencode(Path(explanation.image).stem[:80])[:200].decode(errors="ignore")
            for kind in formats:
                (folder.stage / FIGURES).mkdir(exist_ok=True)
                (folder.stage / FIGURES / f"{number:04}-{stem}.{kind}").write_bytes(_figure(explanation, kind))
        if not records:
            reasons = "".join(f"\n  {one['image']}: {one['error']}" for one in unreadable)
            raise PinetError(f"No photo could be read, so nothing was written.{reasons}")
        # Readers take every entry of the list for a prediction, so the unreadable files get none of their own.
        records[0] = json.dumps(json.loads(records[0]) | {"unreadable": unreadable})
        (folder.stage / DATA).write_text("[\n" + ",\n".join(records) + "\n]\n", "utf-8")
        (folder.stage / PAGE).write_text(page.html(unreadable), "utf-8")
        folder.commit()
    return folder.path / PAGE


def _figure(explanation: ExplanationData, kind: str, rows: int = 4) -> bytes:
    from pinet_timm.pages.figure import draw_figure  # which loads matplotlib

    return draw_figure(explanation, rows, kind)


def _formats(figures: bool | str | Sequence[str]) -> list[str]:
    names = [figures] if isinstance(figures, str) else ["png"] if figures is True else list(figures or ())
    if unknown := [name for name in names if name not in FIGURE_FORMATS]:
        raise PinetError(f"A figure is written as png, pdf or svg, not as {unknown[0]}.")
    return list(dict.fromkeys(names))
