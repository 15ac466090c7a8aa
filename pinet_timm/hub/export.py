"""Exports a model to ONNX."""

import copy
import json
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from pinet_timm.errors import PinetError
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.store import ModelLike, load_model


class _WithMaps(nn.Module):
    def __init__(self, model: PrototypeNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.model.similarity_maps(image)
        return self.model.head(maps.amax((2, 3))), maps


def export_onnx(model: ModelLike, path: str | Path, *, overwrite: bool = False) -> Path:
    """Write one file with the input `image` and the outputs `logits` and `similarity_maps`, for any batch size.

    Its metadata has `label_names`, `prototype_classes` and `preprocessing`, each as JSON.
    """
    path = Path(path)
    if not find_spec("onnxscript"):
        raise PinetError("ONNX export needs two more packages: pip install onnx onnxscript")
    if path.exists() and not overwrite:
        raise PinetError(f"{path} exists. Pass --overwrite to replace it.")
    model = copy.deepcopy(load_model(model)).cpu().float()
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
    path.parent.mkdir(parents=True, exist_ok=True)
    program.save(path, external_data=False)
    return path
