"""95% intervals that hold on few photos, on perfect scores, and on photos that come in groups."""

import numpy as np

_ROUNDS, _DRAWS = 8, 500


def mean_interval(values: np.ndarray, weights: np.ndarray, families: np.ndarray) -> list[float]:
    """The interval, in percent, for a weighted mean of `values` from 0 to 1. Each argument is (photos,).

    Whole families are resampled, by the Bayesian bootstrap. One more family is imagined, which scores 0 for the lower
    end and 1 for the upper. For unrelated photos that are right or wrong, that is the Clopper-Pearson interval. A plain
    bootstrap would give 100 to 100 for ten photos that are all correct.
    """
    sizes, sums = np.bincount(families, weights), np.bincount(families, weights * values)
    sizes, means = sizes[sizes > 0], sums[sizes > 0] / sizes[sizes > 0]
    typical_size = (sizes @ sizes) / sizes.sum()
    # Families that are alike are drawn together, which is faster and makes the order of the photos irrelevant.
    kinds, counts = np.unique(sizes.round(9) + 1j * means.round(3), return_counts=True)
    random, ends = np.random.default_rng(0), []
    for _ in range(_ROUNDS):
        drawn = random.gamma(counts, size=(_DRAWS, len(kinds))) * kinds.real
        imagined = random.exponential(typical_size, _DRAWS)
        ends.append(np.stack([drawn @ kinds.imag, drawn @ kinds.imag + imagined]) / (drawn.sum(1) + imagined))
    low, high = np.concatenate(ends, 1)
    return (100 * np.clip([np.quantile(low, 0.025), np.quantile(high, 0.975)], 0, 1)).tolist()


def class_balance(labels: np.ndarray) -> np.ndarray:
    """(photos,): weights that sum to 1, and under which every class that has photos counts the same."""
    return 1 / np.bincount(labels)[labels] / len(np.unique(labels))


def auc_interval(probabilities: np.ndarray, labels: np.ndarray, families: np.ndarray) -> list[float]:
    """The interval for the macro AUC, which is close to a mean of the photos' influences, as in DeLong's method."""
    from scipy.stats import rankdata

    areas, influence = [], np.zeros(len(labels))
    for label in np.unique(labels):
        scores, own = probabilities[:, label], labels == label
        ranks = rankdata(scores)
        # For each photo, the share of the other side that it is rightly ranked against.
        above = (ranks[own] - rankdata(scores[own])) / (~own).sum()
        below = 1 - (ranks[~own] - rankdata(scores[~own])) / own.sum()
        areas.append(above.mean())
        influence[own] += (above - areas[-1]) / len(above)
        influence[~own] += (below - areas[-1]) / len(below)
    weights = class_balance(labels)
    return mean_interval(np.mean(areas) + influence / len(areas) / weights, weights, families)
