"""ProtoPNet (Chen et al., 2019): its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.methods.recipe import PUBLISHED, Recipe, register_method, setting


@dataclass(frozen=True, kw_only=True)
class ProtoPNetRecipe(Recipe):
    sparsity: float = setting(0.0, "weight of the L1 loss on the last layer's other-class weights")

    def method(self) -> Any:
        from pinet_timm.methods.protopnet.method import ProtoPNet

        return ProtoPNet(self)


_RECIPE = PUBLISHED | {
    "orthogonality": 0.0,
    "update_statistics": False,
    "ramp": 0.15,
    "project_every": 10 / 12,
    "last_layer": 0.1,
    "lr_neck": 3e-4,  # a tenth of the published rate, which collapses the narrowed neck that we start from
    "sparsity": 1e-4,
}
register_method("protopnet", ProtoPNetRecipe, {"protopnet": _RECIPE})
