"""The files of a run folder, and the checks before a command may write one."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError, safe_open

from pinet_timm.errors import PinetError
from pinet_timm.models.builder import CONFIG, PREFIX, WEIGHTS, saved_record
from pinet_timm.runs import patches
from pinet_timm.runs.card import generated_card
from pinet_timm.runs.card_notes import is_unedited
from pinet_timm.writer import Folder, Kind, on_first_process, peek_json, writing_folder

CARD, SPLIT, LOG, CLASS_MAP = "README.md", "split.json", "training.json", "class_map.txt"
REWARD, REPORT, REPORT_DATA = "reward.safetensors", "refinement.html", "refinement.json"
ACCOUNTS = (LOG, REWARD, REPORT, REPORT_DATA)  # these tell how the weights were made
CHECKPOINT, TRACKER_FOLDER = "unfinished/checkpoint.safetensors", "logs"
_KEY_OF = {SPLIT: "train", LOG: "identity", REPORT_DATA: "stages", patches.INDEX: "sources"}


def checkpoint_metadata(path: Path) -> dict[str, Any]:
    """What a checkpoint says about its run. It is empty for any other file."""
    with suppress(OSError, SafetensorError, LookupError, TypeError, ValueError), safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["pinet"])
        return about if isinstance(about["identity"], dict) and about["format_version"] > 0 else {}
    return {}


def checkpoint_files(folder: Path) -> list[str]:
    """The run's checkpoint if it has one, with the empty lock file that release 0.1 left beside it."""
    if not checkpoint_metadata(folder / CHECKPOINT):
        return []
    lock = folder / "unfinished/lock"
    return [CHECKPOINT, "unfinished/lock"] if lock.is_file() and not lock.stat().st_size else [CHECKPOINT]


def _recognise(folder: Path) -> dict[str, bool]:
    """The files of a run that has no manifest, as those of format version 1 have none."""
    if not str(peek_json(folder / CONFIG).get("architecture")).startswith(PREFIX):
        return {}
    found = {name: key in peek_json(folder / name) for name, key in _KEY_OF.items()}
    found |= {CONFIG: True, WEIGHTS: False, CARD: False}
    if found[REPORT_DATA]:
        found |= {REWARD: True, REPORT: True}
    with suppress(LookupError, TypeError):
        pictures = [f"{patches.FOLDER}/{one['file']}" for one in peek_json(folder / patches.INDEX)["sources"]]
        found |= dict.fromkeys(filter(patches.PICTURE.fullmatch, pictures), True)
    # Whatever stops the model from loading, its weights and card are then kept aside and not deleted.
    with suppress(Exception), torch.random.fork_rng([]):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        found[WEIGHTS] = True
        found[CARD] = is_unedited(folder / CARD, generated_card(model, saved_record(model.pretrained_cfg)))
        found[CLASS_MAP] = (folder / CLASS_MAP).read_text("utf-8").splitlines() == model.label_names
    return found


RUN = Kind("run", (CONFIG, WEIGHTS), _recognise)


def writing_run(
    output: Path, reuse: bool, source: Path | None = None, options: str = "--overwrite"
) -> AbstractContextManager[Folder | None]:
    """Lock `output` for a new model. Only the first process gets the folder, and the others get None.

    Args:
        reuse: whether an earlier run there may be replaced.
        source: the folder of the model that the work starts from, which is never replaced.
        options: the flags that a refusal suggests.
    """
    if source and output.resolve() == source.resolve():
        raise PinetError(f"{output} is the input model. Choose another folder for the output.")
    return on_first_process(_claim(output, reuse, options))


@contextmanager
def _claim(output: Path, reuse: bool, options: str) -> Iterator[Folder]:
    with writing_folder(output, RUN, reuse, options) as folder:
        stopped = (output / CHECKPOINT).exists()
        if stopped and not reuse:
            raise PinetError(f"{output} already holds a run. Pass {options} to replace it, or choose another folder.")
        # A run that was stopped before its first checkpoint leaves no more than these.
        others = [one for one in output.iterdir() if not one.name.startswith((".pinet-", "unfinished", TRACKER_FOLDER))]
        if others and not (folder.ours or stopped):
            raise PinetError(f"{output} holds other files than a model's. Choose a new or empty folder.")
        yield folder
