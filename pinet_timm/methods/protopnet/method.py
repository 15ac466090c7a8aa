"""ProtoPNet's start, its L1 loss, and the convex fit of its last layer."""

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
from pinet_timm.methods.method import Batch, Method
from pinet_timm.prototypes.scan import Scanner, as_patches

_FEWEST, _MOST = 500, 6000  # augmented photos that the last layer is fitted on
_RIDGE = 1e-3
_SAMPLE, _SPREAD = 96, 0.3  # photos that the neck is narrowed on, and its standard deviation before the sigmoid


class ProtoPNet(Method):
    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
        super().start(scanner, photos, seed)
        start_on_patches(scanner, photos, seed)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        parts = super().losses(batch)
        if self.recipe.sparsity:
            parts["sparsity"] = losses.sparsity(batch.head.class_weights(), batch.head.membership())
        return parts

    def after_projection(self, scanner: Scanner, photos: Sequence[Photo], log_prior: Tensor, seed: int) -> None:
        fit_last_layer(scanner, photos, self.recipe, log_prior, seed)

    def retraining_settings(self) -> dict[str, Any]:
        losses = {"orthogonality": 0.0, "sparsity": 1e-4, "pull": 0.8, "anchor": 3.0, "last_layer": 0.15}
        # This head's features lie close together, and faster rates merge its prototypes.
        rates = {"lr_backbone": 3e-5, "lr_neck": 1e-4, "lr_prototypes": 1e-4, "lr_weights": 1e-3}
        return super().retraining_settings() | losses | rates


@torch.no_grad()
def start_on_patches(scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
    """Narrow the neck's outputs, and put each prototype on a random patch of its class.

    From uniform random prototypes, every distance is so large that similarities are flat for thousands of steps.
    """
    model, generator = scanner.model, runtime.seeded(seed, "patches")
    if not model.neck.unit_length:
        sample = [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]
        before_sigmoid = torch.cat([z for _, z in scanner.features(sample)]).logit(1e-6)
        deviation, mean = torch.std_mean(before_sigmoid, (0, 2, 3))
        last, scale = model.neck[-2], _SPREAD / deviation.clamp(min=1e-3)
        last.weight.mul_(scale[:, None, None, None])
        last.bias.sub_(mean).mul_(scale)
    for group, own in zip(scanner.by_class(photos), model.head.members):
        count = len(own)
        patches = torch.cat([as_patches(z).flatten(0, 1) for _, z in scanner.features(group[:count])])
        drawn = torch.randperm(len(patches), generator=generator).repeat(count)[:count]
        model.head.restart(own, model.head.as_prototypes(patches[drawn]))
    runtime.share_weights(model)


def fit_last_layer(scanner: Scanner, photos: Sequence[Photo], recipe: Any, log_prior: Tensor, seed: int) -> None:
    """Projection shifts each class's score by several units, which a short run's few steps of Adam cannot undo."""
    head = scanner.model.head
    groups = scanner.by_class(photos)
    sample = [photo for group in groups for photo in group[: max(4, _MOST // len(groups))]]
    sample *= math.ceil(_FEWEST / len(sample))
    scores, labels = _scores(scanner, sample, recipe, seed), scanner.labels(sample).to(log_prior.device)
    start = head.last_layer.weight.detach().clone()
    membership = head.membership()
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(scores @ weights.T + log_prior, labels, label_smoothing=recipe.label_smoothing)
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
