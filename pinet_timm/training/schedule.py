"""Which parameters learn at each step of a run, and how fast."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from timm.models import group_parameters
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from pinet_timm.methods.recipes import Recipe
from pinet_timm.models.network import PrototypeNet


@dataclass(frozen=True)
class Phase:
    """Steps `start` to `stop` in the mode "warm-up", "joint" or "last layer"."""

    mode: str
    start: int
    stop: int
    then_project: bool


def phases(recipe: Recipe, steps: int) -> list[Phase]:
    joint_end = max(1, round(steps * (1 - recipe.last_layer)))
    warm_end = min(round(steps * recipe.warmup), joint_end)
    projections = {joint_end} if recipe.project else set()
    if recipe.project_every:
        every = max(1, round(steps * recipe.project_every))
        projections |= {step for step in range(every, joint_end, every) if step > warm_end}
    return [
        Phase(
            "warm-up" if stop <= warm_end else "joint" if stop <= joint_end else "last layer",
            start,
            stop,
            stop in projections,
        )
        for start, stop in pairwise(sorted({0, warm_end, joint_end, steps} | projections))
    ]


def rate_factor(recipe: Recipe, mode: str, step: int, steps: int) -> float:
    ramp = max(1, recipe.ramp * steps)
    if recipe.schedule == "cosine":
        return min((step + 1) / ramp, (1 + math.cos(math.pi * step / steps)) / 2)
    if mode != "joint":
        return 1.0
    # The published schedules count from the end of the warm-up.
    joint_step = step - round(steps * recipe.warmup)
    return min(1, (joint_step + 1) / ramp) * 0.2 ** (4 * joint_step // steps)


def parameter_groups(model: PrototypeNet, recipe: Recipe) -> list[dict[str, Any]]:
    """Optimiser groups, each with the `modes` in which it learns. The recipe's frozen layers are in none."""
    backbone = model.backbone
    depth = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
    first_trained = recipe.frozen * (max(depth.values()) + 1)
    deep = [p for name, p in backbone.named_parameters() if p.requires_grad and depth[name] + 0.5 >= first_trained]
    head = dict(model.head.named_parameters())
    uncertain = head.pop("uncertain.weight", None)
    banks = [head.pop("prototypes.weight")] + ([uncertain] if recipe.uncertainty else [])
    early = ("warm-up", "joint")
    weights_modes = (*early, "last layer") if model.head_kind == "pinet" else ("last layer",)
    groups = [
        (deep, recipe.lr_backbone, recipe.weight_decay, ("joint",)),
        (list(model.neck.parameters()), recipe.lr_neck, recipe.weight_decay, early),
        (banks, recipe.lr_prototypes, 0.0, early),
        (list(head.values()), recipe.lr_weights, 0.0, weights_modes),
    ]
    return [
        {"params": params, "lr": rate, "peak_lr": rate, "weight_decay": decay, "modes": modes}
        for params, rate, decay, modes in groups
        if params
    ]


def enter_mode(model: PrototypeNet, groups: list[dict[str, Any]], mode: str, update_statistics: bool = True) -> None:
    """Unfreeze what learns in `mode`. All else is put in evaluation mode, so that its statistics stay too."""
    model.requires_grad_(False)
    for group in groups:
        for parameter in group["params"]:
            parameter.requires_grad_(mode in group["modes"])
    model.train()
    for module in model.backbone.modules():
        if _is_frozen(module) or (isinstance(module, _BatchNorm) and not update_statistics):
            module.eval()


def _is_frozen(module: nn.Module) -> bool:
    learns = [parameter.requires_grad for parameter in module.parameters()]
    return bool(learns) and not any(learns)
