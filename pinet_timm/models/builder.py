"""What `timm.create_model("pinet_...")` runs: builds the network, and loads all of its weights or none."""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import to_2tuple
from timm.models import build_model_with_cfg, get_pretrained_cfg, resolve_pretrained_cfg
from torch import Tensor

from pinet_timm.connection import downloading, hub_answers
from pinet_timm.errors import PinetError, listing
from pinet_timm.models.backbone import create_backbone, first_layers
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record
from pinet_timm.models.timm_private import FeatureGetterNet, pretrained_cfg_for_features, set_first_conv

logger = logging.getLogger(__name__)

PREFIX = "pinet_"
CONFIG, WEIGHTS = "config.json", "model.safetensors"
_OWN_ARGS = set(inspect.signature(PrototypeNet).parameters) - {"backbone", "factory"}


def is_saved(cfg: dict[str, Any]) -> bool:
    """Whether `cfg` came from a whole saved model, not from the registry."""
    return cfg.get("source") in ("hf-hub", "local-dir")


def saved_file(cfg: dict[str, Any], name: str, cache_dir: Any = None) -> Path:
    """A file of the folder or Hub repo that a model with the config `cfg` was loaded from."""
    if cfg.get("source") == "hf-hub":
        repo, _, revision = cfg["hf_hub_id"].partition("@")
        where: dict[str, Any] = {"revision": revision or None, "cache_dir": cache_dir}
        return Path(hf_hub_download(repo, name, library_name="timm", local_files_only=not hub_answers(), **where))
    return Path(cfg["file"]) / name


@contextmanager
def reading(file: object, advice: str = "Restore it from a copy.") -> Iterator[None]:
    """Turn whatever a cut-off or wrongly shaped file causes within the block into a PinetError."""
    try:
        yield
    except PinetError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise PinetError(f"{file} is damaged ({type(error).__name__}: {error}). {advice}") from error


def saved_record(cfg: dict[str, Any], cache_dir: Any = None) -> Record:
    """The record in the `config.json` that a model with the config `cfg` was loaded from."""
    path = saved_file(cfg, CONFIG, cache_dir)
    with reading(path):
        return Record.from_config(json.loads(path.read_bytes()))


def build(
    architecture: str,
    pretrained: bool,
    pretrained_cfg: Any = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    cache_dir: Any = None,
    pretrained_model_args: dict[str, Any] | None = None,
    features_only: bool = False,
    out_indices: Any = None,
    pinet: Any = None,
    **kwargs: Any,
) -> Any:
    """The entry point of every `pinet_` model. `pinet` is a record that timm saved, which is read with the weights."""
    resolved = resolve_pretrained_cfg(PREFIX + architecture, pretrained_cfg, pretrained_cfg_overlay)
    cfg = resolved.to_dict()
    saved = is_saved(cfg)
    if saved and not pretrained:
        warnings.warn("This model has random weights. Pass pretrained=True to load the saved ones.", stacklevel=4)

    args = {"num_classes": cfg["num_classes"], "in_chans": cfg["input_size"][0], "img_size": cfg["input_size"][1:]}
    args |= {key: kwargs.pop(key) for key in _OWN_ARGS & kwargs.keys()}
    new_classes = args["num_classes"] != cfg["num_classes"]
    if saved and new_classes:
        args.pop("prototype_names", None)
    if saved and new_classes and not isinstance(args.get("prototypes_per_class", 0), int):
        args["prototypes_per_class"] = max(args["prototypes_per_class"])
    size = tuple(to_2tuple(args["img_size"]))
    saved_size = tuple(cfg["input_size"][1:]) if saved and pretrained else size

    name = f"{architecture}.{cfg['tag']}" if cfg.get("tag") and not saved else architecture
    own_file = {key: cfg[key] for key in ("file", "state_dict") if key in cfg and not saved}
    with downloading(name) if pretrained and not saved and not own_file else nullcontext():
        backbone = create_backbone(
            name,
            saved_size,
            pretrained=pretrained and not saved,
            pretrained_cfg_overlay=own_file or None,
            in_chans=args["in_chans"],
            cache_dir=cache_dir,
            **kwargs,
        )
    factory = {key: kwargs[key] for key in ("device", "dtype") if key in kwargs}
    model = build_model_with_cfg(
        PrototypeNet, PREFIX + architecture, False, pretrained_cfg=resolved, backbone=backbone, **args, **factory
    )
    _describe(model)
    model.backbone_args = {key: value for key, value in kwargs.items() if key not in factory and "drop" not in key}

    if saved and pretrained:
        with downloading(cfg["hf_hub_id"]) if cfg["source"] == "hf-hub" else nullcontext():
            _load_saved(model, cache_dir, new_classes, size != saved_size)
        if size != saved_size:
            _resize(model, size)
    elif pretrained:
        model.record = Record(base_model=None if own_file else getattr(get_pretrained_cfg(name), "hf_hub_id", None))
        logger.warning("Loaded the pretrained backbone %s. The prototype head is new and needs training.", name)
    if new_classes:
        model.pretrained_cfg.pop("label_names", None)
    return _feature_extractor(model, out_indices) if features_only else model


