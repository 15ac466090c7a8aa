"""PINet's head, which EvalProtoPNet shares but for the uncertain prototypes."""

from typing import Any

import torch
from torch import Tensor

from pinet_timm.models.heads.base import EVERY_CLASS, WeightHolder
from pinet_timm.models.heads.dot_product import DotProductHead

# The mean cosines of two classes differ by a few tenths, which this scale turns into a decisive logit.
COSINE_SCALE = 20.0
PUBLISHED_SCALE = 10.0  # the published weights sum to the number of prototypes in a class


class PINetHead(DotProductHead):
    """Certain and uncertain prototypes of length 1, which share one score aggregation (SA).

    A class's logit is `scale` times a weighted mean of its own prototypes' scores. Calibration sets `scale`.
    """

    title = "PINet's"
    default_neck = "fine"
    has_uncertain_bank = True
    scale: Tensor

    def create_weights(self, unit_length: bool) -> None:
        self.bounded = unit_length
        scale = COSINE_SCALE if unit_length else PUBLISHED_SCALE
        self.register_buffer("scale", self.prototypes.weight.new_full((), scale))
        self.uncertain = WeightHolder(torch.rand_like(self.prototypes.weight))
        self.aggregation = WeightHolder(torch.zeros_like(self.prototypes.weight[:, 0]))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:  # type: ignore[override]
        state.setdefault(f"{prefix}scale", self.scale)  # release 0.1 saved none
        super()._load_from_state_dict(state, prefix, *args)

    def _slot_weights(self) -> Tensor:
        return self.scale * self.aggregation.weight[self.slots].masked_fill(self.slots < 0, -torch.inf).softmax(1)

    def class_weights(self, classes: Tensor | slice = EVERY_CLASS) -> Tensor:
        weights, slots = self._slot_weights()[classes], self.slots[classes].clamp(min=0)
        return weights.new_zeros(len(weights), len(self.classes)).scatter_add(1, slots, weights)

    def forward(self, scores: Tensor) -> Tensor:
        return (scores[..., self.slots] * self._slot_weights()).sum(-1)

    def rescale(self, factors: Tensor) -> None:
        self.aggregation.weight.add_(factors.log())

    def scale_logits(self, factor: float) -> None:
        self.scale.mul_(factor)  # the softmax would undo `rescale`

    def subset(self, kept: Tensor) -> dict[str, Tensor]:
        return {name: weight[kept] for name, weight in self.named_parameters()} | {"scale": self.scale}
