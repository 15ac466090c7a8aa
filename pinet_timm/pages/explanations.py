"""Explanations of any number of photos, as one page."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from pinet_timm.explanation.evidence import ExplanationData
from pinet_timm.explanation.review import ReviewRule
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.cases import Cases


class ExplanationPage:
    """A page for about `count` explanations by `model`. They are added one at a time, so that none need be kept."""

    def __init__(self, model: PrototypeNet, count: int, rule: ReviewRule) -> None:
        self.model, self.rule, self.album = model, rule, Album(model.geometry, count)
        self.cases, self.has_patches = Cases(self.album), False
        self.photos: list[dict[str, Any]] = []

    def add(self, explanation: ExplanationData) -> None:
        self.has_patches = explanation.patches is not None
        self.photos.append(
            {
                "name": explanation.image,
                "match": explanation.match,
                "review": self.rule.applied_to(explanation).reasons,
                **self.cases.add_photo(explanation),
            }
        )

    def html(self, unreadable: Sequence[dict[str, str]] = ()) -> str:
        """The page. `unreadable` gives the `image` and `error` of each file that could not be explained."""
        names = _short_names([photo["name"] for photo in self.photos] + [file["image"] for file in unreadable])
        data = {
            "model": rendering.about_model(self.model, self.has_patches) | ({} if self.photos else {"note": None}),
            "doubtful_means": self.rule.doubtful_means,
            "max_error": f"{100 * self.rule.max_error:g}%",
            "caveats": self.rule.caveats,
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
