"""Which pairs of photo and prototype are worth a person's time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres
from pinet_timm.models.backbone import landmark_levels
from pinet_timm.prototypes.highlights import highlight
from pinet_timm.prototypes.scan import Scanner

PHOTOS_PER_CLASS = 32
_MOST_PHOTOS = 2000
_SKETCH = 128
_SUSPICION = 24  # the power of a highlight's rank by scatter


@dataclass
class Pair:
    photo: Photo
    prototype: int
    map: Tensor


def class_sample(scanner: Scanner, photos: Sequence[Photo]) -> list[list[Photo]]:
    """Each class's photos, up to a number that bounds time and memory. The order is by content, so it is stable."""
    most = max(4, min(PHOTOS_PER_CLASS, _MOST_PHOTOS // scanner.model.num_classes))
    return [sorted(group, key=lambda photo: photo.digest)[:most] for group in scanner.by_class(photos)]


@torch.no_grad()
def informative_pairs(scanner: Scanner, photos: Sequence[Photo], seed: int) -> Iterator[Pair]:
    """Pairs in an order that favours highlights unlike any before, so that rare faults come up early."""
    model, generator = scanner.model, runtime.seeded(seed, "pairs")
    sample = [photo for group in class_sample(scanner, photos) for photo in group]
    level = landmark_levels(model.backbone)[0]
    pairs, looks, scatter = [], [], []
    for group, pixels in scanner.batches(sample, "Choosing pairs"):
        *stages, features = scanner.backbone_maps(scanner.inputs(pixels), [*model.levels, level])
        slots = model.head.slots[scanner.labels(group)]
        for photo, own, maps, seen in zip(group, slots, model.compare(model.fuse(stages), slots), features.float()):
            maps = maps[own >= 0].cpu()
            scatter.append(_scatter(lit := highlight(maps)))
            weights = F.interpolate(lit[None], seen.shape[1:], mode="area")[0]
            looks.append(F.normalize(weights.flatten(1) @ seen.cpu().flatten(1).T, dim=1))
            pairs += [Pair(photo, prototype, one.clone()) for prototype, one in zip(own.tolist(), maps)]
    look = torch.cat(looks)
    # A scattered highlight is the likeliest to be at fault, and only faults tell a reward model what to avoid.
    suspicion = ((1 + torch.cat(scatter).argsort().argsort().double()) / len(look)) ** _SUSPICION
    order = _far_apart(look @ torch.randn(look.shape[1], _SKETCH, generator=generator), suspicion, generator)
    return (pairs[index] for index in order)


def _scatter(lit: Tensor) -> Tensor:
    """(n,): the variance of the places in each of the highlights `lit` (n, GRID, GRID)."""
    centres = cell_centres(*lit.shape[1:])
    return lit.flatten(1) @ centres.square().sum(1) - (lit.flatten(1) @ centres).square().sum(1)


def _far_apart(points: Tensor, suspicion: Tensor, generator: torch.Generator) -> Iterator[int]:
    """As in k-means++, a point is drawn by its squared distance from those so far, and in turn by suspicion."""
    odds = torch.full((len(points),), 1e30)
    for turn in range(len(points)):
        index = int(torch.multinomial(odds / odds.max() * suspicion ** (turn % 2), 1, generator=generator))
        yield index
        odds = odds.minimum((points - points[index]).square().sum(1) + 1e-6)
        odds[index] = 0
