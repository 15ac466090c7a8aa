"""ProtoPool (Rymarczyk et al., 2022): its settings and recipe."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.errors import PinetError
from pinet_timm.methods.dense import DISTANCE, DenseRecipe, in_official_epochs
from pinet_timm.methods.recipe import register_method, setting


@dataclass(frozen=True, kw_only=True)
class ProtoPoolRecipe(DenseRecipe):
    pool_size: int = setting(202, "prototypes that the slots of all classes choose from", 2, at_start=True)
    slot_orthogonality: float = setting(1.0, "weight of the loss that parts the slots of a class")
    mixup: float = setting(0.5, "both parameters of the beta distribution of mixup's share; 0 for no mixup")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.project:
            raise PinetError("ProtoPool settles its slots when it projects. Leave out --no-project.")
        if self.pool_size < self.prototypes_per_class:
            raise PinetError("pool_size must be at least prototypes_per_class, the number of slots in a class.")

    def method(self) -> Any:
        from pinet_timm.methods.protopool.method import ProtoPool

        return ProtoPool(self)


_SCHEDULE = in_official_epochs(30, warmup=9, first_cut=14, cut_every=5) | {
    "cut_factor": 0.1,
    "ramp": 0.03,  # one official epoch; ProtoPNet's ramp would last until the first cut
    "ramp_steps": 40,  # a backbone that is unfrozen faster can collapse the features to one point
}
_NECK = {"lr_neck": 3e-5}  # its one layer starts with weights so small that ProtoPNet's rate scrambles them
register_method("protopool", ProtoPoolRecipe, {"protopool": DISTANCE | _SCHEDULE | _NECK})
