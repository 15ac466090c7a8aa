"""ProtoPool's head (Rymarczyk et al., 2022)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pinet_timm.models.heads.base import Head
from pinet_timm.models.heads.protopnet import log_similarity


class ProtoPoolHead(Head):
    """Focal similarity: how far a cell's similarity exceeds that of the photo's mean distance.

    A class chooses its prototypes from a common pool through *slots*, which exist only while it trains. They are then
    folded into `members` and the last layer, so a trained model draws no random numbers.

    Attributes:
        slot_logits: (classes, slots, prototypes) while the slots are open, and otherwise None.
        slot_weights: (classes, classes * slots), the last layer for that time.
    """

    title = "ProtoPool's"
    neck_channels = 256
    other_class_weight = 0.0
    slot_logits: nn.Parameter | None
    slot_weights: Tensor

    def create_weights(self, unit_length: bool) -> None:
        super().create_weights(unit_length)
        self.register_parameter("slot_logits", None)

    def open_slots(self, count: int) -> None:
        """Give each class `count` slots, with no marked preference for any prototype."""
        like = self.prototypes.weight
        classes, pool = len(self.members), len(like)
        deviation = math.sqrt(2 / (count * (pool + classes)))
        self.slot_logits = nn.Parameter(deviation * torch.randn(classes, count, pool).to(like))
        self.register_buffer("slot_weights", torch.eye(classes).repeat_interleave(count, 1).to(like))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:  # type: ignore[override]
        if self.slot_logits is None and (logits := state.get(f"{prefix}slot_logits")) is not None:
            self.open_slots(logits.shape[1])
        super()._load_from_state_dict(state, prefix, *args)

    def measure(self, z: Tensor, bank: Tensor) -> tuple[Tensor, Tensor]:
        """Focal similarities, and the negated squared distances."""
        distance = self.distance(z, bank)
        return focal_similarity(distance, distance.mean((2, 3), keepdim=True)), -distance


def focal_similarity(distance: Tensor, mean_distance: Tensor) -> Tensor:
    return log_similarity(distance) - log_similarity(mean_distance)
