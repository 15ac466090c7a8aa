"""What the heads with prototypes of length 1 have in common."""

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
