"""A learning rate that suits the backbone. The same rate moves some backbones' features 30 times as far as others'."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.scan import Scanner, evaluation_mode

_PHOTOS, _AT_ONCE = 16, 4
_FIRST_STEP = 1e-5
_SMALL_MOVE = 0.05  # well above rounding, and well within the range where z moves in proportion
_HIGHEST_RATE = 1e-2


def rate_for(scanner: Scanner, photos: Sequence[Photo], weights: Sequence[Tensor], movement: float) -> float:
    """The rate at which a step like Adam's first on `weights` would move z by `movement`, if it moved in proportion."""
    model, sample = scanner.model, scanner.sample(photos, _PHOTOS)
    x = torch.cat([scanner.inputs(pixels) for _, pixels in scanner.batches(sample)]).split(_AT_ONCE)
    gradients, before = [torch.zeros_like(weight) for weight in weights], []
    with evaluation_mode(model):
        for part, labels in zip(x, scanner.labels(sample).to(model.device).split(_AT_ONCE)):
            z = model.forward_features(part)
            loss = F.cross_entropy(model.forward_head(z), labels, reduction="sum", label_smoothing=0.1)
            for total, gradient in zip(gradients, torch.autograd.grad(loss, weights, materialize_grads=True)):
                total += gradient
            before.append(z.detach())

    @torch.no_grad()
    def rate_of_unit_move(step: float) -> float:
        saved = [weight.clone() for weight in weights]
        for weight, gradient in zip(weights, gradients):
            weight -= step * gradient.sign()
        moves = [(scanner.exact().encode(part) - z).norm(dim=1) / z.norm(dim=1) for part, z in zip(x[:2], before)]
        for weight, value in zip(weights, saved):
            weight.copy_(value)
        return min(_HIGHEST_RATE, step / max(1e-12, float(torch.cat(moves).nanmean())))

    rate = movement * rate_of_unit_move(_SMALL_MOVE * rate_of_unit_move(_FIRST_STEP))
    return runtime.from_all([rate])[0]
