"""Gives every timm architecture `<name>` a twin `pinet_<name>` with the same tags."""

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import Any

import timm
from timm.models import DefaultCfg, PretrainedCfg, get_arch_pretrained_cfgs, register_model, split_model_name_tag

from pinet_timm.models.builder import PREFIX, build

# `register_model` looks this name up in the module of the function that it is given.
default_cfgs: dict[str, DefaultCfg] = {}


def _twin_cfg(cfg: PretrainedCfg) -> PretrainedCfg:
    """The backbone's preprocessing, as a whole image squashed to size, with no weights or labels of its own."""
    channels, height, width = cfg.input_size
    # DINOv2's 518 pixels cost seven times as much as 224, and it interpolates its positions well.
    if "dinov2" in (cfg.architecture or ""):
        height = width = 224
    return dataclasses.replace(
        cfg,
        url=None,
        file=None,
        hf_hub_id=None,
        hf_hub_filename=None,
        custom_load=False,
        input_size=(channels, height, width),
        test_input_size=None,
        interpolation="bicubic",
        crop_pct=1.0,
        test_crop_pct=None,
        crop_mode="squash",
        num_classes=min(cfg.num_classes, 1000) or 1000,
        label_offset=None,
        label_names=None,
        label_descriptions=None,
        pool_size=None,
        test_pool_size=None,
        first_conv=None,
        classifier="head.prototypes",
    )


def _entrypoint(architecture: str) -> Callable[..., Any]:
    def create(pretrained: bool = False, **kwargs: Any) -> Any:
        return build(architecture, pretrained, **kwargs)

    create.__name__ = create.__qualname__ = PREFIX + architecture
    return create


for _architecture in timm.list_models():
    _cfgs = {split_model_name_tag(name)[1]: cfg for name, cfg in get_arch_pretrained_cfgs(_architecture).items()}
    _cfgs = {tag: _twin_cfg(cfg) for tag, cfg in (_cfgs or {"": PretrainedCfg()}).items()}
    default_cfgs[PREFIX + _architecture] = DefaultCfg(tags=deque(_cfgs), cfgs=_cfgs)
    globals()[PREFIX + _architecture] = register_model(_entrypoint(_architecture))
