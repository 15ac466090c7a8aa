"""Explanations of any number of photos, as one page."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

from pinet_timm.explanation.evidence import NOISE_TRIALS, ROWS, Case, ExplanationData
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages import rendering
from pinet_timm.pages.pictures import spot
from pinet_timm.runs.patches import Patches


def explanation_page(model: PrototypeNet, patches: Patches | None, stream: Iterable[ExplanationData]) -> str:
    geometry, about = model.geometry, rendering.about_model(model, patches)
    album, photos = rendering.Album(geometry, patches), []
    sources: dict[int, Any] = {}
    for number, explanation in enumerate(stream):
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
    noise = {"trials": NOISE_TRIALS, "within": round(100 * geometry.stays_within / geometry.frame)}
    data = {"model": about, "noise": noise, "photos": photos, "sources": sources, "pictures": album.pictures}
    return rendering.render("explain", "Explanations", data)


def _case(explanation: ExplanationData, case: Case) -> dict[str, Any]:
    geometry = explanation.model.geometry
    rows = [
        {
            "prototype": piece.prototype,
            "of": piece.of_class,
            **{name: round(getattr(piece, name), 4) for name in ("similarity", "weight", "contribution", "stability")},
            **spot(geometry, geometry.in_frame(piece.peak, explanation.region), explanation.maps[piece.prototype]),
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
