"""ProtoPShare's rounds, in which prototypes that answer alike are merged."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.methods.dense.method import DistanceMethod, least_distances
from pinet_timm.methods.schedule import LAST_LAYER, Phase
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner


class ProtoPShare(DistanceMethod):
    spread = 0.1  # at ProtoPNet's, the short warm-up ends before the classes have parted, and the features collapse

    def _rounds(self, steps: int) -> tuple[set[int], int]:
        """The steps after which prototypes are merged, and how long the last layer then trains each time."""
        last = max(phase.stop for phase in super().phases(steps) if phase.mode != LAST_LAYER)
        first, count = min(self.recipe.merge_from * steps, last), self.recipe.merge_rounds
        gap = (last - first) / max(1, count - 1)
        return {max(1, round(last - number * gap)) for number in range(count)}, steps - last

    def phases(self, steps: int) -> list[Phase]:
        """ProtoPNet's phases, interrupted by the rounds."""
        plain, (merges, length) = super().phases(steps), self._rounds(steps)
        projections = merges | {phase.stop for phase in plain if phase.then_project}
        ends = {0, *merges, *(merge + length for merge in merges), *(phase.stop for phase in plain)}

        def mode(stop: int) -> str:
            in_round = any(merge < stop <= merge + length for merge in merges)
            return LAST_LAYER if in_round else next(phase.mode for phase in plain if stop <= phase.stop)

        return [Phase(mode(stop), start, stop, stop in projections) for start, stop in pairwise(sorted(ends))]

    def after_projection(
        self, scanner: Scanner, photos: Sequence[Photo], log_prior: Tensor, seed: int
    ) -> Tensor | None:
        recipe, kept = self.recipe, None
        rank = round(recipe.merge_share * recipe.prototypes_per_class * scanner.model.num_classes)
        # A model that is being fine-tuned has had its rounds.
        if rank and not scanner.model.record.training and self.step + 1 in self._rounds(self.steps)[0]:
            kept = merge(scanner.model, survivors(dissimilarity(least_distances(scanner, photos)), rank))
        super().after_projection(scanner, photos, log_prior, seed)
        return kept

    def retraining_settings(self) -> dict[str, Any]:
        return super().retraining_settings() | {"merge_rounds": 0}


def dissimilarity(distances: Tensor) -> Tensor:
    """(prototypes, prototypes): the summed squared difference of each two columns of `distances`."""
    squares = torch.cdist(distances.T.double(), distances.T.double()).square()
    return squares.triu(1) + squares.triu(1).T  # exactly symmetric, as one pair lies exactly on the threshold


def threshold(differences: Tensor, rank: int) -> Tensor:
    """The `rank`-th smallest of the prototypes' differences from their nearest neighbours."""
    nearest = differences.clone().fill_diagonal_(torch.inf).amin(1)
    return nearest.kthvalue(min(rank, len(nearest))).values


def survivors(differences: Tensor, rank: int) -> Tensor:
    """(prototypes,): the index of the one that each is merged into. An absorbed prototype absorbs no other."""
    near, indices = differences <= threshold(differences, rank), torch.arange(len(differences))
    into = indices.clone()
    for index in range(len(into)):
        if into[index] == index:
            into[near[index] & (into == indices)] = index
    return into


@torch.no_grad()
def merge(model: PrototypeNet, into: Tensor) -> Tensor:
    """Give each survivor the weights and classes of those that it absorbs. Returns the survivors' old indices."""
    old = model.head
    kept, place = into.unique(return_inverse=True)
    weights = old.class_weights().cpu()
    summed = weights.new_zeros(len(weights), len(kept)).index_add(1, place, weights)
    members = [place[own].unique().tolist() for own in old.members]
    model.replace_head(members, old.subset(kept) | {"last_layer.weight": summed})
    return kept
