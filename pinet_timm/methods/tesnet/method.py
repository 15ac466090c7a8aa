"""TesNet's loss on the subspaces that each class's prototypes span."""

import torch
from torch import Tensor

from pinet_timm.methods.batch import Batch
from pinet_timm.methods.dense.method import DenseMethod
from pinet_timm.methods.losses import class_bases


class TesNet(DenseMethod):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return super().losses(batch) | {"subspace": -subspace_distance(batch.head.bank(), batch.head.slots)}


def subspace_distance(bank: Tensor, slots: Tensor) -> Tensor:
    """The distance between the projection matrices of two classes, summed over all pairs."""
    bases = class_bases(bank, slots)
    # The inner products of those matrices follow from the prototypes' own, which take far less memory.
    overlaps = torch.einsum("aid,bjd->abij", bases, bases).square().sum((2, 3))
    squares = overlaps.diagonal()[:, None] + overlaps.diagonal() - 2 * overlaps
    return (squares.clamp(min=1e-12) / 2).sqrt().triu(1).sum()
