"""From any timm model to a few feature maps, by `forward_intermediates`."""

from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import timm
from timm.models import get_pretrained_cfg, split_model_name_tag

from pinet_timm.errors import PinetError


@dataclass(frozen=True)
class Quirk:
    """Where a family departs from timm's conventions."""

    norm: bool = True  # whether `forward_intermediates` can apply the final norm
    first_layers: tuple[str, ...] = ()  # in place of the config's `first_conv`
    dead_ends: bool = False  # whether it has side branches that the maps in use do not depend on
    rgb_only: bool = False


QUIRKS = {
    "*hiera*": Quirk(norm=False),
    "csatv2*": Quirk(first_layers=("stem_dct.conv_y",), rgb_only=True),
    **dict.fromkeys(("coat_*", "crossvit_*", "hrnet_*"), Quirk(dead_ends=True)),
}


def quirk_of(architecture: str) -> Quirk:
    return next((quirk for pattern, quirk in QUIRKS.items() if fnmatch(architecture, pattern)), Quirk())


def create_backbone(name: str, img_size: tuple[int, int], **kwargs: Any) -> Any:
    """The timm model `name` (with or without a tag), less everything after its last feature map."""
    architecture = split_model_name_tag(name)[0]
    if quirk_of(architecture).rgb_only and kwargs.get("in_chans", 3) != 3:
        raise PinetError(f"{architecture} takes three channels only.")
    cfg = get_pretrained_cfg(name)
    if cfg is not None and cfg.fixed_input_size:
        kwargs["img_size"] = img_size
    try:
        backbone = timm.create_model(name, **kwargs)
    except AssertionError as error:
        raise PinetError(f"timm cannot build {architecture} with these arguments at {img_size}: {error}") from error
    backbone.prune_intermediate_layers(1, prune_norm=False, prune_head=True)
    return backbone


def first_layers(backbone: Any) -> tuple[str, ...]:
    """Names of the layers that see the image: one, or a few side by side."""
    cfg = backbone.pretrained_cfg
    names = quirk_of(cfg["architecture"]).first_layers or cfg["first_conv"]
    return (names,) if isinstance(names, str) else tuple(names)


def levels(backbone: Any) -> list[dict[str, Any]]:
    """Channels and stride of each map that `forward_intermediates` can return."""
    info = backbone.feature_info
    return list(info if isinstance(info, list | tuple) else info.info)


def landmark_levels(backbone: Any, finest_stride: int = 16) -> list[int]:
    """The last map, which says what a part is, after some that say more exactly where it is.

    Those are the maps from `finest_stride` on or, if the grid never shrinks from there, two at earlier depths.
    """
    strides = [level["reduction"] for level in levels(backbone)]
    last_at = {stride: index for index, stride in enumerate(strides) if finest_stride <= stride <= strides[-1]}
    if len(last_at) > 1:
        return sorted(last_at.values())
    depths = {round(len(strides) * share) - 1 for share in (0.5, 0.75, 1)}
    return sorted(index for index in depths if index >= 0 and strides[index] == strides[-1])
