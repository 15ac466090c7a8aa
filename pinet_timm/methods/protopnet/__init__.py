"""ProtoPNet (Chen et al., 2019): its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.methods.dense import DISTANCE, DenseRecipe
from pinet_timm.methods.recipe import register_method


@dataclass(frozen=True, kw_only=True)
class ProtoPNetRecipe(DenseRecipe):
    def method(self) -> Any:
        from pinet_timm.methods.dense.method import DistanceMethod

        return DistanceMethod(self)


register_method("protopnet", ProtoPNetRecipe, {"protopnet": DISTANCE | {"project_every": 10 / 12}})
