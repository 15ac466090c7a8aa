"""The steps that methods with a dense last layer share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.methods import losses
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.dense.last_layer import fit_last_layer
from pinet_timm.methods.dense.start import start_on_patches
from pinet_timm.methods.method import Method
from pinet_timm.prototypes.scan import Scanner


class DenseMethod(Method):
    """Adds the L1 loss on the last layer, and fits that layer after each projection."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        parts = super().losses(batch)
        if self.recipe.sparsity:
            parts["sparsity"] = losses.sparsity(batch.head.class_weights(), batch.head.membership())
        return parts

    def after_projection(
        self, scanner: Scanner, photos: Sequence[Photo], log_prior: Tensor, seed: int
    ) -> Tensor | None:
        fit_last_layer(scanner, photos, self.recipe, log_prior, seed)
        return None

    def retraining_settings(self) -> dict[str, Any]:
        return super().retraining_settings() | {"sparsity": 1e-4, "last_layer": 0.15, "lr_weights": 1e-3}


class DistanceMethod(DenseMethod):
    """ProtoPNet's training, on which other methods that measure distances build. Prototypes start on patches."""

    spread = 0.3  # see `start_on_patches`

    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
        super().start(scanner, photos, seed)
        start_on_patches(scanner, photos, seed, self.spread)

    def retraining_settings(self) -> dict[str, Any]:
        losses = {"orthogonality": 0.0, "pull": 0.8, "anchor": 3.0}
        # These heads' features lie close together, and faster rates merge their prototypes.
        rates = {"lr_backbone": 3e-5, "lr_neck": 1e-4, "lr_prototypes": 1e-4}
        return super().retraining_settings() | losses | rates


@torch.no_grad()
def least_distances(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(photos, prototypes): the squared distance to the nearest cell."""
    head, batches = scanner.model.head, scanner.features(runtime.my_share(photos), "Comparing prototypes")
    return runtime.joined([head.distance(z, head.bank()).amin((2, 3)) for _, z in batches])
