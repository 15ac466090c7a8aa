"""Reads and writes model folders. A folder is a whole model or, without its `config.json`, none."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import timm
from filelock import FileLock, Timeout
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import load_file, save
from timm.models._hub import save_config_for_hf

from pinet_timm import runtime
from pinet_timm.data.layouts import is_hub_id
from pinet_timm.data.splits import SplitRecord
from pinet_timm.errors import PinetError
from pinet_timm.runs.card import model_card
from pinet_timm.models.builder import CONFIG, WEIGHTS, is_saved, saved_file
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.registry import PREFIX
from pinet_timm.runs import patches as patch_files
from pinet_timm.runs.patches import Patches
from pinet_timm.runtime import portable

CARD, SPLIT, LOG, WORK = "README.md", "split.json", "training.json", "unfinished"
REWARD, REPORT, REPORT_DATA = "reward.safetensors", "refinement.html", "refinement.json"
_OURS = (CONFIG, WEIGHTS, CARD, SPLIT, LOG, REWARD, REPORT, REPORT_DATA, patch_files.FOLDER)

ModelLike = str | Path | PrototypeNet


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except LocalEntryNotFoundError as error:
        raise PinetError(
            f"Could not download {name}. Check your connection to huggingface.co, and try again."
        ) from error
    except (HfHubHTTPError, EntryNotFoundError) as error:
        raise PinetError(
            f"Found neither a folder nor a Hub model {name}. Check the name; for a private model, run `hf auth login`."
        ) from error


def load_model(model: ModelLike, **kwargs: Any) -> PrototypeNet:
    """A trained model, in evaluation mode on this process's device, from a run folder or Hub id.

    A model that is already loaded is returned as it is.
    """
    if isinstance(model, PrototypeNet):
        return model
    name = str(model).removeprefix("local-dir:")
    folder = Path(name).expanduser()
    if (folder / CONFIG).is_file():
        source = f"local-dir:{folder.resolve()}"
    elif (folder / WORK).is_dir():
        raise PinetError(f"{name} is an unfinished run. Repeat its `pinet train` command with --resume.")
    elif name.startswith(("hf-hub:", "hf_hub:")) or (is_hub_id(name) and not folder.exists()):
        source = "hf-hub:" + name.split(":")[-1]
    else:
        raise PinetError(f"{name} is not a trained model. Give a folder that `pinet train` wrote, or a Hub id.")
    with downloading(name):
        try:
            architecture = timm.models._factory._resolve_model_source(source, None, {})[0]
        except (json.JSONDecodeError, KeyError, RuntimeError) as error:
            raise PinetError(f"The {CONFIG} of {name} is damaged, or not that of a timm model ({error}).") from error
        if not architecture.startswith(PREFIX):
            raise PinetError(f"{name} is a plain {architecture}, not a prototype model. Train one with `pinet train`.")
        return runtime.place(timm.create_model(source, pretrained=True, **kwargs).eval())


def folder_of(model: PrototypeNet) -> Path | None:
    cfg = model.pretrained_cfg
    return Path(cfg["file"]) if cfg.get("source") == "local-dir" else None


def split_record(model: PrototypeNet) -> SplitRecord | None:
    """Which photos the model has seen. That stays in the run folder, and is never pushed."""
    folder = folder_of(model)
    return SplitRecord.load(folder / SPLIT) if folder and (folder / SPLIT).is_file() else None


def check_output(output: Path, reuse: bool, source: Path | None = None, options: str = "--overwrite") -> None:
    """Refuse to write over anything unasked, or ever over the model `source` that we started from."""
    if source and output.resolve() == source.resolve():
        raise PinetError(f"{output} is the input model. Choose another folder for the output.")
    if output.is_file():
        raise PinetError(f"{output} is a file. Choose a folder for the output.")
    if output.exists() and any(output.iterdir()):
        if not ((output / WORK).exists() or (output / WEIGHTS).exists()):
            raise PinetError(f"{output} holds other files than a model's. Choose a new or empty folder.")
        if not reuse:
            raise PinetError(f"{output} already holds a run. Pass {options} to replace it, or choose another folder.")
    runtime.processes().wait_for_everyone()


@contextmanager
def working_in(output: Path) -> Iterator[None]:
    """Hold `output` against other runs. Its work folder goes when the block succeeds, and stays if it fails."""
    state = runtime.processes()
    state.wait_for_everyone()
    if state.is_main_process:
        (output / WORK).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(output / WORK / "lock").acquire(timeout=0)
        except Timeout as error:
            raise PinetError(f"Another run is writing to {output} right now.") from error
        with lock:
            yield
        shutil.rmtree(output / WORK)
    else:
        yield
    state.wait_for_everyone()


def write_model(
    model: PrototypeNet,
    output: Path,
    patches: Patches | None = None,
    split: SplitRecord | None = None,
    extras: dict[str, Any] | None = None,
) -> None:
    """Within `working_in(output)`: write everything aside, then move it in with `config.json` last.

    `extras` maps further file names to bytes, or to data for JSON.
    """
    if runtime.processes().is_main_process:
        stage = output / WORK / "model"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        write_shareable(model, stage)
        if patches:
            patches.save(model, stage)
        if split:
            split.save(stage / SPLIT)
        for name, content in (extras or {}).items():
            (stage / name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
            )
        for file in filter(Path.is_file, stage.rglob("*")):
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        for name in _OURS:
            if (output / name).exists():
                (output / name).replace(stage / f"old-{name}")
        for name in reversed(_OURS):
            if (stage / name).exists():
                (stage / name).replace(output / name)
    model.pretrained_cfg.pop("hf_hub_id", None)
    model.pretrained_cfg.update(source="local-dir", file=str(output.resolve()))


def write_shareable(model: PrototypeNet, folder: Path, repo_id: str | None = None) -> None:
    """The three files that hold nothing of the training photos."""
    (folder / WEIGHTS).write_bytes(save(portable(model.state_dict()), {"format": "pt"}))
    write_description(model, folder, repo_id)


def write_description(model: PrototypeNet, folder: Path, repo_id: str | None = None) -> None:
    """`config.json` and the card."""
    draft = folder / f"{CONFIG}.partial"
    save_config_for_hf(model, draft, {"label_names": model.label_names, "pinet": asdict(model.record)})
    config = json.loads(draft.read_text("utf-8"))
    # Only ours: transformers passes num_classes itself, and fails if it is here too.
    config["model_args"] = model.backbone_args | model.model_args() | {"in_chans": model.in_chans}
    config["pretrained_cfg"].pop("label_names", None)
    draft.write_text(json.dumps(config, indent=2), "utf-8")
    (folder / CARD).write_text(model_card(model, repo_id), "utf-8")
    draft.replace(folder / CONFIG)


def save_model(model: PrototypeNet, output: str | Path, overwrite: bool = False) -> None:
    """Save a model from a loop of your own as a model folder."""
    output = Path(output)
    check_output(output, overwrite)
    if not _is_as_saved(model):  # what was measured on other weights is no longer true
        model.record = replace(model.record, projected=False, familiar_above=None, results={})
    patches = Patches.of(model)
    with working_in(output):
        write_model(model, output, patches, split_record(model))


def _is_as_saved(model: PrototypeNet) -> bool:
    if not is_saved(model.pretrained_cfg):
        return False
    saved, now = load_file(saved_file(model.pretrained_cfg, WEIGHTS)), model.state_dict()
    return saved.keys() == now.keys() and all(value.equal(now[key].cpu()) for key, value in saved.items())


def record_results(model: ModelLike, results: dict[str, Any], data_name: str) -> None:
    """Put figures from `evaluate`, on the data set called `data_name`, into a run folder's config and card."""
    model = load_model(model)
    folder = folder_of(model)
    if folder is None:
        raise PinetError("Results can be recorded only in a run folder.")
    model.record.results = {name: value for name, value in results.items() if not isinstance(value, dict)}
    model.record.tested_on = data_name
    if runtime.processes().is_main_process:
        write_description(model, folder)
