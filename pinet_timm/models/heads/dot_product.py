"""What the heads with prototypes of length 1 have in common."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.models.heads.base import Head, dot_products


class DotProductHead(Head):
    """Similarity is the dot product of a cell with a prototype of length 1, and closeness is their cosine."""

    def as_prototypes(self, patches: Tensor, like: Tensor | None = None) -> Tensor:
        return F.normalize(patches, dim=-1)

    def distance(self, z: Tensor, bank: Tensor) -> Tensor:
        return 2 - 2 * dot_products(F.normalize(z, dim=1), bank)

    def similarity(self, z: Tensor, bank: Tensor) -> Tensor:
        return dot_products(z, bank)

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Dot products, and cosines."""
        maps = dot_products(z, bank)
        return maps, maps / z.norm(dim=1, keepdim=True).clamp(min=1e-6)


def peak_products(z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, n) each: the highest dot product of a cell of `z` with each of `bank` (n, dim), and that cell's index.

    The gradient reaches only the peaks, which is far cheaper than through whole maps.
    """
    patches = z.flatten(2).mT
    with torch.no_grad():
        cells = torch.stack([(bank @ photo.T).max(1).indices for photo in patches])
    rows = cells + patches.shape[1] * torch.arange(len(z), device=z.device)[:, None]
    return (patches.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, cells.shape) * bank).sum(2), cells
