"""R3's last step, in which the model learns to classify with its repaired prototypes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.methods.recipe import Recipe, get_recipe, recipe_of
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.anchors import peak_places
from pinet_timm.prototypes.projection import project
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement import tuning
from pinet_timm.refinement.refocusing import refocus
from pinet_timm.refinement.verdicts import Verdicts
from pinet_timm.training.loop import Loop
from pinet_timm.training.processes import accelerator_for

_EPOCHS, _FEWEST_STEPS = 4, 140


def retrain(
    frozen: Scanner,
    photos: Sequence[Photo],
    approval: Tensor,
    verdicts: Verdicts,
    former_scores: Mapping[Photo, Tensor],
    recipe: Recipe,
    seed: int,
) -> tuple[Tensor, Scanner]:
    """Retrain and project the model of `frozen`. Returns the origins, and a scanner whose cache is still true.

    The default model's features each come from their own box, so its neck alone needs to change. The features of
    other models carry the whole photo, and their backbone has to unlearn what raters refused.

    Args:
        former_scores: from `scores_to_keep`.
    """
    model = frozen.model
    if isinstance(model.head, UsualHead):
        projected = project(frozen, photos)
        refocus(frozen, photos, approval, verdicts, former_scores, recipe.epochs, seed)
        return projected, frozen
    judged = verdicts.open_to_repair[model.head.slots[:, 0].cpu()][frozen.labels(photos)]
    approval = approval.where(judged[:, None, None], 1)
    scanner = Scanner(model, frozen.loader, frozen.precision)
    loop = Loop(scanner, photos, recipe, seed, accelerator_for(scanner.precision), approval=approval)
    loop.state.anchors = peak_places(frozen, photos)
    origins = loop.run().origins
    assert origins is not None
    return origins, scanner.with_cache()


def retraining_recipe(model: PrototypeNet, photos: int, epochs: int | None) -> Recipe:
    """The default recipe, fitted to the model's head. Unless `epochs` is given, few `photos` get more of them."""
    own = recipe_of(model)
    kept: dict[str, Any] = {
        name: getattr(own, name) for name in ("head", "neck", "flip", "rotation", "update_statistics")
    }
    kept |= {"batch_size": tuning.BATCH, "small_share": 0.0} | own.method().retraining_settings()
    if epochs is None:
        epochs = max(_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(photos / kept["batch_size"])))
    return get_recipe("default", epochs=epochs, **kept)
