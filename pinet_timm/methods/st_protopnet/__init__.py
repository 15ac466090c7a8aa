"""ST-ProtoPNet (Wang et al., 2023), in its variant for box crops: its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.methods.dense import DENSE, DenseRecipe, in_official_epochs
from pinet_timm.methods.recipe import register_method, setting


@dataclass(frozen=True, kw_only=True)
class STProtoPNetRecipe(DenseRecipe):
    support_separation: float = setting(0.48, "weight of the separation loss in the support branch")
    discrimination: float = setting(1.0, "weight of the loss that parts the trivial prototypes of different classes")
    closeness: float = setting(1.0, "weight of the loss that draws their support prototypes together")

    def method(self) -> Any:
        from pinet_timm.methods.st_protopnet.method import STProtoPNet

        return STProtoPNet(self)


_RECIPE = DENSE | in_official_epochs(21, warmup=5, first_cut=7, cut_every=2)
_RECIPE |= {"neck": "twin", "unit_prototypes": True, "orthogonality": 1e-3, "weight_decay": 5e-4}
register_method("st_protopnet", STProtoPNetRecipe, {"st_protopnet": _RECIPE})
