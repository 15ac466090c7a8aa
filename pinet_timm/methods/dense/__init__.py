"""What the methods with a dense last layer share. It registers no method of its own."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.methods.recipe import PUBLISHED, Recipe, setting


@dataclass(frozen=True, kw_only=True)
class DenseRecipe(Recipe):
    sparsity: float = setting(0.0, "weight of the L1 loss on the last layer's other-class weights")


DENSE: dict[str, Any] = PUBLISHED | {"last_layer": 0.1, "sparsity": 1e-4}
# For the heads that measure distances.
DISTANCE: dict[str, Any] = DENSE | {
    "orthogonality": 0.0,
    "update_statistics": False,
    "ramp": 0.15,
    "lr_neck": 3e-4,  # a tenth of the published rate, which collapses the narrowed neck that we start from
}


def in_official_epochs(total: int, warmup: int, first_cut: int, cut_every: int) -> dict[str, Any]:
    """The settings of a published schedule that projects after `total` epochs, each of 30 passes over the photos."""
    epoch = (1 - DENSE["last_layer"]) / total  # as a share of the run
    shares = {"warmup": warmup * epoch, "first_cut": (first_cut - warmup) * epoch, "cut_every": cut_every * epoch}
    return {"epochs": round(30 / epoch)} | {name: round(share, 4) for name, share in shares.items()}
