"""Every setting that shapes a trained model. Free of torch, because the command builds its flags from it."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pinet_timm.errors import PinetError, listing


def _setting(default: Any, about: str, low: float = 0, high: float = math.inf, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": about, "range": (low, high), "choices": choices})


@dataclass(frozen=True)
class Recipe:
    """The defaults are the `default` recipe. Phases and schedules are shares of `epochs`."""

    # The model
    head: str = _setting("pinet", "the prototype head", choices=("pinet", "protopnet"))
    neck: str = _setting("fused", "the layers between backbone and head", choices=("fused", "sigmoid"))
    prototypes_per_class: int = _setting(10, "prototypes in each class", 1, 100)
    guidance: bool = _setting(True, "guide the empty input (Eq. 1 to 3)")

    # The start
    landmarks: bool = _setting(True, "start the prototypes at landmarks, not at random")
    denoise: float = _setting(0.4, "noise level that the input filter is fitted against; 0 leaves it out")
    grain: float = _setting(0.15, "strength of the fixed grain that is added before that filter")
    subject_weight: float = _setting(1.0, "how strongly landmarks are drawn to the subject")
    spacing: float = _setting(0.072, "least mean distance between landmarks, as a share of the image", high=1)
    diversity: float = _setting(0.0, "how strongly landmarks with overlapping boxes are avoided")

    # The schedule
    epochs: int = _setting(8, "passes over the training photos", 1)
    batch_size: int = _setting(16, "photos in one optimiser step, over all processes", 2)
    warmup: float = _setting(0.0, "share of the run with the backbone frozen", high=1)
    frozen: float = _setting(0.5, "share of the backbone's depth that is never trained", high=1)
    update_statistics: bool = _setting(True, "BatchNorm in the layers that learn follows the batches")
    schedule: str = _setting("cosine", "cosine decay, or times 0.2 every quarter", choices=("cosine", "step"))
    ramp: float = _setting(0.05, "share of the run over which the rates rise at the start of that schedule", high=1)
    project: bool = _setting(True, "end with each prototype on a real training patch")
    project_every: float = _setting(0.0, "also project after each such share of the run; 0 for never", high=1)
    last_layer: float = _setting(0.0, "share of the run that trains the last layer alone, after projection", high=0.9)
    lr_backbone: float = _setting(2e-4, "learning rate of the backbone")
    lr_neck: float = _setting(3e-4, "learning rate of the neck")
    lr_prototypes: float = _setting(1e-3, "learning rate of the prototypes")
    lr_weights: float = _setting(1e-2, "learning rate of the score aggregation or last layer")
    weight_decay: float = _setting(0.0, "weight decay on backbone and neck")

    # The losses
    cluster: float = _setting(0.8, "weight of the cluster loss")
    separation: float = _setting(0.08, "weight of the separation loss")
    orthogonality: float = _setting(1e-4, "weight of the orthogonality loss")
    uncertainty: float = _setting(0.3, "lambda of Eq. 6; 0 leaves the empty pass out", high=1)
    empty_share: float = _setting(0.125, "share of each batch that also takes the empty pass", 0.01, 1)
    anchor: float = _setting(1.0, "weight of the loss that holds each peak at its starting place")
    pull: float = _setting(3.0, "weight of the loss that draws every prototype and its peaks together")
    alignment: float = _setting(0.0, "weight of EvalProtoPNet's shallow-deep alignment, after the warm-up")
    sparsity: float = _setting(0.0, "weight of the L1 loss on the last layer's other-class weights")
    label_smoothing: float = _setting(0.1, "label smoothing", high=0.9)
    balance: bool = _setting(True, "train so that rare classes are predicted as readily as common ones")

    # Augmentation
    noise_share: float = _setting(0.5, "share of each batch that gets Gaussian noise", high=1)
    noise_sigma: float = _setting(0.2, "sigma of that noise")
    rotation: float = _setting(15.0, "largest rotation, in degrees", high=180)
    shear: float = _setting(0.0, "largest shear, in degrees", high=45)
    zoom: float = _setting(0.2, "largest change of scale, as a share", high=1)
    shift: float = _setting(0.06, "largest shift, as a share of the image", high=0.5)
    flip: bool = _setting(True, "mirror half of the photos")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, kind = getattr(self, setting.name), type(setting.default)
            (low, high), choices = setting.metadata["range"], setting.metadata["choices"]
            if choices and value not in choices:
                raise PinetError(f"{setting.name} must be one of {listing(choices)}, not {value!r}.")
            if type(value) not in ((int, float) if kind is float else (kind,)):
                raise PinetError(f"{setting.name} must be of type {kind.__name__}, not {value!r}.")
            if kind in (int, float) and not (low <= value <= high and math.isfinite(value)):
                allowed = f"from {low} to {high}" if high < math.inf else f"at least {low}"
                raise PinetError(f"{setting.name} must be {allowed}, not {value}.")
        if self.landmarks and (self.head, self.neck) != ("pinet", "fused"):
            raise PinetError(
                "Landmarks need the pinet head and the fused neck. Choose another recipe, or --no-landmarks."
            )
        if self.head == "protopnet" and self.uncertainty:
            raise PinetError("ProtoPNet's head has no uncertain prototypes, so uncertainty must be 0.")
        if self.head == "pinet" and self.sparsity:
            raise PinetError("PINet's head has no other-class weights, so sparsity must be 0.")
        if self.warmup + self.last_layer > 1:
            raise PinetError("warmup and last_layer together must not exceed 1.")

    def geometry(self) -> dict[str, Any]:
        """The arguments of `random_warps`."""
        return {name: getattr(self, name) for name in ("rotation", "shear", "zoom", "shift", "flip")}

    def model_args(self) -> dict[str, Any]:
        return {
            "head": self.head,
            "neck": self.neck,
            "prototypes_per_class": self.prototypes_per_class,
            "guidance": self.guidance,
            "denoiser": self.neck == "fused" and self.denoise > 0,
        }


# The published schedule is 12 epochs over photos augmented 30-fold.
_PAPER = Recipe(
    neck="sigmoid",
    landmarks=False,
    denoise=0.0,
    epochs=360,
    batch_size=80,
    warmup=5 / 12,
    frozen=0.0,
    schedule="step",
    ramp=0.0,
    project=False,
    lr_backbone=1e-4,
    lr_neck=3e-3,
    lr_prototypes=3e-3,
    lr_weights=1e-6,
    weight_decay=1e-3,
    empty_share=1.0,
    anchor=0.0,
    pull=0.0,
    label_smoothing=0.0,
    balance=False,
    noise_share=0.0,
    shear=10.0,
    zoom=0.1,
    shift=0.0,
)

RECIPES = {
    "default": Recipe(),
    "paper": _PAPER,
    "evalprotopnet": replace(_PAPER, uncertainty=0.0, alignment=0.5),
    "protopnet": replace(
        _PAPER,
        head="protopnet",
        uncertainty=0.0,
        orthogonality=0.0,
        update_statistics=False,
        ramp=0.15,
        project=True,
        project_every=10 / 12,
        last_layer=0.1,
        lr_neck=3e-4,  # a tenth of the published rate, which collapses the narrowed neck of `start_on_patches`
        lr_weights=1e-4,
        sparsity=1e-4,
    ),
}


def get_recipe(recipe: str | Recipe = "default", **changes: Any) -> Recipe:
    """A named recipe, or the one given, with some settings changed."""
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise PinetError(f"There is no recipe {recipe!r}. Choose from {listing(RECIPES)}.")
    if unknown := changes.keys() - {setting.name for setting in fields(Recipe)}:
        raise PinetError(f"A recipe has no setting {listing(sorted(unknown))}.")
    return replace(RECIPES[recipe] if isinstance(recipe, str) else recipe, **changes)
