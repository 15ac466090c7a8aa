"""How often the answers are right, for which classes, and whether the model knows when. Figures are in percent."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pinet_timm.evaluation.intervals import auc_interval, class_balance, mean_interval
from pinet_timm.evaluation.metrics import accuracy_by_class
from pinet_timm.evaluation.outcomes import Outcomes

_BINS = 15


@dataclass
class _Means:
    """Collects figures that are means over photos, each with its interval and the number of photos behind it."""

    families: np.ndarray
    figures: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add(self, name: str, values: np.ndarray, weights: np.ndarray | float = 1.0) -> None:
        """A figure for which no photo has any weight is left out."""
        weights = np.broadcast_to(weights, values.shape).astype(float)
        if weights.any():
            values = np.where(weights > 0, values, 0.0)
            self.figures[name] = 100 * float(np.average(values, weights=weights))
            self.intervals[name] = mean_interval(values, weights, self.families)
            self.counts[name] = int(np.count_nonzero(weights))


def outcome_figures(outcomes: Outcomes) -> dict[str, Any]:
    """Every figure that follows from the photos' outcomes. docs/evaluation.md defines them."""
    labels, correct, names = outcomes.labels, outcomes.correct, outcomes.classes
    means = _Means(outcomes.families)
    means.add("accuracy", correct)
    means.add("balanced_accuracy", correct, class_balance(labels))
    on_target, by_chance = outcomes.on_target.T
    means.add("on_target", on_target, ~np.isnan(on_target))
    if "on_target" in means.figures:
        means.figures["on_target_chance"] = 100 * float(np.nanmean(by_chance))
    means.add("needs_review", outcomes.needs_review)
    means.add("error_when_passed", ~correct, ~outcomes.needs_review)
    flags = np.array([one.unfamiliar for one in outcomes.predictions], float)  # None becomes NaN
    means.add("unfamiliar", flags, ~np.isnan(flags))

    by_class = {name: _class_figures(outcomes, label) for label, name in enumerate(names)}
    if areas := [one["auc"] for one in by_class.values() if one["auc"] is not None]:
        means.figures["auc"], means.counts["auc"] = float(np.mean(areas)), len(labels)
        means.intervals["auc"] = auc_interval(outcomes.probabilities, labels, outcomes.families)
    error, error_by_chance = calibration_error(outcomes.sureness, correct)
    confusion = np.bincount(labels * len(names) + outcomes.predicted, minlength=len(names) ** 2)
    return {
        "photos": len(labels),
        "cases": len(np.unique(outcomes.families)),
        **means.figures,
        "calibration_error": error,
        "calibration_error_chance": error_by_chance,
        "intervals": means.intervals,
        "counts": means.counts | {"calibration_error": len(labels)},
        "accuracy_by_class": accuracy_by_class(torch.from_numpy(outcomes.predicted), torch.from_numpy(labels), names),
        "by_class": by_class,
        "classes": names,
        "confusion": confusion.reshape(len(names), -1).tolist(),
    }


def _class_figures(outcomes: Outcomes, label: int) -> dict[str, Any]:
    """One class against the rest. A figure with no photos behind it is None."""
    from sklearn.metrics import roc_auc_score

    own, answered = outcomes.labels == label, outcomes.predicted == label
    means = _Means(outcomes.families)
    means.add("sensitivity", answered, own)
    means.add("specificity", ~answered, ~own)
    means.add("precision", own, answered)
    if own.any() and not own.all():
        means.figures["auc"] = 100 * float(roc_auc_score(own, outcomes.probabilities[:, label]))
    return {
        "support": int(own.sum()),
        "answered": int(answered.sum()),
        "correct": int((own & answered).sum()),
        **{name: means.figures.get(name) for name in ("sensitivity", "specificity", "precision", "auc")},
        "intervals": means.intervals,
    }


def weakest_first(by_class: dict[str, dict[str, Any]]) -> list[str]:
    """The classes that have test photos, by their sensitivity. Of two that tie, the one with more photos is first."""
    tested = [name for name, one in by_class.items() if one["support"]]
    return sorted(tested, key=lambda name: (by_class[name]["sensitivity"], -by_class[name]["support"]))


def probability_bins(sureness: np.ndarray, count: int = _BINS) -> np.ndarray:
    """Which of `count` equally wide bins each probability falls in."""
    return np.minimum((sureness * count).astype(int), count - 1)


def calibration_error(sureness: np.ndarray, correct: np.ndarray) -> tuple[float, float]:
    """The expected calibration error, and about what a perfectly calibrated model would show on so few photos."""
    bins = probability_bins(sureness)
    gaps, variances = np.bincount(bins, sureness - correct), np.bincount(bins, sureness * (1 - sureness))
    by_chance = np.sqrt(2 / np.pi * variances)  # the mean size of a normal deviation
    return 100 * float(np.abs(gaps).sum()) / len(bins), 100 * float(by_chance.sum()) / len(bins)
