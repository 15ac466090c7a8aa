"""Every private timm name that this package relies on. tests/test_timm_private.py fails if timm moves one."""

from typing import Any

from timm.models._builder import pretrained_cfg_for_features
from timm.models._features import FeatureGetterNet, feature_take_indices
from timm.models._hub import save_config_for_hf
from torch import nn

__all__ = ["FeatureGetterNet", "feature_take_indices", "pretrained_cfg_for_features", "save_config_for_hf"]


def set_first_conv(model: Any, names: str | tuple[str, ...]) -> None:
    """Tell timm which layers see the image."""
    model.pretrained_cfg["first_conv"] = model._traits["first_conv"] = names


class _LateArgs(dict[str, Any]):
    """timm copies these arguments whenever it creates a model, but asks for their items only when it saves one."""

    model: SavedByTimm

    def items(self) -> Any:
        return self.model.args_to_save().items()


class SavedByTimm(nn.Module):
    """A module that decides which `model_args` timm's `save_for_hf` and `push_to_hf_hub` write for it."""

    def args_to_save(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def _model_args(self) -> _LateArgs:
        args = _LateArgs()
        args.model = self
        return args

    @_model_args.setter
    def _model_args(self, given: dict[str, Any]) -> None:
        """timm notes the caller's arguments here, but those go out of date when a model is pruned."""
