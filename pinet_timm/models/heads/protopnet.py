"""ProtoPNet's head (Chen et al., 2019), which ProtoPShare (Rymarczyk et al., 2021) also has."""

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
        return log_similarity(distance), -distance


class ProtoPShareHead(ProtoPNetHead):
    """It differs only in its `members`, which overlap once training has merged prototypes."""

    title = "ProtoPShare's"


def log_similarity(distance: Tensor) -> Tensor:
    return torch.log((distance + 1) / (distance + 1e-4))
