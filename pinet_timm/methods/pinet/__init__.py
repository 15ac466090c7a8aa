"""PINet, and EvalProtoPNet, on which it builds: their settings and recipes."""

from dataclasses import dataclass
from typing import Any

from pinet_timm.errors import PinetError
from pinet_timm.methods.recipe import FITTED_NECKS, PUBLISHED, Recipe, register_method, setting


@dataclass(frozen=True, kw_only=True)
class PINetRecipe(Recipe):
    guidance: bool = setting(True, "guide the empty input (Eq. 1 to 3)")
    uncertainty: float = setting(0.15, "lambda of Eq. 6; 0 leaves the empty pass out", high=1)
    empty_share: float = setting(0.125, "share of each batch that also takes the empty pass", 0.01, 1)
    empty_every: int = setting(
        2, "take the empty pass once in so many steps, at so many times its weight", 1, formerly=1
    )
    alignment: float = setting(0.0, "weight of EvalProtoPNet's shallow-deep alignment, after the warm-up")
    landmarks: bool = setting(True, "start the prototypes at landmarks, not at random", at_start=True)
    least_merit: float = setting(
        0.1, "a class keeps no landmark below this share of its best one's merit", high=1, at_start=True, formerly=0.0
    )
    subject_weight: float = setting(1.0, "how strongly landmarks are drawn to the subject", at_start=True)
    spacing: float = setting(
        0.0, "least mean distance between landmarks, as a share of the image", high=1, at_start=True
    )
    diversity: float = setting(0.0, "how strongly landmarks with overlapping boxes are avoided", at_start=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.landmarks and self.neck not in FITTED_NECKS:
            raise PinetError("Landmarks need the fine neck. Choose another recipe, or --no-landmarks.")

    def model_args(self) -> dict[str, Any]:
        return super().model_args() | {"guidance": self.guidance}

    def method(self) -> Any:
        from pinet_timm.methods.pinet.method import PINet

        return PINet(self)


_PAPER = PUBLISHED | {"landmarks": False, "project": False, "lr_weights": 1e-6, "empty_share": 1.0}
_PAPER |= {"uncertainty": 0.3, "empty_every": 1}
_PAPER |= {"unit_prototypes": True, "first_cut": 2 / 12}  # the rates fall at epochs 7 and 10 of 12
register_method(
    "pinet",
    PINetRecipe,
    {
        "default": {},
        "frozen": {"epochs": 0, "frozen": 1.0},
        "paper": _PAPER,
        "evalprotopnet": _PAPER | {"uncertainty": 0.0, "alignment": 0.5},
    },
)
