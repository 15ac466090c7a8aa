"""From data and a model name to a saved model folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from accelerate.tracking import get_available_trackers
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.layouts import load_data
from pinet_timm.data.loader import CACHE_MB, Loader
from pinet_timm.data.splits import Splits, make_splits
from pinet_timm.errors import PinetError, listing
from pinet_timm.methods.recipe import Recipe
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record
from pinet_timm.prototypes.anchors import peak_places
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.projection import source_patches
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.keeping_out import keep_out
from pinet_timm.runs import store
from pinet_timm.runs.folder import CHECKPOINT, LOG, TRACKER_FOLDER, writing_run
from pinet_timm.runs.saving import write_model
from pinet_timm.training.checkpoint import Checkpoint
from pinet_timm.training.loop import Loop
from pinet_timm.training.processes import accelerator_for
from pinet_timm.training.resuming import as_begun, identity_in, is_from_earlier_release, stage_reached
from pinet_timm.workflows.more_classes import add_classes
from pinet_timm.workflows.starting_point import StartingPoint

logger = logging.getLogger(__name__)


def train(
    data: Any,
    model: str | Path,
    output: str | Path,
    recipe: str | Recipe | None = None,
    *,
    seed: int = 0,
    crop: str | None = None,
    img_size: int | tuple[int, int] | None = None,
    pretrained: bool = True,
    precision: str = "auto",
    accumulate: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    cache_mb: int = CACHE_MB,
    checkpoint_seconds: float = 60,
    log_with: str | None = None,
    data_name: str | None = None,
    **settings: Any,
) -> PrototypeNet:
    """Train a prototype classifier, save it as the timm model folder `output`, and return it.

    Args:
        data: anything that `load_data` takes.
        model: a timm name, with or without `pinet_`; or a run folder or Hub id, to fine-tune.
        recipe: a name or a `Recipe`; by default "default", or the settings that a fine-tuned model was trained with.
        crop: "box" to train on the data's box crops, or "none".
        pretrained: whether a timm name starts from its pretrained weights.
        resume: go on with this run in `output`. With `overwrite` too, any other run there is replaced.
        data_name: what the config and card call the data. By default only a Hub data set is named.
        settings: changes to the recipe, such as `epochs=20`.
    """
    output, start = Path(output), StartingPoint(model)
    if crop not in (None, "none", "box") or accumulate < 1:
        raise PinetError("crop is 'box' or 'none', and accumulate is 1 or more.")
    if log_with and log_with not in (trackers := list(map(str, get_available_trackers()))):
        raise PinetError(f"The tracker {log_with!r} is not installed. Installed: {listing(trackers) or 'none'}.")
    if not 0 <= seed < 2**63:
        raise PinetError(f"The seed must be from 0 to 2**63, not {seed}.")
    with writing_run(output, overwrite or resume, start.folder, "--resume to go on with it, --overwrite") as run:
        data = load_data(data)
        recipe_name, recipe = start.recipe(recipe, settings, data.classes)
        begun = identity_in(output) if resume and not overwrite else {}
        if earlier := is_from_earlier_release(begun, recipe):
            recipe = as_begun(recipe, settings, begun)
        crop = start.crop(crop, data)

        torch.manual_seed(seed)
        net = runtime.place(start.create(data.classes, recipe, img_size, pretrained))
        precision = runtime.resolve_precision(precision, net.device)
        scanner = Scanner(net, Loader(net.img_size, crop == "box", cache_mb, start.record.pixel_scale), precision)
        version = begun.get("split_format", 2)
        splits = make_splits(data, scanner.loader, seed, start.split, skip_unreadable, version)
        counts = {name: len(getattr(splits, name)) for name in ("train", "val", "test")}
        logger.info(
            "%d classes: %d photos to train on, %d to calibrate, %d to test.", net.num_classes, *counts.values()
        )

        accelerator = accelerator_for(precision, log_with=log_with, project_dir=output / TRACKER_FOLDER)
        how = {"seed": seed, "precision": precision, "accumulate": accumulate, "processes": accelerator.num_processes}
        identity = {
            "data": splits.key,
            "split_format": version,
            "model": start.key,
            "pretrained": pretrained,
            "crop": crop,
        }
        identity |= {"img_size": list(net.img_size), **how, **asdict(recipe)}
        identity |= {"earlier_release": True} if earlier else {}
        checkpoint = Checkpoint(output / CHECKPOINT, identity)
        stage = stage_reached(output, checkpoint, overwrite) if resume else "new"
        if stage == "finished":
            logger.info("%s is already finished.", output)
            return store.load_model(output)

        added, name = start.added_classes(data.classes), data_name or data.hub_id
        if added or not recipe.epochs:  # the backbone never changes, so each photo need pass through it only once
            scanner = scanner.with_cache()
        if added:
            patches = add_classes(scanner, splits.train, added, recipe, seed)
            facts = {
                "crop": crop,
                "pixel_scale": scanner.loader.scale,
                "data": ({"name": name} if name else {}) | counts,
            }
            net.record = net.record.with_facts(**facts).with_event(f"given prototypes for {', '.join(added)}")
            calibrate(scanner, splits.val)
            write_model(net, run, patches, splits.record, {LOG: {"identity": identity, "epochs": []}})
            return net
        sightings = Sightings.of(scanner, splits.train)
        loop = Loop(scanner, splits.train, recipe, seed, accelerator, accumulate, checkpoint, checkpoint_seconds)
        loop.approval = sightings.approval() if sightings else None
        if stage == "stopped":
            loop.resume()
        else:
            loop.state.anchors = _begin(scanner, splits, recipe, seed, start.keeps_head(data.classes))
        with _tracking(accelerator, asdict(recipe)):
            state = loop.run()
        keep_out(scanner, sightings, state.origins, seed)
        net.record = Record(
            crop=crop,
            pixel_scale=scanner.loader.scale,
            base_model=net.record.base_model,
            data=({"name": name} if name else {}) | counts,
            training={"recipe": recipe_name, **how, "settings": asdict(recipe)},
            history=(*start.history, *_guidance_note(loop.marks)),
        )
        net.note_measured(projected=recipe.project)
        calibrate(scanner, splits.val)
        patches = None
        if recipe.project and state.origins is not None:
            patches = source_patches(scanner, splits.train, state.origins)
        write_model(net, run, patches, splits.record, {LOG: {"identity": identity, "epochs": state.log}})
    return net


def _guidance_note(marks: Tensor | None) -> list[str]:
    if marks is None:
        return []
    return [f"trained with --guide, on the masks or boxes of {int(marks.flatten(1).any(1).sum())} photos"]


@contextmanager
def _tracking(accelerator: Any, settings: dict[str, Any]) -> Iterator[None]:
    accelerator.init_trackers("pinet_timm", settings)
    try:
        yield
    finally:
        for one in accelerator.trackers:
            one.finish()


def _begin(scanner: Scanner, splits: Splits, recipe: Recipe, seed: int, keeps_head: bool) -> Tensor | None:
    """Place the prototypes, unless they are trained already. Returns the anchors, if there is anything to anchor."""
    if keeps_head:
        return peak_places(scanner, splits.train) if recipe.anchor else None
    return recipe.method().start(scanner if scanner.cache else scanner.with_cache(), splits.train, seed)
