"""The convex fit of a dense last layer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import random_warps, warp
from pinet_timm.data.photos import Photo
from pinet_timm.methods import losses
from pinet_timm.prototypes.scan import Scanner

_FEWEST, _MOST = 500, 6000  # augmented photos that the last layer is fitted on
_RIDGE = 1e-3


def fit_last_layer(scanner: Scanner, photos: Sequence[Photo], recipe: Any, log_prior: Tensor, seed: int) -> None:
    """Projection shifts each class's score by several units, which a short run's few steps of Adam cannot undo."""
    head = scanner.model.head
    groups = scanner.by_class(photos)
    sample = [photo for group in groups for photo in group[: max(4, _MOST // len(groups))]]
    sample *= math.ceil(_FEWEST / len(sample))
    scores, labels = _scores(scanner, sample, recipe, seed), scanner.labels(sample).to(log_prior.device)
    start = head.last_layer.weight.detach().clone()
    membership, branches = head.membership(), head.branches(head.bank())
    by_branch = [scores * (branches == branch) for branch in branches.unique()]  # each must classify by itself
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = [part @ weights.T + log_prior for part in by_branch]
        total = torch.stack(
            [F.cross_entropy(one, labels, label_smoothing=recipe.label_smoothing) for one in logits]
        ).sum()
        total = total + recipe.sparsity * losses.sparsity(weights, membership)
        total = total + _RIDGE * (weights - start).square().sum() / len(weights)
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        head.last_layer.weight.copy_(weights)
    runtime.share_weights(head)


@torch.no_grad()
def _scores(scanner: Scanner, photos: Sequence[Photo], recipe: Any, seed: int) -> Tensor:
    """(photos, prototypes), augmented: on its own source photo a prototype scores far above anything seen in use."""
    torch.manual_seed(runtime.seed_from(seed, "last layer", runtime.processes().process_index))
    found = []
    for group, pixels in scanner.batches(runtime.my_share(photos), "Fitting the last layer"):
        x = scanner.inputs(pixels)
        x = warp(x, random_warps(len(group), **recipe.geometry()).to(x.device))
        found.append(scanner.model.scores(scanner.encode(x)))
    return runtime.joined(found).to(scanner.model.device)
