"""Saves a copy of a model with prototypes dropped, forbidden, named or pinned."""

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pinet_timm.data.layouts import load_data
from pinet_timm.data.photos import Photo
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.errors import PinetError
from pinet_timm.prototypes.editing import put_on_patches, rearrange
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.forbidden import Sightings, forbid
from pinet_timm.prototypes.projection import source_patches
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.refinement.edits import Edits, describe, locate_pin
from pinet_timm.refinement.outcome import accuracy
from pinet_timm.refinement.tuning import Features, refit_weights, sample_to_hold, tune_prototypes
from pinet_timm.runs import store
from pinet_timm.runs.folder import writing_run
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.saving import card_notes, write_model

logger = logging.getLogger(__name__)

_STEPS = 300


@torch.no_grad()
def edit(
    model: store.ModelLike,
    data: Any,
    output: str | Path,
    *,
    drop: Sequence[int] = (),
    forbid: bool = False,
    name: Mapping[int, str] | None = None,
    pin: str | Sequence[str] = (),
    edits: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Save a copy of `model` with prototypes dropped, named or pinned. Returns held-out accuracy before and after.

    Every number is that of a prototype of `model`. The result's "numbers" gives the new number of each that is kept,
    and "pinned" those of the new ones.

    Args:
        forbid: keep the looks of the dropped prototypes from coming back in later fine-tuning or repair.
        name: a name for each of some prototypes; "" takes one away.
        pin: places to make prototypes of, each as "CLASS=PHOTO:X,Y" in the pixels of a training photo.
        edits: a file of edits from the atlas, to make as well.
    """
    output, original = Path(output), store.load_model(model)
    asked = Edits.read(Path(edits), original) if edits else Edits()
    asked.add(drop, forbid, name or {}, [pin] if isinstance(pin, str) else pin)
    asked.check(original)
    with writing_run(output, overwrite, store.folder_of(original)) as run:
        data, split, patches = load_data(data), store.split_record(original), Patches.of(original)
        train, held_out = photos_to_learn_from(data, split)
        model, count = copy.deepcopy(original), len(original.prototype_names)
        scanner = Scanner.for_data(model, train, "auto").with_cache()
        pins = [locate_pin(one, scanner, train) for one in asked.pins]
        before, former = accuracy(scanner, held_out) if held_out else None, list(range(count))
        for index, text in asked.names.items():
            model.prototype_names[index] = text

        if asked.drop or pins:
            if not all(scanner.by_class(train)):
                raise PinetError(f"Editing needs training photos of every class, and {data.name} lacks some.")
            record = model.verified_record()
            former = _change(scanner, train, asked, pins, record.projected)
            if patches and pins:
                patches = patches.joined(source_patches(scanner, train, torch.stack(pins)))
            patches = patches and patches.subset(torch.tensor(former))
            model.note_measured(projected=record.projected)
            calibrate(scanner, held_out)
            split = split and split.also_seen(train + held_out, scanner.loader)
        for event in describe(asked, [train[int(origin[0])].label for origin in pins]):
            model.record = model.record.with_event(event)

        report: dict[str, Any] = {"prototypes_before": count, "prototypes_after": len(former)}
        if held_out:
            report |= {"held_out_photos": len(held_out), "held_out_accuracy_before": before}
            report["held_out_accuracy_after"] = accuracy(scanner, held_out)
        else:
            logger.warning("%s has none of the model's held-out photos, so its accuracy is not known.", data.name)
        write_model(model, run, patches, split, notes=card_notes(original))
    numbers = {old: new for new, old in enumerate(former) if old < count}
    return report | {"numbers": numbers, "pinned": [former.index(count + place) for place in range(len(pins))]}


def _change(scanner: Scanner, train: list[Photo], asked: Edits, pins: list[Tensor], projected: bool) -> list[int]:
    """Forbid, drop and pin, and refit the weights. Returns each prototype's former index, as `rearrange` does."""
    model, sample, count = scanner.model, sample_to_hold(scanner, train), len(scanner.model.prototype_names)
    if asked.forbid:
        forbid(scanner, sample, sorted(asked.forbid))
    former = rearrange(model, asked.drop, scanner.labels([train[int(origin[0])] for origin in pins]).tolist())
    pinned = [former.index(count + place) for place in range(len(pins))]
    if pins:
        put_on_patches(scanner, train, pinned, torch.stack(pins))
        measure_usual(scanner, sample)

    sightings = Sightings.of(scanner, sample)
    features = Features.of(scanner, sample, sightings)
    if asked.forbid and not projected:  # learned vectors have no patch to stay true to
        tune_prototypes(model, features, sorted(set(range(len(former))) - set(pinned)), _STEPS, 0)
        measure_usual(scanner, sample)
    if sightings and (alike := sightings.offenders(scanner)):
        logger.warning(
            "Prototypes %s of the new model also lie on a forbidden look, so fine-tuning or repair will move them.",
            " ".join(map(str, alike)),
        )
    refit_weights(model, features)
    return former
