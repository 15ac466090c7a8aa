"""What a run starts from: a timm backbone, or a trained model to fine-tune."""

import difflib
import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import to_2tuple
from timm.models import get_pretrained_cfg, split_model_name_tag

from pinet_timm.data.photos import Data, plain_number
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.errors import PinetError, listing
from pinet_timm.methods.recipe import Recipe, get_recipe, recipe_name_for, recipe_of, same_layers
from pinet_timm.models.builder import PREFIX
from pinet_timm.models.denoiser import Denoiser
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record
from pinet_timm.runs import store
from pinet_timm.runs.patches import fingerprint

logger = logging.getLogger(__name__)

ImgSize = int | tuple[int, int] | None
_IMG_SIZE = 224
_ABOUT_THE_PHOTOS = ("flip", "rotation")  # these stay true of a model's photos under any recipe


class StartingPoint:
    """The model that `pinet train --model` names.

    Attributes:
        trained: the model to fine-tune, or None for a timm backbone.
        key: names the start without giving away a path.
    """

    def __init__(self, model: str | Path) -> None:
        name = str(model)
        is_trained = Path(name).is_dir() or any(mark in name for mark in "/\\:")
        self.trained = trained = store.load_model(name) if is_trained else None
        self.name = name if trained else _registry_name(name)
        self.key = fingerprint(trained) if trained else self.name
        self.record = trained.record if trained else Record()
        self.split = (store.split_record(trained) or SplitRecord(complete=False)) if trained else None
        self.folder = store.folder_of(trained) if trained else None
        self.history = [*self.record.history, "fine-tuned from a trained prototype model"] if trained else []

    def keeps_head(self, classes: list[str]) -> bool:
        """Whether the model already has prototypes for exactly these classes."""
        own = self.trained.label_names if self.trained else []
        return sorted(classes) in (sorted(own), sorted(map(plain_number, own)))

    def added_classes(self, classes: list[str]) -> list[str]:
        """Those of `classes` that are new, if all of the model's own are among them too."""
        own = self.trained.label_names if self.trained else []
        if not own or not all(name in classes or plain_number(name) in classes for name in own):
            return []
        return [name for name in classes if name not in (*own, *map(plain_number, own))]

    def crop(self, given: str | None, data: Data) -> str:
        """What to crop to. Unasked, masks and detection boxes crop only a model's own classes, if it saw crops."""
        bare = [photo.name for photo in data.photos if not photo.annotated]
        if given == "box" and bare:
            raise PinetError(f"--crop box needs a box or a mask for every photo. These have none: {listing(bare, 3)}.")
        boxed = all(photo.box for photo in data.photos)
        own_classes = self.keeps_head(data.classes) or self.added_classes(data.classes)
        crop = given or (self.record.crop if boxed or (not bare and own_classes) else "none")
        if crop == "box" and not boxed:
            logger.warning(
                "Each photo is cropped to what is marked on it, or left whole if nothing is. New photos will need "
                "boxes too, and where only defects are marked, the crop itself gives the class away."
            )
        return crop

    def recipe(self, given: str | Recipe | None, changes: dict[str, Any], classes: list[str]) -> tuple[str, Recipe]:
        """The name and the settings of what will run. Fine-tuning takes the model's own, unless others are `given`."""
        name = given if isinstance(given, str) else "custom" if given else "default"
        if self.trained is None:
            return name, get_recipe(given or name, **changes)
        own = recipe_of(self.trained)
        fitting = recipe_name_for(own.head, own.neck)
        if given is None:
            name = self.record.training.get("recipe", fitting)
        inherited = {key: getattr(own, key) for key in _ABOUT_THE_PHOTOS if isinstance(given, str)}
        recipe = get_recipe(given or own, **inherited | changes)
        if not same_layers(recipe, own.head, own.neck):
            raise PinetError(f"This recipe does not fit the model's head and neck. Use --recipe {fitting}.")
        recipe = get_recipe(recipe, neck=own.neck)
        if not self.keeps_head(classes):
            return name, recipe
        fixed = {one.name: getattr(own, one.name) for one in fields(own) if one.metadata.get("at_start")}
        if ignored := [key for key, value in changes.items() if fixed.get(key, value) != value]:
            raise PinetError(
                f"Fine-tuning on the same classes keeps the model's prototypes, so {listing(ignored)} cannot change. "
                "Leave that out, or train a new model."
            )
        return name, get_recipe(recipe, **fixed)

    def create(self, classes: list[str], recipe: Recipe, img_size: ImgSize, pretrained: bool) -> PrototypeNet:
        if img_size is not None and not all(32 <= side <= 2048 for side in to_2tuple(img_size)):
            raise PinetError(f"--img-size must be from 32 to 2048, not {img_size}.")
        model = (
            self._adapt(classes, recipe, img_size) if self.trained else self._new(classes, recipe, img_size, pretrained)
        )
        if not (self.keeps_head(classes) or self.added_classes(classes)):
            model.pretrained_cfg["label_names"] = classes
        try:
            with torch.no_grad():
                model.eval()(torch.zeros(1, model.in_chans, *model.img_size, device=model.device))
        except (RuntimeError, AssertionError) as error:
            raise PinetError(f"{self.name} does not run at {model.img_size} pixels. Try another --img-size.") from error
        return model

    def _new(self, classes: list[str], recipe: Recipe, img_size: ImgSize, pretrained: bool) -> PrototypeNet:
        cfg = get_pretrained_cfg(self.name)
        backbone = get_pretrained_cfg(self.name.removeprefix(PREFIX))
        if pretrained and not (backbone and backbone.has_weights):
            raise PinetError(f"timm has no pretrained weights for {self.name}. Choose another, or --no-pretrained.")
        # Windowed and fixed-size backbones may not work at any other size than their own.
        size = img_size or (cfg.input_size[1:] if cfg.fixed_input_size else _IMG_SIZE)
        return timm.create_model(
            self.name, pretrained=pretrained, num_classes=len(classes), img_size=size, **recipe.model_args()
        )

    def _adapt(self, classes: list[str], recipe: Recipe, img_size: ImgSize) -> PrototypeNet:
        model = store.load_model(self.name, img_size=img_size) if img_size else self.trained
        assert model is not None
        base = model.pretrained_cfg.get("hf_hub_id", "").partition("@")[0] or model.record.base_model
        args = recipe.model_args()
        if not (self.keeps_head(classes) or self.added_classes(classes)):
            model.prototypes_per_class = recipe.prototypes_per_class
            model.reset_classifier(len(classes))
            model.denoiser = Denoiser(model.in_chans, device=model.device) if args["denoiser"] else None
        model.guidance, model.record = args.get("guidance", model.guidance), model.record.with_facts(base_model=base)
        return model


def _registry_name(name: str) -> str:
    name = name if name.startswith(PREFIX) else PREFIX + name
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        near = difflib.get_close_matches(architecture, timm.list_models(PREFIX + "*"), cutoff=0.7)
        hint = f"Did you mean {listing(near)}?" if near else "timm.list_models('pinet_*') lists the names."
        raise PinetError(f"There is no model or folder called {architecture.removeprefix(PREFIX)!r}. {hint}")
    tagged = list(timm.models.get_arch_pretrained_cfgs(architecture))
    if tag and name not in tagged:
        raise PinetError(f"{architecture} has no tag {tag!r}. There are {listing(tagged)}.")
    return name if tag else tagged[0]
