"""Explanations of any number of photos, as one page and one JSON file."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from pinet_timm.data.inputs import Images, OnError, gather_photos
from pinet_timm.errors import PinetError
from pinet_timm.evaluation.metrics import STAYS_WITHIN
from pinet_timm.explanation import pages
from pinet_timm.explanation.evidence import NOISE_TRIALS, ROWS, Case, Explanation, explanations
from pinet_timm.explanation.pictures import spot
from pinet_timm.hub.store import ModelLike, load_model
from pinet_timm.models.geometry import FRAME
from pinet_timm.progress import progress

MAX_PHOTOS = 5000
_PAGE, _DATA, _FIGURES = "index.html", "explanations.json", "figures"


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
    output = Path(output)
    pages.check_page_folder(output, overwrite, _PAGE, _DATA, *[_FIGURES] * figures)
    photos = gather_photos(images, boxes)
    if len(photos) > MAX_PHOTOS:
        raise PinetError(
            f"One page holds up to {MAX_PHOTOS} photos, and these are {len(photos)}. Explain them in parts."
        )
    records: list[str] = []

    def recorded(stream: Iterable[Explanation]) -> Iterator[Explanation]:
        for number, explanation in enumerate(progress(stream, "Explaining", len(photos)), 1):
            records.append(json.dumps(explanation.to_dict()))
            if figures:
                (output / _FIGURES).mkdir(parents=True, exist_ok=True)
                explanation.save(output / _FIGURES / f"{number:04}-{Path(explanation.image).stem[:80]}.png")
            yield explanation

    page = explanation_page(recorded(explanations(load_model(model), photos, already_cropped, on_error)))
    if records:
        pages.write_text(output / _DATA, "[\n" + ",\n".join(records) + "\n]\n")
        pages.write_text(output / _PAGE, page)
    return output / _PAGE


def explanation_page(stream: Iterable[Explanation]) -> str:
    album, photos, about = pages.Album(None), [], {}
    sources: dict[int, Any] = {}
    for number, explanation in enumerate(stream):
        album.patches, about = explanation.patches, pages.about_model(explanation.model, explanation.patches)
        for prototype in explanation.maps.keys() - sources.keys():
            sources[prototype] = album.source(prototype)
        photos.append(
            {
                "name": explanation.image,
                "picture": album.add(number, explanation.picture.copy),
                "match": explanation.match,
                "unfamiliar": explanation.unfamiliar,
                "cases": [_case(explanation, case) for case in (explanation, explanation.runner_up) if case],
            }
        )
    _shorten_names(photos)
    noise = {"trials": NOISE_TRIALS, "within": round(100 * STAYS_WITHIN / FRAME)}
    data = {"model": about, "noise": noise, "photos": photos, "sources": sources, "pictures": album.pictures}
    return pages.render("explain", "Explanations", data)


def frame_point(explanation: Explanation, peak: list[float]) -> list[int]:
    """A peak in the original's pixels, back in the frame that the picture fills."""
    region = explanation.region
    return [int((peak[axis] - region[axis]) / (region[axis + 2] - region[axis]) * FRAME) for axis in (0, 1)]


def _case(explanation: Explanation, case: Case) -> dict[str, Any]:
    rows = [
        {
            "prototype": piece.prototype,
            "of": piece.of_class,
            **{name: round(getattr(piece, name), 4) for name in ("similarity", "weight", "contribution", "stability")},
            **spot(frame_point(explanation, piece.peak), explanation.maps[piece.prototype]),
        }
        for piece in case.evidence[:ROWS]
    ]
    return {
        "label": case.label,
        "logit": case.logit,
        "probability": case.probability,
        "rows": rows,
        "count": len(case.evidence),
    }


def _shorten_names(photos: list[dict[str, Any]]) -> None:
    """A page gets handed on, so it leaves out the folders that all of its photos lie in."""
    paths = [Path(photo["name"]).parts for photo in photos]
    folders = zip(*(parts[:-1] for parts in paths))
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    for photo, parts in zip(photos, paths):
        photo["name"] = "/".join(parts[shared:])
