"""Drops the prototypes that a model can do without."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from pinet_timm.errors import PinetError
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.survey import Survey

_FEWEST = 2  # in a class, unless the share asked for leaves no room
_TOLERANCE = 0.15  # the typical change in a logit that counts as none
_LEAST_WEIGHT = 1e-3
# A trained model is sure of its training photos. Softened logits still tell which margins are thin.
_SOFTENING = 2.0


def thin_out(model: PrototypeNet, survey: Survey, keep: float | None) -> Tensor:
    """(prototypes,): the factor for each one's weight, 0 for those to drop.

    Duplicates go first, and then whichever the rest of its class can stand in for best. Prototypes that
    classes share are kept.
    """
    weights, twins = model.head.class_weights().cpu().double(), survey.twins()
    scores = survey.scores.double()
    # A class's score matters on its own photos, and on those that it nearly wins.
    stakes = (scores @ weights.T / _SOFTENING).softmax(1)
    fewest = _FEWEST if keep is None else max(1, min(_FEWEST, int(keep * scores.shape[1]) // model.num_classes))
    factors = torch.ones(scores.shape[1], dtype=torch.float64)
    uses = Counter(index for own in survey.members for index in own)
    shared = sum(count > 1 for count in uses.values())
    if keep is not None and shared > round(keep * len(factors)):
        raise PinetError(
            f"Classes share {shared} of this model's {len(factors)} prototypes, and pruning keeps those. "
            "Raise --keep, or leave it out."
        )
    drops = []
    for label in range(model.num_classes):
        own = torch.tensor([index for index in survey.members[label] if uses[index] == 1], dtype=torch.long)
        emphasis = (stakes[:, label] / stakes[:, label].sum()).sqrt()[:, None]
        copies = [place for place, index in enumerate(own.tolist()) if index in twins]
        steps = _drop_in_turn(scores[:, own] * emphasis, weights[label, own].clamp(min=_LEAST_WEIGHT), copies, fewest)
        drops.append([(error, own, step) for error, step in steps])

    steps_allowed = None if keep is None else len(factors) - round(keep * len(factors))
    for error, own, step in islice(heapq.merge(*drops, key=lambda drop: drop[0]), steps_allowed):
        if keep is None and error > _TOLERANCE:
            break
        factors[own] = step
    return factors.float()


def _drop_in_turn(scores: Tensor, weights: Tensor, copies: list[int], fewest: int) -> Iterator[tuple[float, Tensor]]:
    """Drop one class's prototypes one by one. Yields the error in its score, 0 for a duplicate, and the factors."""
    from scipy.optimize import nnls

    # The last row holds the sum of the weights, which score aggregation cannot change.
    system = torch.cat([torch.linalg.qr(scores, mode="r").R, torch.full((1, len(weights)), 1e3)]).numpy()
    target = system @ weights.numpy()
    alive = list(range(len(weights)))
    while len(alive) > fewest:
        choices = [index for index in alive if index in copies] or alive
        fits = {index: nnls(system[:, [other for other in alive if other != index]], target) for index in choices}
        dropped = min(fits, key=lambda index: fits[index][1])
        alive.remove(dropped)
        new = torch.zeros_like(weights)
        new[alive] = torch.from_numpy(fits[dropped][0]).clamp(min=_LEAST_WEIGHT)
        yield 0.0 if dropped in copies else fits[dropped][1], new / weights
