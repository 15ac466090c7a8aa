"""A run's state as one safetensors file, replaced atomically. Loading it runs no code."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pinet_timm.errors import PinetError
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.folder import checkpoint_metadata
from pinet_timm.runtime import portable
from pinet_timm.writer import keep_aside, writing_file

FORMAT_VERSION = 2


@dataclass
class Progress:
    """What a run knows beyond its weights. Randomness follows from the seed and the step, so none is stored.

    Attributes:
        anchors: (photos, slots, 2), see `peak_places`.
        origins: (prototypes, 3), from the latest projection.
        sums: the losses of the current epoch so far, and their count as "steps".
        log: one entry for each finished epoch.
        backbone_rate: the learning rate that was measured for the backbone.
        scaler: the fp16 loss scaler's state.
    """

    step: int = 0
    anchors: Tensor | None = None
    origins: Tensor | None = None
    sums: dict[str, float] = field(default_factory=dict)
    log: list[dict[str, float]] = field(default_factory=list)
    backbone_rate: float | None = None
    scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Checkpoint:
    """The checkpoint file of a run. `identity` holds all that decides the result, and must match to resume."""

    path: Path
    identity: dict[str, Any]

    def save(self, model: nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            tensors |= {f"adam/{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
        tensors |= {f"progress/{name}": value for name, value in vars(progress).items() if isinstance(value, Tensor)}
        plain = {name: value for name, value in vars(progress).items() if not isinstance(value, Tensor)}
        about = {"format_version": FORMAT_VERSION, "identity": self.identity, "progress": plain}
        if self.path.exists() and not checkpoint_metadata(self.path):
            keep_aside(self.path)
        with writing_file(self.path, checkpoint_metadata) as draft:
            draft.write_bytes(save(portable(tensors), {"pinet": json.dumps(about)}))

    def check(self) -> dict[str, Any]:
        """Refuse a checkpoint of another run, and return its metadata."""
        if not (about := checkpoint_metadata(self.path)):
            raise PinetError(f"{self.path} is damaged. Start again with --overwrite.")
        if about["format_version"] > FORMAT_VERSION:
            raise PinetError(f"{self.path} was written by a newer pinet_timm. Upgrade to resume it.")
        require_same(about["identity"], self.identity)
        return about

    def load(self, model: PrototypeNet, optimizer: torch.optim.Optimizer) -> Progress:
        about = self.check()
        sections: dict[str, dict[str, Tensor]] = {"model": {}, "adam": {}, "progress": {}}
        for key, value in load_file(self.path).items():
            section, name = key.split("/", 1)
            sections[section][name] = value.clone()
        model.fit_head_to(sections["model"])
        model.load_state_dict(sections["model"])
        parameters = dict(model.named_parameters())
        for name, value in sections["adam"].items():
            name, key = name.split("/")
            parameter = parameters[name]
            # Fused Adam walks its moments in memory order, so they must be laid out like their parameter.
            restored = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
            optimizer.state[parameter][key] = restored
        return Progress(**about["progress"] | sections["progress"])


def require_same(before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to go on with a run whose identity was `before`, if that differs from `now`."""
    if changed := [key for key in now if key in before and before[key] != now[key]]:
        details = "; ".join(
            "the photos or their labels" if key == "data" else f"{key} (was {before[key]}, now {now[key]})"
            for key in changed
        )
        raise PinetError(f"Cannot resume, as these differ from the run's: {details}. Restore them, or use --overwrite.")
