"""Opens a stored model, from a run folder or from the Hub."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm

from pinet_timm import runtime
from pinet_timm.connection import downloading
from pinet_timm.data.layouts import is_hub_id
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.errors import PinetError
from pinet_timm.models.builder import CONFIG, PREFIX, reading, saved_file
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.folder import CHECKPOINT, SPLIT
from pinet_timm.writer import WORK, recover

ModelLike = str | Path | PrototypeNet


def load_model(model: ModelLike, **kwargs: Any) -> PrototypeNet:
    """Load a trained model from a run folder or Hub id, in evaluation mode and on this process's device.

    A model that is already loaded is returned as it is.
    """
    if isinstance(model, PrototypeNet):
        return model
    name = str(model).removeprefix("local-dir:")
    folder = Path(name).expanduser()
    recover(folder)
    if (folder / CONFIG).is_file():
        source, place = "local-dir", str(folder.resolve())
    elif (folder / CHECKPOINT).exists() or (folder / WORK).exists():
        raise PinetError(f"{name} is an unfinished run. Repeat its command, and add --resume to `pinet train`.")
    elif name.startswith(("hf-hub:", "hf_hub:")) or (is_hub_id(name) and not folder.exists()):
        source, place = "hf-hub", name.split(":")[-1]
    else:
        raise PinetError(f"{name} is not a trained model. Give a folder that `pinet train` wrote, or a Hub id.")
    with downloading(name, or_folder=place == name) if source == "hf-hub" else nullcontext():
        config = saved_file({"source": source, "file": place, "hf_hub_id": place}, CONFIG).read_bytes()
        with reading(f"The {CONFIG} of {name}", "Or it is not that of a timm model."):
            architecture = json.loads(config)["architecture"]
            if not architecture.startswith(PREFIX):
                raise PinetError(
                    f"{name} is a plain {architecture}, not a prototype model. Train one with `pinet train`."
                )
            if not timm.is_model(architecture):
                raise PinetError(f"This timm does not know {architecture}, the architecture of {name}. Upgrade timm.")
        # A mistaken keyword is the caller's fault, so its error is not blamed on the file.
        with nullcontext() if kwargs else reading(f"The {CONFIG} of {name}"):
            loaded = timm.create_model(f"{source}:{place}", pretrained=True, **kwargs)
            if len(loaded.label_names) != loaded.num_classes or not all(isinstance(n, str) for n in loaded.label_names):
                raise ValueError("label_names must be one text for each class")
    return runtime.place(loaded.eval())


def folder_of(model: PrototypeNet) -> Path | None:
    """The run folder that the model was loaded from or saved to, if there is one."""
    cfg = model.pretrained_cfg
    return Path(cfg["file"]) if cfg.get("source") == "local-dir" else None


def split_record(model: PrototypeNet) -> SplitRecord | None:
    """Which photos the model has seen. That stays in the run folder, and is never pushed."""
    folder = folder_of(model)
    if not (folder and (folder / SPLIT).is_file()):
        return None
    return SplitRecord.from_json((folder / SPLIT).read_bytes(), folder / SPLIT)
