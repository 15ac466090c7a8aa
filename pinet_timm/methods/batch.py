"""What the losses of every method are computed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pinet_timm.models.heads.dot_product import peak_products


@dataclass
class Batch:
    """One training batch, compared with every prototype. Maps are made only if a loss asks for them.

    Attributes:
        features: what `Method.features` returned.
        log_prior: (classes,), which is added to the logits while training.
        closest, cells: (batch, prototypes), the peak of `closeness` and its flat index.
        scores: (batch, prototypes), what the head sums to logits.
        own: (batch, prototypes), true where a prototype belongs to the photo's class.
        slots, present: (batch, slots), the indices of those prototypes, and false for padding.
    """

    head: Any
    features: dict[str, Tensor]
    labels: Tensor
    log_prior: Tensor

    def __post_init__(self) -> None:
        self.own, slots = self.head.membership(self.labels), self.head.slots[self.labels]
        self.present = slots >= 0
        self.slots = slots.where(self.present, slots[:, :1])  # padding repeats the class's first prototype
        if self.head.bounded:
            self.closest, self.cells = peak_products(self.features["z"], self.head.bank())
            self.scores = self.closest - self.head.usual_levels()
        else:
            self.closest, self.cells = self.closeness.flatten(2).max(2)
            self.scores = self.head.scores(self.maps)

    @cached_property
    def _measured(self) -> tuple[Tensor, Tensor]:
        return self.head.measure(self.features["z"], self.head.bank())

    @property
    def maps(self) -> Tensor:
        """(batch, prototypes, h, w), the similarity maps."""
        return self._measured[0]

    @property
    def closeness(self) -> Tensor:
        """(batch, prototypes, h, w), what the cluster losses use."""
        return self._measured[1]

    @cached_property
    def own_maps(self) -> Tensor:
        """(batch, slots, h, w), the similarity maps of each photo's own class."""
        if self.head.bounded:
            return self.head.similarity(self.features["z"], self.head.bank()[self.slots])
        return self._of_own_class(self.maps)

    @property
    def own_closeness(self) -> Tensor:
        return self.own_maps if self.head.bounded else self._of_own_class(self.closeness)

    def _of_own_class(self, maps: Tensor) -> Tensor:
        return maps[torch.arange(len(maps), device=maps.device)[:, None], self.slots]
