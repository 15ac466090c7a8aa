"""What a run starts from: a timm backbone, or a trained model to fine-tune."""

import difflib
from pathlib import Path

import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag

from pinet_timm.errors import PinetError, listing
from pinet_timm.methods.recipes import Recipe
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record
from pinet_timm.models.registry import PREFIX
from pinet_timm.runs import store
from pinet_timm.runs.patches import fingerprint

_IMG_SIZE = 224


class Start:
    """Attributes:
    key: names the start without giving away a path.
    keeps_head: whether the model already has prototypes for exactly these classes; known after `create`.
    """

    def __init__(self, model: str | Path) -> None:
        name = str(model)
        is_trained = Path(name).is_dir() or any(mark in name for mark in "/\\:")
        self.trained = trained = store.load_model(name) if is_trained else None
        self.name = name if trained else _registry_name(name)
        self.key = fingerprint(trained) if trained else self.name
        self.record = trained.record if trained else Record()
        self.split = store.split_record(trained) if trained else None
        self.folder = store.folder_of(trained) if trained else None
        self.history = [*self.record.history, "fine-tuned from a trained prototype model"] if trained else []
        self.recipe_name = "default"
        if trained and trained.head_kind == "protopnet":
            self.recipe_name = "protopnet"
        elif trained and trained.neck_kind == "sigmoid":
            self.recipe_name = "paper"
        self.keeps_head = False

    def create(self, classes: list[str], recipe: Recipe, img_size: int | None, pretrained: bool) -> PrototypeNet:
        if img_size is not None and not 32 <= img_size <= 2048:
            raise PinetError(f"--img-size must be from 32 to 2048, not {img_size}.")
        model = (
            self._adapt(classes, recipe, img_size) if self.trained else self._new(classes, recipe, img_size, pretrained)
        )
        if not self.keeps_head:
            model.pretrained_cfg["label_names"] = classes
        try:
            with torch.no_grad():
                model.eval()(torch.zeros(1, model.in_chans, *model.img_size, device=model.device))
        except (RuntimeError, AssertionError) as error:
            raise PinetError(f"{self.name} does not run at {model.img_size} pixels. Try another --img-size.") from error
        return model

    def _new(self, classes: list[str], recipe: Recipe, img_size: int | None, pretrained: bool) -> PrototypeNet:
        cfg = get_pretrained_cfg(self.name)
        backbone = get_pretrained_cfg(self.name.removeprefix(PREFIX))
        if pretrained and not (backbone and backbone.has_weights):
            raise PinetError(f"timm has no pretrained weights for {self.name}. Choose another, or --no-pretrained.")
        # Windowed and fixed-size backbones may not work at any other size than their own.
        size = img_size or (cfg.input_size[1:] if cfg.fixed_input_size else _IMG_SIZE)
        return timm.create_model(
            self.name, pretrained=pretrained, num_classes=len(classes), img_size=size, **recipe.model_args()
        )

    def _adapt(self, classes: list[str], recipe: Recipe, img_size: int | None) -> PrototypeNet:
        model = store.load_model(self.name, img_size=img_size) if img_size else self.trained
        assert model is not None
        if (model.head_kind, model.neck_kind) != (recipe.head, recipe.neck):
            raise PinetError(f"This recipe does not fit the model's head and neck. Use --recipe {self.recipe_name}.")
        base = model.pretrained_cfg.get("hf_hub_id", "").partition("@")[0] or model.record.base_model
        self.keeps_head = set(classes) == set(model.label_names)
        if not self.keeps_head:
            model.prototypes_per_class = recipe.prototypes_per_class
            model.reset_classifier(len(classes))
        model.guidance, model.record = recipe.guidance, model.record.with_facts(base_model=base)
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
