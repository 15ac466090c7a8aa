"""Exports a model to ONNX, with the evidence that `explain` would give."""

import copy
import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pinet_timm.errors import PinetError
from pinet_timm.geometry import upsample
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.runs.store import ModelLike, load_model
from pinet_timm.writer import writing_file

OUTPUTS = ("logits", "similarity_maps", "contributions", "boxes", "unfamiliar")
_MOST_CHUNKS, _SMALLEST_CHUNK = 32, 16


class _WithEvidence(nn.Module):
    """Gives the `OUTPUTS` with no step whose shape depends on the batch's size or content."""

    weights: Tensor

    def __init__(self, model: PrototypeNet) -> None:
        super().__init__()
        self.model, self.geometry, self.record = model, model.geometry, model.record
        self.threshold = -torch.inf if model.record.familiar_above is None else model.record.familiar_above
        self.register_buffer("weights", model.head.class_weights().detach().clone())

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps = self.model.compare(z := self.model.forward_features(image))
        scores = self.model.head.scores(maps)
        logits = self.model.head(scores)
        contributions = scores * self.weights[logits.argmax(1)]
        unfamiliar = familiarity(self.model, scores, z, self.record) < self.threshold
        return logits, maps, contributions, self._boxes(maps), unfamiliar

    def _boxes(self, maps: Tensor) -> Tensor:
        """(batch, prototypes, 4) in the input's pixels. A few maps are enlarged at a time, to save memory."""
        count = maps.shape[1]
        step = max(_SMALLEST_CHUNK, -(-count // _MOST_CHUNKS))
        peaks = torch.cat([self._peaks(maps[:, start : start + step]) for start in range(0, count, step)], 1)
        height, width = self.geometry.input_size
        return self.geometry.boxes(peaks) * maps.new_tensor([width, height, width, height]) / self.geometry.frame

    def _peaks(self, maps: Tensor) -> Tensor:
        """As `Geometry.peaks`, whose own loop runs over the batch."""
        large = upsample(maps, self.geometry.frame)
        y = large.amax(3).argmax(2)
        row = large.gather(2, y[:, :, None, None].expand(-1, -1, 1, self.geometry.frame))
        return torch.stack([row[:, :, 0].argmax(2), y], 2)


def export_onnx(model: ModelLike, path: str | Path, *, overwrite: bool = False) -> Path:
    """Write one file that gives the logits and their evidence, for any batch size. docs/deploy.md describes it."""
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
    module = _WithEvidence(model).eval().requires_grad_(False)
    module(example)  # `upsample` keeps its matrices, so they must be made from real tensors and not while tracing.
    logging.getLogger("onnxscript.optimizer").setLevel(logging.ERROR)  # It warns of each step that it leaves as it is.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["image"],
            output_names=OUTPUTS,
            dynamic_shapes={"image": {0: "batch"}},
            verbose=False,
        )
    assert program is not None
    # The exporter notes a stack trace, with this machine's paths, on every node.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update({key: json.dumps(value) for key, value in _metadata(model).items()})
    return program


def _metadata(model: PrototypeNet) -> dict[str, Any]:
    cfg, record = model.pretrained_cfg, model.record
    preprocessing = {key: cfg[key] for key in ("input_size", "mean", "std", "interpolation", "crop_mode")}
    return {
        "label_names": model.label_names,
        "prototype_classes": model.prototype_classes.tolist(),
        "prototype_names": model.prototype_names,
        "preprocessing": preprocessing
        | {"pixel_range": [0, 1], "crop": record.crop, "pixel_scale": record.pixel_scale},
        "familiar_above": record.familiar_above,
    }
