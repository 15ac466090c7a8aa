"""Lets just the parameters of one phase learn."""

from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from pinet_timm.models.network import PrototypeNet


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
