"""TesNet (Wang et al., 2021): its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.methods.dense import DENSE, DenseRecipe, in_official_epochs
from pinet_timm.methods.recipe import register_method, setting


@dataclass(frozen=True, kw_only=True)
class TesNetRecipe(DenseRecipe):
    subspace: float = setting(1e-7, "weight of the loss that parts the subspaces of the classes")

    def method(self) -> Any:
        from pinet_timm.methods.tesnet.method import TesNet

        return TesNet(self)


_RECIPE = DENSE | in_official_epochs(11, warmup=5, first_cut=9, cut_every=5)
register_method("tesnet", TesNetRecipe, {"tesnet": _RECIPE | {"cut_factor": 0.1, "unit_prototypes": True}})
