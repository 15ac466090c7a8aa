"""The settings that all methods share, and the registry of methods. It loads no torch, so that help is quick."""

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from pinet_timm.errors import PinetError, listing

if TYPE_CHECKING:
    from pinet_timm.methods.method import Method

# Each method's settings by the name of its head, and every named recipe.
METHODS: dict[str, type[Recipe]] = {}
RECIPES: dict[str, Recipe] = {}
FITTED_NECKS = ("fine", "fused")  # these are fitted to the photos before training, and any recipe for one suits both


def setting(
    default: Any,
    about: str,
    low: float = 0,
    high: float = math.inf,
    choices: Any = (),
    at_start: bool = False,
    formerly: Any = None,
) -> Any:
    """A field of a recipe, which also becomes a flag of `pinet train`.

    Args:
        at_start: whether it acts only while new prototypes are made, and so cannot change in fine-tuning.
        formerly: the value that says how runs behaved before there was this setting. They resume with it.
    """
    metadata = {"help": about, "range": (low, high), "choices": choices, "at_start": at_start, "formerly": formerly}
    return field(default=default, metadata=metadata)


class _BuildsSubclass(type):
    def __call__(cls, **settings: Any) -> Any:
        return get_recipe(**settings) if cls is Recipe else super().__call__(**settings)


@dataclass(frozen=True, kw_only=True)
class Recipe(metaclass=_BuildsSubclass):
    """The defaults are the `default` recipe. Phases and schedules are shares of `epochs`.

    Each method has a subclass that adds its own settings, and `Recipe(...)` builds the one that `head` names.
    """

    # The model
    head: str = setting("pinet", "the prototype head, which decides the method", choices=METHODS)
    neck: str = setting("fine", "the layers between backbone and head", choices=(*FITTED_NECKS, "sigmoid", "twin"))
    prototypes_per_class: int = setting(10, "the most prototypes in a class", 1, 100, at_start=True)
    denoise: float = setting(0.0, "noise level that an input filter is fitted against; 0 for no filter", at_start=True)
    grain: float = setting(0.15, "strength of the fixed grain that is added before that filter", at_start=True)

    # The schedule
    epochs: int = setting(7, "passes over the training photos")
    batch_size: int = setting(8, "photos in one optimiser step, over all processes", 2)
    small_share: float = setting(
        0.6, "the most of a long run that sees photos at 0.7 of their size, to save time", high=1, formerly=0.0
    )
    warmup: float = setting(0.0, "share of the run with the backbone frozen", high=1)
    frozen: float = setting(0.5, "share of the backbone's depth that is never trained", high=1)
    update_statistics: bool = setting(True, "BatchNorm in the layers that learn follows the batches")
    schedule: str = setting("cosine", "cosine decay, or cuts in steps", choices=("cosine", "step"))
    first_cut: float = setting(0.25, "share of the run from the warm-up's end to the first cut", high=1, formerly=0.25)
    cut_every: float = setting(0.25, "share of the run between two cuts", 0.001, 1, formerly=0.25)
    cut_factor: float = setting(0.2, "what each cut multiplies the rates by", high=1, formerly=0.2)
    ramp: float = setting(0.05, "share of the run over which the rates rise at the start of that schedule", high=1)
    ramp_steps: int = setting(1, "the fewest steps that the ramp takes, however short the run", 1, formerly=1)
    project: bool = setting(True, "end with each prototype on a real training patch")
    project_every: float = setting(0.0, "also project after each such share of the run; 0 for never", high=1)
    last_layer: float = setting(0.0, "share of the run that trains the last layer alone, after projection", high=0.9)
    movement: float = setting(
        1.0, "set the backbone's rate by measuring how far a step moves its features; 0 for lr_backbone", formerly=0.0
    )
    lr_backbone: float = setting(2e-4, "learning rate of the backbone; giving it turns movement off")
    lr_neck: float = setting(1e-3, "learning rate of the neck")
    lr_prototypes: float = setting(1e-3, "learning rate of the prototypes")
    lr_weights: float = setting(3e-2, "learning rate of the score aggregation or last layer")
    weight_decay: float = setting(0.0, "weight decay on backbone and neck")
    unit_prototypes: bool = setting(
        False, "after each step, rescale to length 1 the prototypes that are compared at that length", formerly=False
    )

    # The losses
    cluster: float = setting(0.8, "weight of the cluster loss")
    separation: float = setting(0.08, "weight of the separation loss")
    orthogonality: float = setting(1e-4, "weight of the orthogonality loss")
    anchor: float = setting(0.0, "weight of the loss that holds each peak at its starting place")
    pull: float = setting(1.0, "weight of the loss that draws every prototype and its peaks together")
    locality: float = setting(2.0, "weight of the loss that keeps each piece of evidence within its box", formerly=0.0)
    guide: bool = setting(False, "put the evidence on the masks or boxes that training photos have", formerly=False)
    label_smoothing: float = setting(0.1, "label smoothing", high=0.9)
    balance: bool = setting(True, "train so that rare classes are predicted as readily as common ones")

    # Augmentation
    noise_share: float = setting(0.0, "share of each batch that gets Gaussian noise", high=1)
    noise_sigma: float = setting(0.2, "sigma of that noise")
    rotation: float = setting(15.0, "largest rotation, in degrees", high=180)
    shear: float = setting(0.0, "largest shear, in degrees", high=45)
    zoom: float = setting(0.2, "largest change of scale, as a share", high=1)
    shift: float = setting(0.06, "largest shift, as a share of the image", high=0.5)
    flip: bool = setting(True, "mirror half of the photos")

    def __post_init__(self) -> None:
        for one in fields(self):
            value, kind = getattr(self, one.name), type(one.default)
            (low, high), choices = one.metadata.get("range", (0, math.inf)), one.metadata.get("choices")
            if choices and value not in choices:
                raise PinetError(f"{one.name} must be one of {listing(choices)}, not {value!r}.")
            if type(value) not in ((int, float) if kind is float else (kind,)):
                raise PinetError(f"{one.name} must be of type {kind.__name__}, not {value!r}.")
            if kind in (int, float) and not (low <= value <= high and math.isfinite(value)):
                allowed = f"from {low} to {high}" if high < math.inf else f"at least {low}"
                raise PinetError(f"{one.name} must be {allowed}, not {value}.")
        if not self.epochs and self.frozen < 1:
            raise PinetError("epochs must be at least 1. For a model with no training, use the recipe frozen.")
        if self.warmup + self.last_layer > 1:
            raise PinetError("warmup and last_layer together must not exceed 1.")

    def method(self) -> Method:
        """What trains a model by these settings."""
        raise NotImplementedError

    def geometry(self) -> dict[str, Any]:
        """The arguments of `random_warps`."""
        return {name: getattr(self, name) for name in ("rotation", "shear", "zoom", "shift", "flip")}

    def model_args(self) -> dict[str, Any]:
        """The arguments of `timm.create_model` that build the model to be trained."""
        args = {name: getattr(self, name) for name in ("head", "neck", "prototypes_per_class")}
        return args | {"denoiser": self.neck in FITTED_NECKS and self.denoise > 0}


