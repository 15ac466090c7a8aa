"""ProtoPNet's head (Chen et al., 2019)."""

import torch
from torch import Tensor

from pinet_timm.models.heads.base import Head


class ProtoPNetHead(Head):
    """Similarity falls with the logarithm of the squared distance."""

    title = "ProtoPNet's"
    neck_channels, neck_layers = 128, 2

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Similarities, and the negated squared distances."""
        distance = self.distance(z, bank)
        return torch.log((distance + 1) / (distance + 1e-4)), -distance
