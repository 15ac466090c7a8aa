"""What every head offers. Scans, explanations, pruning, repair and export use a head only through this class."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Members = Sequence[Sequence[int]]  # for each class, the indices of its prototypes
EVERY_CLASS = slice(None)


class WeightHolder(nn.Module):
    """A bare parameter under the name `weight`, which is where timm's tools look for a classifier's."""

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(value)


class Head(nn.Module):
    """Compares each cell of the map z with each prototype, scores each prototype, and sums the scores to logits.

    A subclass defines `measure`. Unless it says otherwise, a score is a similarity map's peak, and the logits come
    from a dense last layer that starts at 1 for a class's own prototypes and at `other_class_weight` for the rest.

    Args:
        members: the prototypes of each class. One prototype may belong to several.
        dim: channels of z.
        unit_length: whether every cell of z has length 1.

    Attributes:
        slots: (classes, most prototypes of any class), `members` padded with -1.
        classes: (prototypes,), the class that each one's training patch comes from; by default the first that has it.
        bounded: whether similarities are plain cosines, which bf16 changes little, and scores follow from their peaks.
    """

    title: ClassVar[str] = "a prototype"  # completes "with ... head" on the model card
    default_neck: ClassVar[str] = "sigmoid"
    neck_channels: ClassVar[int] = 64  # of a sigmoid neck
    neck_layers: ClassVar[int] = 1
    has_uncertain_bank: ClassVar[bool] = False
    other_class_weight: ClassVar[float] = -0.5

    uncertain: WeightHolder
    classes: Tensor
    slots: Tensor
    bounded = False

    def __init__(self, members: Members, dim: int, unit_length: bool = False, **factory: Any) -> None:
        super().__init__()
        self.prototypes = WeightHolder(torch.rand(max(map(max, members)) + 1, dim, **factory))
        self.assign(members)
        self.create_weights(unit_length)

    def create_weights(self, unit_length: bool) -> None:
        """Add every parameter other than the prototypes."""
        start = torch.where(self.membership(), 1.0, self.other_class_weight)
        self.last_layer = WeightHolder(start.to(self.prototypes.weight.dtype))

    def assign(self, members: Members) -> None:
        """Say which prototypes belong to which class."""
        self.members = [list(own) for own in members]
        most, device = max(map(len, members)), self.prototypes.weight.device
        first = {index: label for label, own in reversed(list(enumerate(members))) for index in own}
        classes = [first.get(index, 0) for index in range(len(self.prototypes.weight))]
        slots = [own + [-1] * (most - len(own)) for own in self.members]
        self.register_buffer("classes", torch.tensor(classes, device=device))
        self.register_buffer("slots", torch.tensor(slots, device=device))

    def membership(self, classes: Tensor | slice = EVERY_CLASS) -> Tensor:
        """(classes, prototypes), true where a prototype belongs to a class."""
        slots = self.slots[classes] + 1  # so that the padding lands in a column of its own
        return slots.new_zeros(len(slots), len(self.classes) + 1, dtype=torch.bool).scatter(1, slots, True)[:, 1:]

    def sourced_from(self, label: int) -> Tensor:
        """The indices, on the CPU, of the prototypes whose training patch comes from the class `label`."""
        return (self.classes.cpu() == label).nonzero()[:, 0]

    def bank(self, uncertain: bool = False) -> Tensor:
        """The prototypes as they are compared, (prototypes, dim)."""
        return self.as_prototypes((self.uncertain if uncertain else self.prototypes).weight)

    def as_prototypes(self, patches: Tensor, like: Tensor | None = None) -> Tensor:
        """The prototypes that would stand for `patches` (..., dim), in the branches of the prototypes `like`."""
        return patches

    def branches(self, bank: Tensor) -> Tensor:
        """(...,): the branch of each of `bank` (..., dim). Only a prototype of its own branch can replace one."""
        return bank.new_zeros(bank.shape[:-1], dtype=torch.long)

    def restart(self, indices: Any, prototypes: Tensor) -> None:
        """Give the prototypes at `indices` a new meaning, in each bank. Use it without gradients."""
        for holder in (self.prototypes, *([self.uncertain] if self.has_uncertain_bank else [])):
            holder.weight[indices] = prototypes.to(holder.weight)

    def distance(self, z: Tensor, bank: Tensor) -> Tensor:
        """Squared distance of `z` (batch, dim, h, w) to `bank` ([batch,] n, dim), as (batch, n, h, w)."""
        # Around the prototypes' mean, the terms that cancel are small, and so is the rounding that a log magnifies.
        centre = self.prototypes.weight.detach().mean(0)
        z, bank = z - centre[:, None, None], bank - centre
        squares = z.square().sum(1, keepdim=True) + bank.square().sum(-1)[..., None, None]
        return (squares - 2 * dot_products(z, bank)).clamp(min=0)

    def projection_cost(self, z: Tensor, bank: Tensor) -> Tensor:
        """In the shapes of `distance`. Projection puts each prototype on the cell where this is least."""
        return self.distance(z, bank)

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Similarity maps in the shapes of `distance`, and the closeness that the cluster losses use."""
        raise NotImplementedError

    def similarity(self, z: Tensor, bank: Tensor) -> Tensor:
        """The similarity maps alone."""
        return self.measure(z, bank)[0]

    def scores(self, maps: Tensor) -> Tensor:
        """(batch, prototypes), from every prototype's similarity map."""
        return peak_heights(maps) - self.usual_levels()

    def usual_levels(self) -> Tensor:
        """(prototypes,): what `scores` subtracts from each peak, as the level that photos of other classes reach."""
        return torch.zeros_like(self.prototypes.weight[:, 0])

    def class_match(self, scores: Tensor) -> Tensor:
        """(batch, classes): the mean score of each class's own prototypes."""
        present = self.slots >= 0
        return (scores[:, self.slots] * present).sum(2) / present.sum(1)

    def class_weights(self, classes: Tensor | slice = EVERY_CLASS) -> Tensor:
        """(classes, prototypes): a logit is the sum of the scores times its row."""
        return self.last_layer.weight[classes]

    def forward(self, scores: Tensor) -> Tensor:
        """Logits (..., classes) from scores (..., prototypes)."""
        return F.linear(scores, self.class_weights())

    def rescale(self, factors: Tensor) -> None:
        """Multiply each prototype's weight by a positive factor. Use it without gradients."""
        self.last_layer.weight.mul_(factors)

    def scale_logits(self, factor: float) -> None:
        """Multiply every class's weights, and so every logit, by a positive factor. Use it without gradients."""
        self.rescale(torch.full_like(self.prototypes.weight[:, 0], factor))

    def subset(self, kept: Tensor) -> dict[str, Tensor]:
        """The part of the state dict that belongs to the prototypes at the indices `kept`."""
        return {"prototypes.weight": self.prototypes.weight[kept], "last_layer.weight": self.last_layer.weight[:, kept]}


def dot_products(z: Tensor, bank: Tensor) -> Tensor:
    """(batch, n, h, w), of each cell of `z` (batch, dim, h, w) with each row of `bank` ([batch,] n, dim)."""
    # With cells as rows, this is one plain matrix product for a channels-last map and a shared bank.
    return (z.flatten(2).transpose(1, 2) @ bank.transpose(-1, -2)).transpose(1, 2).unflatten(2, z.shape[2:])


def peak_heights(maps: Tensor) -> Tensor:
    """(batch, n), the maximum of each of `maps` (batch, n, h, w)."""
    # `max` has the cheaper backward pass, and `amax` the cheaper forward one.
    return maps.flatten(2).max(2).values if maps.requires_grad else maps.amax((2, 3))
