"""Starts from which the published necks and heads learn at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.models.necks import SigmoidNeck
from pinet_timm.prototypes.scan import Scanner, as_patches

_SAMPLE = 96  # photos that the neck is narrowed on


@torch.no_grad()
def start_on_patches(scanner: Scanner, photos: Sequence[Photo], seed: int, spread: float) -> None:
    """Narrow the neck to the deviation `spread` before its sigmoid, and put prototypes on patches of their class.

    From uniform random prototypes, every distance is so large that similarities are flat for thousands of steps.
    """
    model, generator = scanner.model, runtime.seeded(seed, "patches")
    if isinstance(model.neck, SigmoidNeck):
        z = torch.cat([z for _, z in scanner.features(sample_of(photos, generator))])
        narrow(model.neck[-2], z.logit(1e-6), spread)
    for group, own in zip(scanner.by_class(photos), model.head.members):
        count = len(own)
        patches = torch.cat([as_patches(z).flatten(0, 1) for _, z in scanner.features(group[:count])])
        drawn = torch.randperm(len(patches), generator=generator).repeat(count)[:count]
        model.head.restart(own, model.head.as_prototypes(patches[drawn]))
    runtime.share_weights(model)


def sample_of(photos: Sequence[Photo], generator: torch.Generator) -> list[Photo]:
    return [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]


def narrow(conv: Any, outputs: Tensor, spread: float) -> None:
    """Change a convolution so that each channel of its `outputs` would have mean 0 and the deviation `spread`."""
    deviation, mean = torch.std_mean(outputs, (0, 2, 3))
    scale = spread / deviation.clamp(min=1e-3)
    conv.weight.mul_(scale[:, None, None, None])
    conv.bias.sub_(mean).mul_(scale)
