"""TesNet's head (Wang et al., 2021)."""

from torch import Tensor

from pinet_timm.models.heads.dot_product import DotProductHead


class TesNetHead(DotProductHead):
    """Dot products under a dense last layer."""

    title = "TesNet's"
    neck_layers = 2

    def projection_cost(self, z: Tensor, bank: Tensor) -> Tensor:
        return -self.similarity(z, bank)
