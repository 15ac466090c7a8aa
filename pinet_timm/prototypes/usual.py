"""Each prototype's usual level, which is its mean peak on the photos of other classes, and the weights on top."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.prototypes.scan import Scanner

_PHOTOS = 2048
_STEPS, _RATE, _HOLD = 100, 0.05, 0.3


@torch.no_grad()
def measure_usual(scanner: Scanner, photos: Sequence[Photo], refit: bool = False) -> None:
    """Set the usual levels from training photos, with every class counting alike. Other heads have none to set.

    Args:
        refit: also fit the weights to these photos.
    """
    head = scanner.model.head
    if not isinstance(head, UsualHead):
        return
    sample = scanner.sample(photos, _PHOTOS)
    scores, labels = scanner.scores(sample), scanner.labels(sample).to(scanner.model.device)
    share = (labels[:, None] != head.classes) / labels.bincount()[labels, None]
    excess = (scores * F.normalize(share, p=1, dim=0)).sum(0)
    head.usual += excess
    if refit:
        fit_weights(head, scores - excess, labels)


def above_others(head: Any, peaks: Tensor, labels: Tensor) -> Tensor:
    """`peaks` (batch, prototypes), less each prototype's mean on the batch's photos of other classes."""
    others = labels[:, None] != head.classes
    return peaks - (peaks * others).sum(0) / others.sum(0).clamp(min=1)


@torch.enable_grad()
def fit_weights(head: Any, scores: Tensor, labels: Tensor) -> None:
    """Balanced cross-entropy on `scores` (photos, prototypes), with the log weights held near their present values."""
    first = head.aggregation.weight.detach().clone()
    weights = first.clone().requires_grad_()
    optimizer = torch.optim.Adam([weights], _RATE)
    balance = 1 / labels.bincount(minlength=len(head.members)).clamp(min=1)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        logits = torch.func.functional_call(head, {"aggregation.weight": weights}, scores)
        (F.cross_entropy(logits, labels, balance) + _HOLD * (weights - first).square().mean()).backward()
        optimizer.step()
    with torch.no_grad():
        head.aggregation.weight.copy_(weights)
