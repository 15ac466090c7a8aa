"""Gives a trained model prototypes for further classes. Its backbone, and its own prototypes' patches, stay."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError, listing
from pinet_timm.methods.pinet import PINetRecipe
from pinet_timm.methods.pinet.landmarks import find_landmarks
from pinet_timm.methods.recipe import Recipe
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.bending import patches_apart
from pinet_timm.prototypes.editing import rearrange, replace_with_patches, settle_on_sources
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.projection import source_patches
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.refinement.tuning import Features, refit_weights, sample_to_hold, tune_prototypes
from pinet_timm.runs.patches import Patches

logger = logging.getLogger(__name__)

_STEPS = 100


@torch.no_grad()
def add_classes(
    scanner: Scanner, photos: Sequence[Photo], names: Sequence[str], recipe: Recipe, seed: int
) -> Patches | None:
    """Put the classes `names` after the model's own. Returns every prototype's patch, if the model had patches."""
    logger.info("Adding %s. The backbone is not trained, so that the other classes stay as they are.", listing(names))
    model, patches = scanner.model, Patches.of(scanner.model)
    projected, old, first = model.record.projected, model.num_classes, len(model.prototype_names)
    sightings = Sightings.of(scanner, photos)
    _grow_head(model, names, recipe.prototypes_per_class)
    labels, sample = range(old, model.num_classes), sample_to_hold(scanner, photos)

    fitted_neck = model.neck.unit_length  # which can be bent until tuned prototypes are patches again
    origins = None
    if isinstance(recipe, PINetRecipe) and recipe.landmarks:
        _start_at_landmarks(scanner, photos, labels, recipe, seed)
    else:
        origins = torch.cat(
            [replace_with_patches(scanner, photos, own, sightings, seed) for own in model.head.members[old:]]
        )
    new = list(range(first, len(model.prototype_names)))
    if fitted_neck or not projected:
        tune_prototypes(model, Features.of(scanner, sample, sightings), new, _STEPS, seed)
        # Bending moves the old prototypes too, and only their own patches can put them right again.
        projected = projected and patches is not None
        origins = torch.cat([_nearest_origins(scanner, photos, label) for label in labels]) if projected else None
    tainted = [index for index in sightings.offenders(scanner) if index >= first] if sightings else []
    for index in tainted:
        place = replace_with_patches(scanner, photos, [index], sightings, seed + index)
        if origins is not None:
            origins[index - first] = place[0]
    if patches and origins is not None:
        patches = patches.joined(source_patches(scanner, photos, origins))
        if fitted_neck:
            settle_on_sources(scanner, photos, patches)
    if sightings:
        sightings.renew(scanner)
    measure_usual(scanner, sample)
    refit_weights(model, Features.of(scanner, sample, sightings))
    model.note_measured(projected=projected)
    return patches


def _grow_head(model: PrototypeNet, names: Sequence[str], count: int) -> None:
    """Add `count` prototypes for each new class. Every old one keeps its number, its name and its weights."""
    old, labels, given = model.head.state_dict(), model.label_names, model.prototype_names
    starts = range(len(given), len(given) + count * len(names), count)
    model.replace_head([*model.head.members, *(list(range(start, start + count)) for start in starts)], {})
    for name, grown in model.head.state_dict().items():
        if name != "slots":
            grown[tuple(map(slice, old[name].shape))] = old[name]
    model.pretrained_cfg |= {"label_names": [*labels, *names], "num_classes": model.num_classes}
    model.prototype_names[: len(given)] = given


def _start_at_landmarks(
    scanner: Scanner, photos: Sequence[Photo], labels: range, recipe: PINetRecipe, seed: int
) -> None:
    """A class that has fewer landmarks than room for them gives up the rest."""
    model, unused = scanner.model, []
    for label, (bank, _) in zip(labels, find_landmarks(scanner, photos, recipe, seed, labels)):
        own = model.head.members[label]
        model.head.restart(own[: len(bank)], bank)
        unused += own[len(bank) :]
    rearrange(model, unused, [])


def _nearest_origins(scanner: Scanner, photos: Sequence[Photo], label: int) -> Tensor:
    """(n, 3): a different near patch in `photos` for each prototype of the class `label`."""
    rows, own = (scanner.labels(photos) == label).nonzero()[:, 0], scanner.model.head.members[label]
    origins = patches_apart(scanner, [photos[row] for row in rows.tolist()], scanner.model.head.bank()[own])
    if len(origins) < len(own):
        name = scanner.model.label_names[label]
        raise PinetError(f"{name!r} has too few patches for {len(own)} prototypes. Use fewer.")
    return torch.cat([rows[origins[:, :1]], origins[:, 1:]], 1)
