"""The start of a training loop of one's own."""

from typing import Any

from torch import Tensor

from pinet_timm.data.audit import fit_scale
from pinet_timm.data.layouts import load_data
from pinet_timm.errors import PinetError
from pinet_timm.methods.recipe import Recipe, get_recipe
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner


def start_from_landmarks(model: PrototypeNet, data: Any, recipe: str | Recipe = "default", seed: int = 0) -> Tensor:
    """For a loop of your own: fit a new model's features and prototypes to the training photos of `data`.

    The model takes the data's class names, in the order of `load_data(data).classes`. Returns anchors for
    `Objective`, (photos, prototypes a class, 2), in the order of `load_data(data).split("train", None)`.
    """
    data = load_data(data)
    if model.num_classes != len(data.classes):
        raise PinetError(f"The model has {model.num_classes} classes and the data {len(data.classes)}.")
    # With no least merit the head keeps its size, and so an optimiser that was made for it stays right.
    settings = get_recipe(
        recipe, head=model.head_kind, neck=model.neck_kind, landmarks=True, least_merit=0.0, anchor=1.0
    )
    model.pretrained_cfg["label_names"] = data.classes
    model.record = model.record.unmeasured()
    photos = data.split("train", None)
    scanner = Scanner.for_data(model, photos)
    model.record = model.record.with_facts(pixel_scale=fit_scale(photos, scanner.loader))
    anchors = settings.method().start(scanner.with_cache(), photos, seed)
    assert anchors is not None
    return anchors
