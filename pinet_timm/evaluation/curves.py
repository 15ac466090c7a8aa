"""The curves of an evaluation, as points in percent."""

from typing import Any

import numpy as np

from pinet_timm.evaluation.classification import probability_bins
from pinet_timm.evaluation.intervals import mean_interval
from pinet_timm.evaluation.outcomes import Outcomes

_MOST_POINTS = 400
_DRAWN_BINS = 10


def _points(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
    return (100 * np.stack([x[kept], y[kept]], 1)).round(2).tolist()


def _roc(outcomes: Outcomes, label: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.metrics import roc_curve

    return roc_curve(outcomes.labels == label, outcomes.probabilities[:, label])[:2]


def roc(outcomes: Outcomes, label: int) -> list[list[float]]:
    """Sensitivity against false alarms, for one class against the rest."""
    return _points(*_roc(outcomes, label))


def mean_roc(outcomes: Outcomes) -> list[list[float]]:
    """The classes' mean sensitivity at each rate of false alarms."""
    alarms = np.linspace(0, 1, _MOST_POINTS // 2) ** 2  # closer where the curve is steep
    found = np.mean([np.interp(alarms, *_roc(outcomes, label)) for label in np.unique(outcomes.labels)], 0)
    return [[0, 0], *_points(alarms, found)]


def reliability(outcomes: Outcomes) -> list[dict[str, Any]]:
    """For each tenth of the probabilities that has answers: what they said, and how many were right."""
    sureness, correct = outcomes.sureness, outcomes.correct
    bins = probability_bins(sureness, _DRAWN_BINS)
    return [
        {
            "said": 100 * float(sureness[inside].mean()),
            "right": 100 * float(correct[inside].mean()),
            "photos": int(inside.sum()),
            "interval": mean_interval(correct, inside.astype(float), outcomes.families),
        }
        for inside in (bins == one for one in np.unique(bins))
    ]


def accuracy_by_coverage(sureness: np.ndarray, correct: np.ndarray) -> list[list[float]]:
    """The accuracy of the surest answers against their share of all. Equally sure answers come in together."""
    _, steps, counts = np.unique(-sureness, return_inverse=True, return_counts=True)
    return _points(counts.cumsum() / len(steps), np.bincount(steps, correct).cumsum() / counts.cumsum())
