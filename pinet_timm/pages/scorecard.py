"""The page and the table of predictions that `evaluate` and `crossval` write."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pinet_timm.data.photos import Photo
from pinet_timm.data.tables import as_text
from pinet_timm.evaluation import curves
from pinet_timm.evaluation.classification import weakest_first
from pinet_timm.evaluation.outcomes import Outcomes
from pinet_timm.explanation import summary
from pinet_timm.explanation.evidence import explanations
from pinet_timm.explanation.review import class_cells
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.cases import Cases
from pinet_timm.pages.findings import findings
from pinet_timm.pages.report_files import PAGE
from pinet_timm.progress import progress
from pinet_timm.writer import Kind

PREDICTIONS, RESULTS = "predictions.csv", "results.json"
SCORECARD, CROSSVAL = Kind("scorecard", (PAGE, PREDICTIONS)), Kind("cross-validation", (PAGE, PREDICTIONS, RESULTS))
MOST_PHOTOS = 800  # with their training patches, they fill a page that opens in about a second
_MOST_WITH_ALL_ROWS, _MOST_CURVES, _MOST_PIXELS = 300, 6, 1600**2


class Scorecard:
    """Call `explain` for each model with the photos that it answered, and then `write`.

    Args:
        caveats: what the reader should know of the calibration.
        ensemble: how many models gave each answer.
    """

    def __init__(self, outcomes: Outcomes, results: dict[str, Any], caveats: Sequence[str], ensemble: int = 1) -> None:
        self.outcomes, self.results, self.caveats, self.ensemble = outcomes, results, caveats, ensemble
        self.shown = {outcomes.photos[index]: index for index in photos_to_show(outcomes, MOST_PHOTOS)}
        self.entries: dict[Photo, dict[str, Any]] = {}
        self.folds: dict[Photo, int] = {}
        self.cases: Cases | None = None
        self.about: dict[str, Any] = {}

    def explain(
        self,
        model: PrototypeNet,
        photos: Sequence[Photo],
        already_cropped: bool = False,
        source_names: bool = True,
        fold: int = 0,
    ) -> None:
        """Add the evidence for the answer and for the true class, of those of `photos` that the page shows."""
        outcomes, count = self.outcomes, len(self.shown)
        if self.cases is None:
            patches = min(len(model.prototype_classes), 4 * count)
            self.cases = Cases(Album(model.geometry, count + patches), leading_only=count > _MOST_WITH_ALL_ROWS)
        self.folds |= dict.fromkeys(photos, fold)
        places = {photo: self.shown[photo] for photo in photos if photo in self.shown}
        classes = {photo: [int(outcomes.predicted[at]), int(outcomes.labels[at])] for photo, at in places.items()}
        pixels = min(_MOST_PIXELS, self.cases.album.useful_pixels)
        stream = explanations(model, list(places), already_cropped, None, source_names, pixels, argue_for=classes)
        for found, (photo, at) in zip(progress(stream, "Explaining", len(places)), places.items()):
            self.about = self.about or rendering.about_model(model, found.patches is not None)
            prediction, (answer, truth) = outcomes.predictions[at], classes[photo]
            entry = self.cases.add_photo(found, f"{fold}/")
            for case in entry["cases"]:  # an ensemble's probabilities are not its first model's
                probability = float(outcomes.probabilities[at, outcomes.classes.index(case["label"])])
                case |= {"probability": probability, "percent": summary.percent(probability)}
            facts = {"name": photo.name, "truth": truth, "answer": answer, "fold": fold, "review": prediction.reasons}
            self.entries[photo] = entry | facts

    def write(self, folder: Path) -> None:
        (folder / PAGE).write_text(self._html(), "utf-8")
        with (folder / PREDICTIONS).open("w", encoding="utf-8", newline="") as file:
            table = csv.DictWriter(file, list(self._row(0)), lineterminator="\n")
            table.writeheader()
            table.writerows(map(self._row, range(len(self.outcomes.photos))))

    def _row(self, at: int) -> dict[str, Any]:
        outcomes, photo = self.outcomes, self.outcomes.photos[at]
        return {
            **outcomes.predictions[at].cells(),
            "true_label": as_text(outcomes.classes[outcomes.labels[at]]),
            "correct": str(outcomes.predicted[at] == outcomes.labels[at]).lower(),
            "case": int(outcomes.families[at]) + 1,
            **({"fold": self.folds[photo]} if self.folds[photo] else {}),
            **class_cells(dict(zip(outcomes.classes, outcomes.probabilities[at]))),
        }

    def _html(self) -> str:
        assert self.cases is not None
        outcomes, results = self.outcomes, self.results
        place = {name: index for index, name in enumerate(outcomes.classes)}
        weakest = [place[name] for name in weakest_first(results["by_class"])]
        several = len(weakest) > _MOST_CURVES
        drawn = weakest[:3] if several else sorted(weakest) if "auc" in results else []
        cells = Counter(zip(outcomes.labels.tolist(), outcomes.predicted.tolist()))
        data = {
            "model": self.about,
            "caveats": self.caveats,
            "ensemble": self.ensemble,
            "figures": {name: value for name, value in results.items() if name not in ("confusion", "by_class")},
            "classes": [results["by_class"][name] | {"name": name} for name in outcomes.classes],
            "weakest": weakest,
            "cells": [[*cell, count] for cell, count in sorted(cells.items())],
            "curves": {
                "roc": [{"label": label, "points": curves.roc(outcomes, label)} for label in drawn],
                "mean_roc": curves.mean_roc(outcomes) if several else None,
                "reliability": curves.reliability(outcomes),
                "coverage": curves.accuracy_by_coverage(outcomes.sureness, outcomes.correct),
            },
            "findings": findings(results),
            "photos": [self.entries[photo] for photo in self.shown],
        }
        title = "Cross-validation" if "by_fold" in results else "Evaluation"
        return rendering.render("scorecard", title, data | self.cases.shared())


def photos_to_show(outcomes: Outcomes, most: int) -> list[int]:
    """The places of up to `most` photos, the surest first.

    Each cell of the confusion matrix gets one photo before any gets a second. After that, errors come first.
    """
    order = np.argsort(-outcomes.sureness, kind="stable").tolist()
    wrong, seen, turns = ~outcomes.correct, Counter[tuple[int, int]](), {}
    for at in order:
        cell = outcomes.labels[at], outcomes.predicted[at]
        turns[at] = (seen[cell] > 0, not wrong[at], 0 if wrong[at] else seen[cell])
        seen[cell] += 1
    chosen = set(sorted(order, key=turns.__getitem__)[:most])
    return [at for at in order if at in chosen]