def _describe(model: Any) -> None:
    """Make `pretrained_cfg` true of the model as built."""
    cfg = model.pretrained_cfg
    cfg["input_size"] = (model.in_chans, *model.img_size)
    for key in ("mean", "std"):
        if len(cfg[key]) != model.in_chans:
            cfg[key] = (sum(cfg[key]) / len(cfg[key]),) * model.in_chans
    names = tuple(f"backbone.{name}" for name in first_layers(model.backbone))
    set_first_conv(model, names[0] if len(names) == 1 else names)
    if cfg.get("source") == "local-dir":  # the patches must still be found after a change of directory
        cfg["file"] = str(Path(cfg["file"]).resolve())


def _load_saved(model: PrototypeNet, cache_dir: Any, new_classes: bool, resized: bool) -> None:
    cfg = model.pretrained_cfg
    record = saved_record(cfg, cache_dir)
    try:
        weights = load_file(saved_file(cfg, WEIGHTS, cache_dir))
    except (SafetensorError, FileNotFoundError, RemoteEntryNotFoundError) as error:
        raise PinetError(
            f"The model's {WEIGHTS} is missing or damaged ({error}). Pickled weights are never loaded, so give "
            "timm's save_for_hf safe_serialization=True."
        ) from error
    expected: dict[str, Tensor] = model.state_dict()
    if new_classes:
        logger.warning("Loaded the backbone and neck. The head, for %d classes, is new.", model.num_classes)
        weights = {key: value for key, value in weights.items() if not key.startswith("head.")}
        weights |= {key: value for key, value in expected.items() if key.startswith("head.")}
    wrong = (expected.keys() ^ weights.keys()) - (expected.keys() & {"head.scale"})  # release 0.1 saved no scale
    wrong |= {key for key in expected.keys() & weights.keys() if expected[key].shape != weights[key].shape}
    if wrong:
        raise PinetError(
            f"The saved weights do not fit this model: {listing(sorted(wrong), 4)} differ. "
            "Of a trained model's arguments, only num_classes and img_size can be changed."
        )
    model.load_state_dict(weights)
    model.trust_record(Record() if new_classes else record, resized)


def _resize(model: PrototypeNet, size: tuple[int, ...]) -> None:
    if model.backbone.pretrained_cfg.get("fixed_input_size"):
        if not hasattr(model.backbone, "set_input_size"):
            raise PinetError("This trained backbone works only at the image size that it was trained at.")
        model.backbone.set_input_size(img_size=size)


def _feature_extractor(model: PrototypeNet, out_indices: Any) -> Any:
    extractor = FeatureGetterNet(model, min(5, len(model.feature_info)) if out_indices is None else out_indices)
    extractor.pretrained_cfg = extractor.default_cfg = pretrained_cfg_for_features(model.pretrained_cfg)
    return extractor
