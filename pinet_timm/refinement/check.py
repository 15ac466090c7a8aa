"""Whether ratings are enough to act on: a reward model must predict those that it has not seen better than chance."""

import math
from dataclasses import dataclass

from torch import Tensor

FEWEST_RATINGS, MOST_RATINGS = 10, 5000
_SURE = 1.65  # standard errors above chance, which luck reaches about once in 20 tries
_FULL_SUPPORT = 0.7  # an edge of this much, or 85% of pairs in the right order, supports a whole repair
_LEAST_SUPPORT = 0.2
_FIRST_GOAL, _MOST_GROWTH = 40, 3


@dataclass(frozen=True)
class Check:
    """How well ratings were predicted while their photos were held out.

    Attributes:
        pair_accuracy: the percentage of unequal pairs of ratings that were put in the right order. Chance gives 50.
            It is None if the ratings are too few or all alike.
        sureness: by how many standard errors the predictions beat chance.
    """

    ratings: int
    pair_accuracy: float | None = None
    sureness: float = 0.0

    @classmethod
    def of(cls, predicted: Tensor, ratings: Tensor) -> Check:
        """From held-out rewards and the ratings that they predict, both (n,)."""
        from scipy.stats import spearmanr

        predicted, ratings = predicted.cpu(), ratings.cpu()
        margins = (predicted[:, None] - predicted)[ratings[:, None] > ratings]
        if not margins.any():
            return cls(len(ratings), 50.0 if len(margins) else None)
        sureness = float(spearmanr(predicted, ratings).statistic) * math.sqrt(len(ratings) - 1)
        return cls(len(ratings), 50 + 50 * float(margins.sign().mean()), sureness)

    @property
    def passed(self) -> bool:
        return self.sureness >= _SURE

    @property
    def support(self) -> float:
        """Up to 1: how far a repair may go. It follows the edge over chance, less one standard error."""
        if not (self.passed and self.pair_accuracy):
            return _LEAST_SUPPORT
        edge = (self.pair_accuracy / 50 - 1) * (1 - 1 / self.sureness)
        return min(1, max(_LEAST_SUPPORT, edge / _FULL_SUPPORT))

    @property
    def missing(self) -> int:
        """About how many more ratings it takes to pass, in tens. Sureness grows with the root of their number."""
        if self.passed:
            return 0
        # Aiming just at the mark would fall short half of the time, and this does so once in five.
        growth = min(_MOST_GROWTH, ((_SURE + 0.85) / max(self.sureness, 1e-3)) ** 2)
        return 10 * math.ceil((max(_FIRST_GOAL, growth * self.ratings) - self.ratings) / 10)

    def verdict(self) -> str:
        """The outcome in words, for the terminal and the pages."""
        more = f"Rate about {self.missing} more."
        if self.ratings < FEWEST_RATINGS:
            return f"Too few ratings to learn from. {more}"
        if self.pair_accuracy is None:
            return f"All {self.ratings} ratings are alike, which says nothing about what to change. {more}"
        order = f"held-out ratings are put in the right order {self.pair_accuracy:.0f}% of the time (chance is 50%)"
        if not self.passed:
            return f"{self.ratings} ratings are not enough: {order}, which may be luck. {more}"
        if self.support < 1:
            return f"{self.ratings} ratings are enough for a cautious repair: {order}. With more, it can go further."
        return f"{self.ratings} ratings are enough for a full repair: {order}."
