"""A start from which heads that measure distances learn at once."""

from collections.abc import Sequence
from typing import Any

import torch

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.models.necks import SigmoidNeck
from pinet_timm.prototypes.scan import Scanner, as_patches

_SAMPLE, _SPREAD = 96, 0.3  # photos that the neck is narrowed on, and its standard deviation before the sigmoid


@torch.no_grad()
def start_on_patches(scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
    """Narrow the neck's outputs, and put each prototype on a random patch of its class.

    From uniform random prototypes, every distance is so large that similarities are flat for thousands of steps.
    """
    model, generator = scanner.model, runtime.seeded(seed, "patches")
    if isinstance(model.neck, SigmoidNeck):
        sample = [photos[index] for index in torch.randperm(len(photos), generator=generator)[:_SAMPLE]]
        before_sigmoid = torch.cat([z for _, z in scanner.features(sample)]).logit(1e-6)
        deviation, mean = torch.std_mean(before_sigmoid, (0, 2, 3))
        last: Any = model.neck[-2]
        scale = _SPREAD / deviation.clamp(min=1e-3)
        last.weight.mul_(scale[:, None, None, None])
        last.bias.sub_(mean).mul_(scale)
    for group, own in zip(scanner.by_class(photos), model.head.members):
        count = len(own)
        patches = torch.cat([as_patches(z).flatten(0, 1) for _, z in scanner.features(group[:count])])
        drawn = torch.randperm(len(patches), generator=generator).repeat(count)[:count]
        model.head.restart(own, model.head.as_prototypes(patches[drawn]))
    runtime.share_weights(model)
