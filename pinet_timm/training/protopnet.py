"""The steps that only ProtoPNet's head needs: its start, and the convex fit of its last layer."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import random_warps, warp
from pinet_timm.data.photos import Photo
from pinet_timm.methods import losses
from pinet_timm.methods.recipes import Recipe
from pinet_timm.prototypes.scan import Scanner, as_patches

_FEWEST, _MOST = 500, 6000
_RIDGE = 1e-3
_SAMPLE, _SPREAD = 96, 0.3


@torch.no_grad()
def start_on_patches(scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
    """Narrow the neck's outputs, and put each prototype on a random patch of its class.

    From uniform random prototypes, every distance is so large that similarities are flat for thousands of steps.
    """
    model, generator = scanner.model, runtime.seeded(seed, "patches")
    if model.neck_kind == "sigmoid":
        sample = [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]
        before_sigmoid = torch.cat([z for _, z in scanner.features(sample)]).logit(1e-6)
        deviation, mean = torch.std_mean(before_sigmoid, (0, 2, 3))
        last, scale = model.neck[-2], _SPREAD / deviation.clamp(min=1e-3)
        last.weight.mul_(scale[:, None, None, None])
        last.bias.sub_(mean).mul_(scale)
    bank = []
    for group, count in zip(scanner.by_class(photos), model.head.counts):
        patches = torch.cat([as_patches(z).flatten(0, 1) for _, z in scanner.features(group[:count])])
        bank.append(patches[torch.randperm(len(patches), generator=generator).repeat(count)[:count]])
    model.head.prototypes.weight.copy_(torch.cat(bank))
    runtime.agree(model)


def fit_last_layer(scanner: Scanner, photos: Sequence[Photo], recipe: Recipe, log_prior: Tensor, seed: int) -> None:
    """Projection shifts each class's score by several units, which a short run's few steps of Adam cannot undo."""
    head = scanner.model.head
    groups = scanner.by_class(photos)
    sample = [photo for group in groups for photo in group[: max(4, _MOST // len(groups))]]
    sample *= math.ceil(_FEWEST / len(sample))
    scores, labels = _scores(scanner, sample, recipe, seed), scanner.labels(sample).to(log_prior.device)
    start = head.last_layer.weight.detach().clone()
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(scores @ weights.T + log_prior, labels, label_smoothing=recipe.label_smoothing)
        total = total + recipe.sparsity * losses.sparsity(weights, head.classes)
        total = total + _RIDGE * (weights - start).square().sum() / len(weights)
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        head.last_layer.weight.copy_(weights)
    runtime.agree(head)


@torch.no_grad()
def _scores(scanner: Scanner, photos: Sequence[Photo], recipe: Recipe, seed: int) -> Tensor:
    """(photos, prototypes), augmented: on its own source photo a prototype scores far above anything seen in use."""
    torch.manual_seed(runtime.seed_from(seed, "last layer", runtime.processes().process_index))
    found = []
    for group, pixels in scanner.batches(runtime.my_share(photos), "Fitting the last layer"):
        x = scanner.inputs(pixels)
        x = warp(x, random_warps(len(group), **recipe.geometry()).to(x.device))
        found.append(scanner.model.compare(scanner.encode(x)).amax((2, 3)))
    return runtime.joined(found).to(scanner.model.device)