def register_method(
    head: str, settings: type[Recipe], recipes: dict[str, dict[str, Any]], head_class: Any = None
) -> None:
    """Add a method, so that `train` takes its recipes and `timm.create_model` its head.

    Args:
        head: the name of its head.
        settings: its subclass of `Recipe`.
        recipes: each recipe's name, and the settings in which it departs from the defaults. The first is the one
            that a model with this head gets unless it is told otherwise.
        head_class: its subclass of `Head`, unless that is built in.
    """
    if head_class is not None:
        from pinet_timm.models.heads import HEADS

        HEADS[head] = head_class
    METHODS[head] = settings
    RECIPES.update({name: settings(head=head, **changes) for name, changes in recipes.items()})


def setting_names(settings: type[Recipe]) -> set[str]:
    return {one.name for one in fields(settings)}


def former_settings(recipe: Recipe) -> dict[str, Any]:
    """How runs behaved that were begun before some of the recipe's settings existed."""
    return {one.name: one.metadata["formerly"] for one in fields(recipe) if one.metadata.get("formerly") is not None}


def same_layers(recipe: Recipe, head: Any, neck: Any) -> bool:
    """Whether `recipe` can train a model with this head and neck."""
    return recipe.head == head and (recipe.neck == neck or {recipe.neck, neck} == set(FITTED_NECKS))


def recipe_name_for(head: str, neck: str) -> str:
    """The first recipe that trains a model with this head and, if there is one, this neck."""
    names = [name for name, recipe in RECIPES.items() if recipe.head == head]
    return next((name for name in names if RECIPES[name].neck == neck), names[0])


def recipe_of(model: Any) -> Recipe:
    """The settings that a model was trained with, as far as its record and its layers tell."""
    recipe = RECIPES[recipe_name_for(model.head_kind, model.neck_kind)]
    saved = model.record.training.get("settings", {})
    values = {**(former_settings(recipe) if saved else {}), **saved}
    # Guidance by masks is asked for anew with each set of photos.
    values |= {"neck": model.neck_kind, "guidance": model.guidance, "guide": False}
    if not saved.get("least_merit"):  # which lets a class keep fewer than were asked for
        values["prototypes_per_class"] = model.most_prototypes
    values |= {"denoise": 0.0} if model.denoiser is None else {}
    return get_recipe(recipe, **{name: value for name, value in values.items() if hasattr(recipe, name)})


def get_recipe(recipe: str | Recipe = "default", **changes: Any) -> Recipe:
    """A named recipe, or the one given, with some settings changed."""
    if isinstance(recipe, str) and recipe not in RECIPES:
        raise PinetError(f"There is no recipe {recipe!r}. Choose from {listing(RECIPES)}.")
    if unknown := changes.keys() - set().union(*map(setting_names, METHODS.values())):
        raise PinetError(f"A recipe has no setting {listing(sorted(unknown))}.")
    implied = {"movement": 0.0} if "lr_backbone" in changes else {}
    values: dict[str, Any] = vars(RECIPES[recipe] if isinstance(recipe, str) else recipe) | implied | changes
    if values["head"] not in METHODS:
        raise PinetError(f"head must be one of {listing(METHODS)}, not {values['head']!r}.")
    own = setting_names(METHODS[values["head"]])
    # Turning off what a method does not have asks for nothing.
    if foreign := sorted(name for name, value in changes.items() if name not in own and value):
        raise PinetError(f"The {values['head']} method has no setting {listing(foreign)}.")
    return METHODS[values["head"]](**{name: value for name, value in values.items() if name in own})


# What the published recipes have in common. Their schedule is 12 epochs over photos that were augmented 30-fold.
PUBLISHED: dict[str, Any] = {
    "neck": "sigmoid",
    "epochs": 360,
    "batch_size": 80,
    "warmup": 5 / 12,
    "small_share": 0.0,
    "frozen": 0.0,
    "schedule": "step",
    "ramp": 0.0,
    "movement": 0.0,
    "lr_backbone": 1e-4,
    "lr_neck": 3e-3,
    "lr_prototypes": 3e-3,
    "lr_weights": 1e-4,
    "weight_decay": 1e-3,
    "pull": 0.0,
    "locality": 0.0,
    "label_smoothing": 0.0,
    "balance": False,
    "shear": 10.0,
    "zoom": 0.1,
    "shift": 0.0,
}
