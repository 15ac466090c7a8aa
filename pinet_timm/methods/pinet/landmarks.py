"""Starts each prototype at a landmark: a look that stands out once in most photos of its class, and not in others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres
from pinet_timm.methods.pinet import PINetRecipe
from pinet_timm.models.network import PrototypeNet
from pinet_timm.progress import progress
from pinet_timm.prototypes.marks import marked_cells, marked_places
from pinet_timm.prototypes.scan import Scanner, as_patches

_CANDIDATES, _ROUNDS = 200, 3
_MATCHING = 0.8  # the share of a class's photos in which a landmark is expected
_CLASS_PHOTOS, _OTHER_PHOTOS = 48, 64  # fewer of inputs above 448 x 448, which bounds the memory
_ALIKE = 0.98
_ON_MARKS = 4  # the power with which merit follows the share of a candidate's peaks that lie on a mark
# These are shares of the image's side.
_ELSEWHERE, _RIM, _BOX = 0.2, 1 / 14, 0.32


@dataclass
class Candidates:
    """Looks (n, channels), with the `merit` (n,) of each and the `places` (photos, n, 2) of its peaks."""

    bank: Tensor
    merit: Tensor
    places: Tensor


@torch.no_grad()
def find_landmarks(
    scanner: Scanner, photos: Sequence[Photo], recipe: PINetRecipe, seed: int, labels: Sequence[int] | None = None
) -> list[tuple[Tensor, Tensor]]:
    """For each class, or each of `labels`: its landmarks (n, channels), and weights (n,) that sum to 1."""
    model, room = scanner.model, min(1, max(1 / 6, 448**2 / math.prod(scanner.model.img_size)))
    sample = scanner.sample(photos, round(_OTHER_PHOTOS * room), seed)
    sample_z, sample_labels = torch.cat([z for _, z in scanner.features(sample)]), scanner.labels(sample)
    subject, groups, found = subject_direction(sample_z), scanner.by_class(photos), []
    for label in progress(runtime.my_share(range(len(groups)) if labels is None else labels), "Finding landmarks"):
        group = scanner.sample(groups[label], len(groups[label]), seed)
        group = sorted(group, key=lambda photo: recipe.guide and not photo.annotated)[: round(_CLASS_PHOTOS * room)]
        z = torch.cat([z for _, z in scanner.features(group)])
        marked = marked_cells(marked_places(scanner, group), z.shape[2:]).to(z.device) if recipe.guide else None
        count, generator = len(model.head.members[label]), runtime.seeded(seed, "landmarks", label)
        bank = _common_looks(z, max(_CANDIDATES, count), marked, generator)
        candidates = _judge(bank, z, sample_z[sample_labels != label], subject, recipe.subject_weight, marked)
        chosen = _choose(candidates, count, recipe)
        found.append((bank[chosen].cpu(), F.normalize(candidates.merit[chosen].sqrt(), p=1, dim=0).cpu()))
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


def subject_direction(z: Tensor) -> Tensor:
    """(channels + 1,): a linear score, with its bias, of how much a patch looks like what is far from the border.

    Subjects lie nearer the middle of photos than backgrounds do, and padding marks the border itself.
    """
    patches = as_patches(z)
    inwardness = -(cell_centres(*z.shape[2:]).to(z) - 0.5).square().sum(1)
    direction = (inwardness - inwardness.mean()) @ patches.mean(0)
    scores = patches @ direction
    return torch.cat([direction, -scores.mean()[None]]) * 2 / scores.std().clamp(min=1e-12)


def _inner_and_rim(z: Tensor) -> tuple[Tensor, Tensor]:
    """Two masks over the cells. Padding marks the rim, where a corner would pass for a part."""
    outwardness = (cell_centres(*z.shape[2:]) - 0.5).abs().amax(1)
    rim = (outwardness >= min(0.5 - _RIM, float(outwardness.max()) - 1e-4)).to(z.device)
    return rim if rim.all() else ~rim, rim


def _common_looks(z: Tensor, count: int, marked: Tensor | None, generator: torch.Generator) -> Tensor:
    """(count, channels): cells that stand out in their photo, each averaged with its matches in the other photos."""
    inner = _inner_and_rim(z)[0]
    patches, photo = as_patches(z)[:, inner], torch.arange(len(z), device=z.device)[:, None]
    chance = F.layer_norm(-(patches @ patches.mean(1)[..., None])[..., 0], patches.shape[1:2]).softmax(1)
    if marked is not None and marked[:, inner].any():
        chance = F.normalize(chance * marked[:, inner], p=1, dim=1)
    bank = patches.flatten(0, 1)[torch.multinomial(chance.flatten().cpu(), count, True, generator=generator)]
    for _ in range(_ROUNDS):
        peak, cell = (bank @ patches.mT).max(2)
        matching = peak >= peak.quantile(1 - _MATCHING, dim=0)
        bank = F.normalize((patches[photo, cell] * matching[..., None]).sum(0), dim=1)
    return bank


def _judge(
    bank: Tensor, z: Tensor, others: Tensor, subject: Tensor, subject_weight: float, marked: Tensor | None
) -> Candidates:
    """Each look's merit, from the maps `z` of its class and `others` of other classes. The best has 1."""
    inner, rim = _inner_and_rim(z)
    patches, centres = as_patches(z)[:, inner], cell_centres(*z.shape[2:]).to(z)[inner]
    maps, on_rim = bank @ patches.mT, bank @ as_patches(z)[:, rim].mT  # (photos, candidates, cells)
    peak, cell = maps.max(2)
    lift = peak.mean(0) - torch.stack([(photo @ bank.T).amax(0) for photo in as_patches(others)]).mean(0)
    contrast = (peak - maps.mean(2)).mean(0)
    oddness = (peak - on_rim.topk(max(1, on_rim.shape[2] * 2 // 13)).values.mean(2)).mean(0)
    on_subject = torch.sigmoid(patches @ subject[:-1] + subject[-1]).gather(1, cell).mean(0) ** subject_weight
    rivals = [
        one.masked_fill(torch.cdist(centres[at], centres) <= _ELSEWHERE, -1).amax(1) for one, at in zip(maps, cell)
    ]
    margin = (peak - torch.stack(rivals)).quantile(0.25, dim=0)
    merit = torch.stack([lift, margin, on_subject, contrast, contrast, oddness, oddness]).clamp(min=1e-3).prod(0)
    if marked is not None and marked.any():
        merit *= ((marked[:, inner].gather(1, cell).sum(0) + 1) / (marked.any(1).sum() + 1)) ** _ON_MARKS
    return Candidates(bank, (merit / merit.max()).clamp(min=1e-6), centres[cell])


def _choose(candidates: Candidates, count: int, recipe: PINetRecipe) -> list[int]:
    """Pick greedily by merit and novelty. With a `least_merit`, stop when the rest would add nothing."""
    bank, merit, places = candidates.bank, candidates.merit, candidates.places
    chosen = [int(merit.argmax())]
    while len(chosen) < count:
        alike = (bank[chosen] @ bank.T).amax(0)
        offsets = (places[:, chosen, None] - places[:, None]).abs()  # (photos, chosen, candidates, 2)
        overlap = (1 - offsets / _BOX).clamp(min=0).prod(3).mean(0).amax(0)
        worth = merit * (1 - alike).clamp(min=0).sqrt() * (1 - overlap).clamp(min=1e-3) ** recipe.diversity
        crowded = offsets.norm(dim=3).mean(0).amin(0) < recipe.spacing
        worth = worth - 2 * (crowded | (alike >= _ALIKE) | (merit < recipe.least_merit))
        worth[chosen] = -torch.inf
        if recipe.least_merit and worth.max() < 0:
            break
        chosen.append(int(worth.argmax()))
    return chosen
