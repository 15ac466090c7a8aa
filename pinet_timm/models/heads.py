"""Prototype layers and the classifiers on top of them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ALL = slice(None)


class Weights(nn.Module):
    """A bare parameter under the name `weight`, where timm's tools look for a classifier's."""

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(value)


class Head(nn.Module):
    """What both heads share: prototypes that each belong to one class, in class order.

    Attributes:
        classes: (prototypes,), the class of each.
        slots: (classes, most prototypes of any class), each class's prototypes, padded with -1.
    """

    classes: Tensor
    slots: Tensor

    def __init__(self, counts: Sequence[int], dim: int, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.counts = list(counts)
        sizes = torch.tensor(self.counts, device="cpu")
        place = torch.arange(max(counts), device="cpu")
        slots = ((sizes.cumsum(0) - sizes)[:, None] + place).masked_fill(place >= sizes[:, None], -1)
        self.prototypes = Weights(torch.rand(sum(counts), dim, device=device, dtype=dtype))
        device = self.prototypes.weight.device
        self.register_buffer("classes", torch.repeat_interleave(sizes).to(device))
        self.register_buffer("slots", slots.to(device))

    def bank(self) -> Tensor:
        """The prototypes as they are compared, (prototypes, dim)."""
        return self.prototypes.weight

    def as_prototypes(self, patches: Tensor) -> Tensor:
        """The prototypes that would stand for `patches` (..., dim)."""
        return patches

    def distance(self, z: Tensor, bank: Tensor) -> Tensor:
        """Squared distance of `z` (batch, dim, h, w) to `bank` ([batch,] n, dim), as (batch, n, h, w)."""
        # Around the prototypes' mean, the terms that cancel are small, and so is the rounding that a log magnifies.
        centre = self.prototypes.weight.detach().mean(0)
        z, bank = z - centre[:, None, None], bank - centre
        squares = z.square().sum(1, keepdim=True) + bank.square().sum(-1)[..., None, None]
        return (squares - 2 * _dot(z, bank)).clamp(min=0)

    def similarity(self, z: Tensor, bank: Tensor) -> Tensor:
        """Similarity maps, in the shapes of `distance`."""
        raise NotImplementedError

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Similarity maps, and the closeness that the losses use: the cosine, or minus the squared distance."""
        raise NotImplementedError

    def class_match(self, scores: Tensor) -> Tensor:
        """(batch, classes): the mean score of each class's own prototypes."""
        present = self.slots >= 0
        return (scores[:, self.slots] * present).sum(2) / present.sum(1)

    def class_weights(self, classes: Tensor | slice = _ALL) -> Tensor:
        """(classes, prototypes): a logit is the sum of peak similarities times its row."""
        raise NotImplementedError

    def forward(self, scores: Tensor) -> Tensor:
        """Logits (..., classes) from peak similarities (..., prototypes)."""
        return F.linear(scores, self.class_weights())

    def rescale(self, factors: Tensor) -> None:
        """Multiply each prototype's weight by a positive factor. Use it without gradients."""
        raise NotImplementedError

    def _subset(self, kept: Tensor) -> dict[str, Tensor]:
        """The weights that belong to the prototypes `kept`."""
        raise NotImplementedError

    def copy_subset_to(self, smaller: "Head", kept: Tensor) -> None:
        smaller.load_state_dict(smaller.state_dict() | self._subset(kept))


def _dot(z: Tensor, bank: Tensor) -> Tensor:
    # Patches as rows: for a channels-last map and a shared bank this is one plain matrix product.
    return (z.flatten(2).transpose(1, 2) @ bank.transpose(-1, -2)).transpose(1, 2).unflatten(2, z.shape[2:])


class PINetHead(Head):
    """Unit-length certain and uncertain prototypes that share one score aggregation (SA).

    A class's logit is `scale` times a weighted mean of its own prototypes' scores.
    """

    def __init__(self, counts: Sequence[int], dim: int, scale: float, **factory: Any) -> None:
        super().__init__(counts, dim, **factory)
        self.scale = scale
        self.uncertain = Weights(torch.rand_like(self.prototypes.weight))
        self.aggregation = Weights(torch.zeros(sum(counts), **factory))

    def bank(self, uncertain: bool = False) -> Tensor:
        return self.as_prototypes((self.uncertain if uncertain else self.prototypes).weight)

    def as_prototypes(self, patches: Tensor) -> Tensor:
        return F.normalize(patches, dim=-1)

    def distance(self, z: Tensor, bank: Tensor) -> Tensor:
        return 2 - 2 * _dot(F.normalize(z, dim=1), bank)

    def similarity(self, z: Tensor, bank: Tensor) -> Tensor:
        return _dot(z, bank)

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        maps = _dot(z, bank)
        return maps, maps / z.norm(dim=1, keepdim=True).clamp(min=1e-6)

    def _slot_weights(self) -> Tensor:
        return self.scale * self.aggregation.weight[self.slots].masked_fill(self.slots < 0, -torch.inf).softmax(1)

    def class_weights(self, classes: Tensor | slice = _ALL) -> Tensor:
        weights, slots = self._slot_weights()[classes], self.slots[classes].clamp(min=0)
        return weights.new_zeros(len(weights), len(self.classes)).scatter_add(1, slots, weights)

    def forward(self, scores: Tensor) -> Tensor:
        return (scores[..., self.slots] * self._slot_weights()).sum(-1)

    def rescale(self, factors: Tensor) -> None:
        self.aggregation.weight.add_(factors.log())

    def _subset(self, kept: Tensor) -> dict[str, Tensor]:
        return {name: weight[kept] for name, weight in self.named_parameters()}


class ProtoPNetHead(Head):
    """Chen et al.'s head: a log of the squared distance, and a dense last layer."""

    def __init__(self, counts: Sequence[int], dim: int, **factory: Any) -> None:
        super().__init__(counts, dim, **factory)
        own = self.classes == torch.arange(len(counts), device=self.classes.device)[:, None]
        self.last_layer = Weights(torch.where(own, 1.0, -0.5).to(self.prototypes.weight.dtype))

    def similarity(self, z: Tensor, bank: Tensor) -> Tensor:
        return self.measure(z, bank)[0]

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        distance = self.distance(z, bank)
        return torch.log((distance + 1) / (distance + 1e-4)), -distance

    def class_weights(self, classes: Tensor | slice = _ALL) -> Tensor:
        return self.last_layer.weight[classes]

    def rescale(self, factors: Tensor) -> None:
        self.last_layer.weight.mul_(factors)

    def _subset(self, kept: Tensor) -> dict[str, Tensor]:
        return {"prototypes.weight": self.prototypes.weight[kept], "last_layer.weight": self.last_layer.weight[:, kept]}
