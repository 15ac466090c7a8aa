"""ProtoPShare (Rymarczyk et al., 2021): its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.errors import PinetError
from pinet_timm.methods.dense import DISTANCE, DenseRecipe
from pinet_timm.methods.recipe import register_method, setting


@dataclass(frozen=True, kw_only=True)
class ProtoPShareRecipe(DenseRecipe):
    merge_rounds: int = setting(6, "rounds that each project, merge prototypes and train the last layer", at_start=True)
    merge_from: float = setting(0.4, "share of the run before the first of several rounds", high=1, at_start=True)
    merge_share: float = setting(
        0.1, "the most that a round removes, as a share of the first prototypes", high=1, at_start=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge_rounds and not self.project:
            raise PinetError("ProtoPShare merges prototypes after projecting them. Leave out --no-project.")

    def method(self) -> Any:
        from pinet_timm.methods.protopshare.method import ProtoPShare

        return ProtoPShare(self)


# 46 epochs of 30 passes, of which 5 warm up, and a stretch on the last layer in each round.
_RECIPE = DISTANCE | {"epochs": 1568, "batch_size": 60, "warmup": 0.096, "last_layer": 0.02}
register_method("protopshare", ProtoPShareRecipe, {"protopshare": _RECIPE})
