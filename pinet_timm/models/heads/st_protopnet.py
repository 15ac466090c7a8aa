"""ST-ProtoPNet's head (Wang et al., 2023)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.errors import PinetError
from pinet_timm.models.heads.base import dot_products
from pinet_timm.models.heads.tesnet import TesNetHead

BRANCHES = ("trivial", "support")


class STProtoPNetHead(TesNetHead):
    """Two of TesNet's heads side by side, whose logits are added.

    The trivial branch reads the first half of z's channels, and the support branch the second. A prototype is zero in
    the other branch's half, so it carries its branch with it through pruning and repair.
    """

    title = "ST-ProtoPNet's"
    default_neck = "twin"
    neck_channels = 128

    def create_weights(self, unit_length: bool) -> None:
        super().create_weights(unit_length)
        weight = self.prototypes.weight
        if weight.shape[1] % 2:
            raise PinetError(f"ST-ProtoPNet's two branches need an even prototype_dim, not {weight.shape[1]}.")
        support = {index for own in self.members for index in own[math.ceil(len(own) / 2) :]}
        branches = torch.tensor([int(index in support) for index in range(len(weight))], device=weight.device)
        weight.data = _in_branch(weight.data, branches)

    def branches(self, bank: Tensor) -> Tensor:
        return _halves(bank).square().sum(-1).argmax(-1)

    def as_prototypes(self, patches: Tensor, like: Tensor | None = None) -> Tensor:
        return F.normalize(_in_branch(patches, self.branches(patches if like is None else like)), dim=-1)

    def distance(self, z: Tensor, bank: Tensor) -> Tensor:
        return 2 - 2 * self.measure(z, bank)[1]

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Dot products, and cosines within each prototype's own half."""
        maps, lengths = dot_products(z, bank), z.unflatten(1, (2, -1)).norm(dim=2)
        return maps, maps / dot_products(lengths, F.one_hot(self.branches(bank), 2).to(z)).clamp(min=1e-6)


def _halves(vectors: Tensor) -> Tensor:
    return vectors.unflatten(-1, (2, -1))


def _in_branch(vectors: Tensor, branches: Tensor) -> Tensor:
    """`vectors` (..., dim), with zeros in the half that each one's branch does not read."""
    read = branches[..., None] == torch.arange(2, device=branches.device)
    return (_halves(vectors) * read[..., None]).flatten(-2)
