"""Writes a model and its figures into a run folder."""

import json
import logging
import pickle
from contextlib import AbstractContextManager
from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import Any

from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import save

from pinet_timm import runtime
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.errors import PinetError
from pinet_timm.models.builder import CONFIG, WEIGHTS, is_saved, saved_file, saved_record
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Figures, Record
from pinet_timm.models.timm_private import save_config_for_hf
from pinet_timm.runs.card import generated_card
from pinet_timm.runs.card_notes import Notes, read_notes, write_card
from pinet_timm.runs.folder import ACCOUNTS, CARD, CLASS_MAP, RUN, SPLIT, checkpoint_files, writing_run
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.store import ModelLike, folder_of, load_model, split_record
from pinet_timm.writer import Folder, writing_folder

logger = logging.getLogger(__name__)


def write_model(
    model: PrototypeNet,
    run: Folder | None,
    patches: Patches | None = None,
    split: SplitRecord | None = None,
    extras: dict[str, Any] | None = None,
    notes: Notes | None = None,
) -> None:
    """Save `model` into the folder from `writing_run`, in place of any earlier run. Every process must call it.

    `extras` maps further file names to bytes, or to data for JSON. `notes` is a user's own part of the card.
    """
    if run:
        write_shareable(model, run.stage, notes or Notes())
        _write_class_map(model.label_names, run.stage / CLASS_MAP)
        if patches:
            patches.save(model, run.stage)
        if split:
            (run.stage / SPLIT).write_text(split.to_json(), "utf-8")
        for name, content in (extras or {}).items():
            (run.stage / name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
            )
        in_place = folder_of(model) == run.path.resolve()
        run.commit(merged=[CARD] if notes and in_place else [], spent=checkpoint_files(run.path))
    (folder,) = runtime.from_all([str(run.path.resolve())] if run else [])
    model.pretrained_cfg.pop("hf_hub_id", None)
    model.pretrained_cfg.update(source="local-dir", file=folder)


def write_shareable(model: PrototypeNet, folder: Path, notes: Notes, repo_id: str | None = None) -> None:
    """Write the weights, the config and the card, which hold nothing of the training photos."""
    (folder / WEIGHTS).write_bytes(save(runtime.portable(model.state_dict()), {"format": "pt"}))
    save_config_for_hf(model, folder / CONFIG, {"label_names": model.label_names})
    config = json.loads((folder / CONFIG).read_bytes())
    config["pinet"] = config["model_args"]["pinet"]
    # timm would add num_classes, which transformers passes itself and fails on if it is here too.
    config["model_args"] = model.backbone_args | model.model_args() | {"in_chans": model.in_chans}
    config["pretrained_cfg"].pop("label_names", None)
    (folder / CONFIG).write_text(json.dumps(config, indent=2), "utf-8")
    write_card(folder / CARD, generated_card(model, Record(**config["pinet"]), repo_id), notes)


def _write_class_map(names: list[str], path: Path) -> None:
    """Write the class order for timm's `--class-map`. timm strips the lines of a text map, but also reads a pickle."""
    if all(name == name.strip() and name.isprintable() for name in names):
        path.write_text("".join(f"{name}\n" for name in names), "utf-8")
    else:
        path.with_suffix(".pkl").write_bytes(pickle.dumps({name: index for index, name in enumerate(names)}))


def card_notes(model: PrototypeNet) -> Notes:
    """The user's own part of the card that was saved with `model`."""
    cfg = model.pretrained_cfg
    if not is_saved(cfg):
        return Notes()
    try:
        generated = generated_card(model, saved_record(cfg), cfg.get("hf_hub_id", "").partition("@")[0])
        return read_notes(saved_file(cfg, CARD), generated)
    except FileNotFoundError, EntryNotFoundError:
        return Notes()


def save_model(model: PrototypeNet, output: str | Path, overwrite: bool = False) -> None:
    """Save a model from a loop of your own, or a loaded one, as a run folder.

    Its patches, threshold and figures are saved while they are true of its weights. If they are not, a warning says so.
    """
    with writing_run(Path(output), overwrite) as run:
        record = model.verified_record()
        patches = Patches.of(model) if record.projected else None
        if model.has_stale_measurements():
            logger.warning(
                "The weights or the input size changed, so the old patches, threshold and figures are dropped."
            )
        elif record.projected and not patches:
            logger.warning("The model's source patches are not where it was loaded from, so it is saved without them.")
        source = folder_of(model) if record.weights else None
        accounts = [source / name for name in ACCOUNTS] if source else []
        extras = {path.name: path.read_bytes() for path in accounts if path.is_file()}
        write_model(model, run, patches, split_record(model), extras, card_notes(model))


def record_results(model: ModelLike, results: dict[str, Any], data_name: str = "", hub_id: str = "") -> None:
    """Put figures from `evaluate` into a run folder's config and card. Figures of other weights are refused.

    Args:
        data_name: what the config and card call the test data.
        hub_id: the test data's id on the Hub, if it has one.
    """
    model = load_model(model)
    if runtime.processes().is_main_process:
        with updating_run(model) as run:
            write_results(model, run, results, data_name, hub_id)


def updating_run(model: PrototypeNet) -> AbstractContextManager[Folder]:
    """Lock the folder that `model` came from, for `write_results`."""
    if (folder := folder_of(model)) is None:
        raise PinetError("Results can be recorded only in a run folder.")
    return writing_folder(folder, RUN, overwrite=True)


def write_results(model: PrototypeNet, run: Folder, results: dict[str, Any], data_name: str, hub_id: str) -> None:
    """Rewrite the record in the config, and the generated part of the card. The user's edits of both stay."""
    saved, weights = load_model(run.path), model.weights_fingerprint()
    if saved.weights_fingerprint() != weights:
        raise PinetError(
            f"This model has other weights or another input size than the one in {run.path}. "
            "Save it with save_model first, and record the results there."
        )
    if isinstance(results, Figures) and results.weights != weights:
        raise PinetError("These are not the usual figures of this model's weights at its input size. Evaluate it anew.")
    numbers: dict[str, Any] = {name: value for name, value in results.items() if isinstance(value, Real)}
    numbers = {name: value if isinstance(value, int) else float(value) for name, value in numbers.items()}
    model.note_measured(results=numbers, tested_on=data_name or hub_id, tested_on_id=hub_id)
    config = json.loads((run.path / CONFIG).read_bytes()) | {"pinet": asdict(model.record)}
    config.get("model_args", {}).pop("pinet", None)
    (run.stage / CONFIG).write_text(json.dumps(config, indent=2), "utf-8")
    write_card(run.stage / CARD, generated_card(saved, model.record), card_notes(saved))
    run.commit(update=True, merged=[CONFIG, CARD])
