"""Starts each prototype at a landmark: a look that occurs once, clearly, in most photos of its class."""

from collections.abc import Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres
from pinet_timm.methods.pinet import PINetRecipe
from pinet_timm.progress import progress
from pinet_timm.prototypes.anchors import places_of_peaks
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.prototypes.whitening import subject_direction

_CANDIDATES, _ROUNDS = 300, 4
_PHOTOS = 64  # of a class, which bounds the memory
_ELSEWHERE = 0.2  # a rival peak is one more than this share of the image away
_SAME_PLACE = 0.02
_BOX = 0.32


@torch.no_grad()
def find_landmarks(scanner: Scanner, photos: Sequence[Photo], sample: Tensor, recipe: PINetRecipe, seed: int) -> Tensor:
    """Set both banks of prototypes, and return the `peak_places` of `photos`. `sample` is z for some of them."""
    model, subject = scanner.model, subject_direction(sample)
    groups = scanner.by_class(photos)
    found = []
    for label in progress(runtime.my_share(range(len(groups))), "Finding landmarks"):
        generator = runtime.seeded(seed, "landmarks", label)
        z = torch.cat([z for _, z in scanner.features(groups[label][:_PHOTOS])])
        on_subject = torch.sigmoid(as_patches(z) @ subject[:-1] + subject[-1]) ** recipe.subject_weight
        landmarks = _search(z, on_subject, len(model.head.members[label]), recipe, generator)
        rest = (z for _, z in scanner.features(groups[label][_PHOTOS:]))
        places = [places_of_peaks(model.head.similarity(part, landmarks)) for part in chain([z], rest)]
        found.append((landmarks.cpu(), torch.cat(places).cpu()))

    banks, by_class = zip(*runtime.from_all(found))
    for own, bank in zip(model.head.members, banks):
        model.head.restart(own, bank)
    most = model.head.slots.shape[1]
    place_of = {
        photo: F.pad(place, (0, 0, 0, most - len(place)))
        for group, places_of_class in zip(groups, by_class)
        for photo, place in zip(group, places_of_class)
    }
    return torch.stack([place_of[photo] for photo in photos])


def _search(z: Tensor, on_subject: Tensor, count: int, recipe: PINetRecipe, generator: torch.Generator) -> Tensor:
    """(count, channels), from one class's maps `z` and a weight for each of their cells, (photos, cells)."""
    patches = as_patches(z)
    centres = cell_centres(*z.shape[2:]).to(z)
    photo = torch.arange(len(z), device=z.device)[:, None]
    every = patches.flatten(0, 1)
    candidates = every[torch.randint(len(every), (max(_CANDIDATES, count),), generator=generator)]
    for _ in range(_ROUNDS):
        candidates = F.normalize(patches[photo, (candidates @ patches.mT).argmax(2)].mean(0), dim=1)

    similarity = candidates @ patches.mT  # (photos, candidates, cells)
    peak, cell = similarity.max(2)
    nearby = torch.cdist(centres, centres) <= _ELSEWHERE
    margin = (peak - similarity.masked_fill_(nearby[cell], -1).amax(2)).quantile(0.25, dim=0)
    merit = margin.clamp(min=1e-3) * on_subject.gather(1, cell).mean(0)
    return candidates[_spread_out(merit, torch.cdist(centres[cell], centres[cell]), count, recipe)]


def _spread_out(merit: Tensor, apart: Tensor, count: int, recipe: PINetRecipe) -> list[int]:
    """Pick greedily by merit. `apart` (photos, candidates, candidates) holds the distances between peaks."""
    distance, overlap = apart.mean(0), (1 - apart / _BOX).clamp(min=0).mean(0)
    chosen = [int(merit.argmax())]
    while len(chosen) < count:
        gap = distance[chosen].amin(0)
        worth = merit * (1 - overlap[chosen].amax(0)).clamp(min=1e-3) ** recipe.diversity
        # A crowded candidate is taken only when no other is left, and a twin only after those.
        worth = worth - 10 * (gap < recipe.spacing) - 10 * (gap < _SAME_PLACE)
        worth[chosen] = -torch.inf
        chosen.append(int(worth.argmax()))
    return chosen
