"""The default head, whose scores count only what a photo has beyond the photos of other classes."""

import torch
from torch import Tensor

from pinet_timm.models.heads.pinet import PINetHead


class UsualHead(PINetHead):
    """PINet's head, with each peak measured from its prototype's `usual` level, and weights that need not sum to 1.

    A look that every class has then adds about nothing to a logit, and a missing one counts against its class.
    """

    usual: Tensor

    def create_weights(self, unit_length: bool) -> None:
        super().create_weights(unit_length)
        self.aggregation.weight.data -= torch.tensor(float(self.slots.shape[1])).log()
        self.register_buffer("usual", torch.zeros_like(self.aggregation.weight))

    def usual_levels(self) -> Tensor:
        return self.usual

    def _slot_weights(self) -> Tensor:
        return self.scale * self.aggregation.weight[self.slots].exp() * (self.slots >= 0)

    def subset(self, kept: Tensor) -> dict[str, Tensor]:
        return super().subset(kept) | {"usual": self.usual[kept]}
