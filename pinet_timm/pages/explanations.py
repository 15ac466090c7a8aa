"""Explanations of any number of photos, as one page."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from pinet_timm.explanation.evidence import ExplanationData
from pinet_timm.explanation.review import DOUBTFUL_MEANS, review_reasons
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.cases import Cases


class ExplanationPage:
    """A page for about `count` explanations by `model`. They are added one at a time, so that none need be kept."""

    def __init__(self, model: PrototypeNet, count: int) -> None:
        self.model, self.album = model, Album(model.geometry, count)
        self.cases, self.has_patches = Cases(self.album), False
        self.photos: list[dict[str, Any]] = []

    def add(self, explanation: ExplanationData) -> None:
        picture = self.album.add(len(self.photos), lambda: explanation.picture)
        self.album.pictures[picture]["original"] = explanation.region[2] - explanation.region[0]
        self.has_patches = explanation.patches is not None
        self.photos.append(
            {
                "name": explanation.image,
                "picture": picture,
                "match": explanation.match,
                "review": review_reasons(explanation),
                "cases": [self.cases.add(explanation, case) for case in (explanation, explanation.runner_up) if case],
            }
        )

    def html(self, unreadable: Sequence[dict[str, str]] = ()) -> str:
        """The page. `unreadable` gives the `image` and `error` of each file that could not be explained."""
        names = _short_names([photo["name"] for photo in self.photos] + [file["image"] for file in unreadable])
        data = {
            "model": rendering.about_model(self.model, self.has_patches),
            "doubtful_means": DOUBTFUL_MEANS,
            "photos": [photo | {"name": name} for photo, name in zip(self.photos, names)],
            "unreadable": [file | {"image": name} for file, name in zip(unreadable, names[len(self.photos) :])],
        }
        return rendering.render("explain", "Explanations", data | self.cases.shared())


def _short_names(names: list[str]) -> list[str]:
    """A page gets handed on, so it leaves out the folders that all of its photos lie in."""
    paths = [Path(name).parts for name in names]
    folders = zip(*(parts[:-1] for parts in paths))
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, folders)))
    return ["/".join(parts[shared:]) for parts in paths]
