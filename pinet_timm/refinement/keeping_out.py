"""The last step of any training of a model that has forbidden looks."""

import logging

import torch
from torch import Tensor

from pinet_timm.prototypes.editing import replace_with_patches
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.refinement.tuning import Features, refit_weights, sample_to_hold

logger = logging.getLogger(__name__)


@torch.no_grad()
def keep_out(scanner: Scanner, sightings: Sightings | None, origins: Tensor | None, seed: int) -> None:
    """Follow the looks into the new features, and replace each prototype that has taken one on with a real patch.

    Args:
        sightings: as they were found before the training.
        origins: (prototypes, 3), from `project` on the same photos. It is updated in place.
    """
    if sightings is None:
        return
    model, photos, scanner = scanner.model, sightings.photos, scanner if scanner.cache else scanner.with_cache()
    projected, offenders = model.record.projected, sightings.offenders(scanner)
    if origins is not None:
        offenders = sorted({*offenders, *sightings.places[origins.unbind(1)].nonzero()[:, 0].tolist()})
    sightings.renew(scanner)
    classes = model.prototype_classes.tolist()
    for label in sorted({classes[index] for index in offenders}):
        own = [index for index in offenders if classes[index] == label]
        places = replace_with_patches(scanner, photos, own, sightings, seed)
        if origins is not None:
            origins[own] = places
    if offenders:
        logger.warning("These prototypes had a forbidden look, and were replaced: %s.", " ".join(map(str, offenders)))
        model.prototype_names = [name * (index not in offenders) for index, name in enumerate(model.prototype_names)]
        measure_usual(scanner, photos)
        refit_weights(model, Features.of(scanner, sample_to_hold(scanner, photos), sightings))
    model.note_measured(projected=projected)
