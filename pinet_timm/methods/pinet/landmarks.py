"""Starts each prototype at a landmark: a look that stands out once in most photos of its class, and not in others."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.methods.pinet import PINetRecipe
from pinet_timm.methods.pinet.merit import ClassView, Contrast, merits, subject_direction
from pinet_timm.models.network import PrototypeNet
from pinet_timm.progress import progress
from pinet_timm.prototypes.scan import Scanner

_CANDIDATES, _ROUNDS = 200, 3
_MATCHING = 0.8  # the share of a class's photos in which a landmark is expected
_CLASS_PHOTOS, _OTHER_PHOTOS = 48, 64  # fewer of inputs above 448 x 448, which bounds the memory
_ALIKE = 0.98
_BOX = 0.32  # as a share of the image's side


@torch.no_grad()
def find_landmarks(
    scanner: Scanner, photos: Sequence[Photo], recipe: PINetRecipe, seed: int, labels: Sequence[int] | None = None
) -> list[tuple[Tensor, Tensor]]:
    """For each class, or each of `labels`: its landmarks (n, channels), and weights (n,) that sum to 1."""
    model, room = scanner.model, min(1, max(1 / 6, 448**2 / math.prod(scanner.model.img_size)))
    sample = scanner.sample(photos, round(_OTHER_PHOTOS * room), seed)
    z = torch.cat([z for _, z in scanner.features(sample)])
    subject, groups, found = subject_direction(z), scanner.by_class(photos), []
    for label in progress(runtime.my_share(range(len(groups)) if labels is None else labels), "Finding landmarks"):
        group = scanner.sample(groups[label], len(groups[label]), seed)
        group = sorted(group, key=lambda photo: recipe.guide and not photo.annotated)
        view = ClassView(scanner, group[: round(_CLASS_PHOTOS * room)], recipe.guide)
        rows = (scanner.labels(sample) != label).nonzero()[:, 0].tolist()
        others = Contrast([sample[row] for row in rows], z[rows], subject)
        count = len(model.head.members[label])
        looks = _common_looks(view, max(_CANDIDATES, count), runtime.seeded(seed, "landmarks", label))
        merit, places = merits(looks, view, others, recipe.subject_weight)
        chosen = _choose(looks, merit, places, count, recipe)
        found.append((looks[chosen].cpu(), F.normalize(merit[chosen], p=1, dim=0).cpu()))
    return runtime.from_all(found)


@torch.no_grad()
def start_at(model: PrototypeNet, landmarks: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Make the model's prototypes and weights those that `find_landmarks` gave for all of its classes."""
    banks, weights = zip(*landmarks)
    kept = [index for own, bank in zip(model.head.members, banks) for index in own[: len(bank)]]
    if len(kept) < len(model.prototype_classes):
        model.keep_prototypes(torch.tensor(kept))
    model.head.restart(slice(None), torch.cat(banks))
    model.head.aggregation.weight.copy_(torch.cat(weights).log())


def _common_looks(view: ClassView, count: int, generator: torch.Generator) -> Tensor:
    """(count, channels): cells that stand out in their photo, each averaged with its matches in the other photos."""
    patches, photo = view.patches, torch.arange(len(view.photos), device=view.patches.device)[:, None]
    chance = F.layer_norm(-(patches @ patches.mean(1)[..., None])[..., 0], patches.shape[1:2]).softmax(1)
    if view.marked.any():
        chance = F.normalize(chance * view.marked, p=1, dim=1)
    looks = patches.flatten(0, 1)[torch.multinomial(chance.flatten().cpu(), count, True, generator=generator)]
    for _ in range(_ROUNDS):
        peak, cell = (looks @ patches.mT).max(2)
        matching = peak >= peak.quantile(1 - _MATCHING, dim=0)
        looks = F.normalize((patches[photo, cell] * matching[..., None]).sum(0), dim=1)
    return looks


def _choose(looks: Tensor, merit: Tensor, places: Tensor, count: int, recipe: PINetRecipe) -> list[int]:
    """Pick greedily by merit and novelty. With a `least_merit`, stop when the rest would add nothing."""
    chosen = [int(merit.argmax())]
    while len(chosen) < count:
        alike = (looks[chosen] @ looks.T).amax(0)
        offsets = (places[:, chosen, None] - places[:, None]).abs()  # (photos, chosen, looks, 2)
        overlap = (1 - offsets / _BOX).clamp(min=0).prod(3).mean(0).amax(0)
        worth = merit * (1 - alike).clamp(min=0).sqrt() * (1 - overlap).clamp(min=1e-3) ** recipe.diversity
        crowded = offsets.norm(dim=3).mean(0).amin(0) < recipe.spacing
        worth = worth - 2 * (crowded | (alike >= _ALIKE) | (merit < recipe.least_merit))
        worth[chosen] = -torch.inf
        if recipe.least_merit and worth.max() < 0:
            break
        chosen.append(int(worth.argmax()))
    return chosen
