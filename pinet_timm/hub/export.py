"""Exports a model to ONNX."""

import copy
import json
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pinet_timm.errors import PinetError
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.store import ModelLike, load_model
from pinet_timm.writer import writing_file


class _WithMaps(nn.Module):
    def __init__(self, model: PrototypeNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.model.similarity_maps(image)
        return self.model.head(self.model.head.scores(maps)), maps


def export_onnx(model: ModelLike, path: str | Path, *, overwrite: bool = False) -> Path:
    """Write one file with the input `image` and the outputs `logits` and `similarity_maps`, for any batch size.

    Its metadata has `label_names`, `prototype_classes` and `preprocessing`, each as JSON.
    """
    path = Path(path)
    if not find_spec("onnxscript"):
        raise PinetError("ONNX export needs two more packages: pip install onnx onnxscript")
    if path.exists() and not overwrite:
        raise PinetError(f"{path} exists. Pass --overwrite to replace it.")
    with writing_file(path, _is_export) as draft:
        _program(copy.deepcopy(load_model(model)).cpu().float()).save(draft, external_data=False)
    return path


def _is_export(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"\x08") and b"similarity_maps" in content and b"prototype_classes" in content


def _program(model: PrototypeNet) -> Any:
    example = torch.zeros(2, model.in_chans, *model.img_size)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _WithMaps(model).eval(),
            (example,),
            input_names=["image"],
            output_names=["logits", "similarity_maps"],
            dynamic_shapes={"image": {0: "batch"}},
            verbose=False,
        )
    assert program is not None
    # The exporter notes a stack trace, with this machine's paths, on every node.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    cfg = model.pretrained_cfg
    preprocessing = {key: cfg[key] for key in ("input_size", "mean", "std", "interpolation", "crop_mode")}
    metadata = {
        "label_names": model.label_names,
        "prototype_classes": model.prototype_classes.tolist(),
        "preprocessing": preprocessing | {"pixel_range": [0, 1], "crop": model.record.crop},
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    return program
