"""What is thought of each prototype and each place: people's own ratings first, and then the reward model's guess."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.highlights import GRID, highlight
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.ratings import Rating
from pinet_timm.refinement.reward import REWARD_OF_RATING

_BY_CHANCE = 0.01


@dataclass
class Verdicts:
    """The grounds for a repair.

    Attributes:
        support: from 0 to 1, how far the reward model is trusted.
        totals, counts: (prototypes,), the sum of each one's own ratings, as rewards, and their number.
        open_to_repair: (prototypes,), false in classes that raters passed over, as they do where there is no object.
    """

    support: float
    totals: Tensor
    counts: Tensor
    open_to_repair: Tensor

    @classmethod
    def of(cls, scanner: Scanner, ratings: Sequence[Rating], support: float) -> Verdicts:
        classes = scanner.model.prototype_classes.cpu()
        rated = torch.tensor([one.prototype for one in ratings], dtype=torch.long)
        rewards = torch.tensor([REWARD_OF_RATING[one.rating] for one in ratings])
        totals = torch.zeros(len(classes)).index_add(0, rated, rewards)
        # So few ratings may have missed a class by chance, and then the other classes' ratings speak for it.
        missed_by_chance = (1 - classes.bincount()[classes] / len(classes)) ** len(ratings) > _BY_CHANCE
        asked = torch.isin(classes, scanner.labels([one.photo for one in ratings]))
        return cls(support, totals, rated.bincount(minlength=len(classes)), asked | missed_by_chance)

    def rewards(self, prototypes: Tensor, guesses: Tensor) -> Tensor:
        """(n,): the mean reward of `prototypes` (n,), where the reward model `guesses` (n,) it.

        A guess counts for less than one rating, and what it finds fault with gets the benefit of the doubt.
        """
        guesses, weight = 1 - self.support * (1 - guesses.cpu()), self.support / 2
        blend = (self.totals[prototypes] + weight * guesses) / (self.counts[prototypes] + weight)
        return blend.where(self.open_to_repair[prototypes], 1)


def best_approval(approval: Tensor) -> float:
    """What the best possible highlight earns in a good photo, from `approval` (photos, GRID, GRID).

    With few ratings the reward model doubts even the best places. Divided by this, they count as approved.
    """
    return float(approval.flatten(1).topk(GRID**2 // 20).values.mean(1).quantile(0.75).clamp(min=1e-6))


@torch.no_grad()
def as_rated(scanner: Scanner, photos: Sequence[Photo], approval: Tensor, ratings: Sequence[Rating]) -> Tensor:
    """`approval` (photos, GRID, GRID), in which a highlight that was rated 1 or 5 is wholly refused or approved.

    The ratings in between do not say which part of their highlight is the good one.
    """
    clear = [one for one in ratings if one.rating in (1, 5)]
    row_of, approval = {photo: row for row, photo in enumerate(photos)}, approval.clone()
    for group, z in scanner.features(list(dict.fromkeys(one.photo for one in clear))):
        for photo, features in zip(group, z):
            own = [one for one in clear if one.photo is photo]
            maps = scanner.model.compare(features[None], torch.tensor([one.prototype for one in own]))
            lit = highlight(maps[0]).cpu()
            lit = (lit / lit.amax((1, 2), keepdim=True)).square()
            said = (lit * torch.tensor([REWARD_OF_RATING[one.rating] for one in own])[:, None, None]).sum(0)
            approval[row_of[photo]].lerp_(said / lit.sum(0).clamp(min=1e-6), lit.amax(0))
    return approval
