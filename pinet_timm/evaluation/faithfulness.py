"""Whether the box that we show holds what the prototype answers to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.augment import with_noise
from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.metrics import FRAME, percent
from pinet_timm.geometry import METRIC_GEOMETRY
from pinet_timm.prototypes.scan import Scanner

_PHOTOS = 200
_OUTSIDE_SIGMA = 1.0


@torch.no_grad()
def faithfulness(scanner: Scanner, photos: Sequence[Photo], seed: int) -> dict[str, float]:
    """For up to 200 photos, each with one prototype of its class drawn at random."""
    sample = sorted(photos, key=lambda photo: photo.digest)[:_PHOTOS]
    batches = scanner.batches(runtime.my_share(sample), "Testing faithfulness")
    found = runtime.joined([_trial(scanner, group, scanner.inputs(pixels), seed) for group, pixels in batches])
    score, blanked, elsewhere, moved, stayed = found.unbind(1)
    scale = float(score.abs().mean())
    return {
        "similarity_drop": percent(score - blanked) / scale,
        "similarity_drop_random": percent(score - elsewhere) / scale,
        "outside_shift": float(moved.mean()),
        "outside_stability": percent(stayed),
    }


def _trial(scanner: Scanner, photos: Sequence[Photo], x: Tensor, seed: int) -> Tensor:
    """(photos, 5): a peak's height as it is, with its box blanked and with another; its move under noise outside
    the box, and whether it stayed put."""
    head = scanner.model.head
    draws = torch.stack([torch.rand(3, generator=runtime.seeded(seed, "box", photo.digest)) for photo in photos])
    labels = scanner.labels(photos)
    prototypes = head.slots[labels, (draws[:, 0] * (head.slots.cpu()[labels] >= 0).sum(1)).long()]

    def maps_of(inputs: Tensor) -> Tensor:
        return scanner.model.compare(scanner.encode(inputs), prototypes[:, None])[:, 0].cpu()

    maps = maps_of(x)
    points = METRIC_GEOMETRY.peaks(maps)
    shown = METRIC_GEOMETRY.boxes(points)
    size = shown[:, 2:] - shown[:, :2]
    corner = (draws[:, 1:] * (FRAME + 1 - size)).long()
    inside, other = (
        scanner.model.geometry.box_masks(one).to(x.device) for one in (shown, torch.cat([corner, corner + size], 1))
    )
    # Zero is the mean colour, after normalisation.
    blanked, elsewhere = (maps_of(x.masked_fill(box, 0)).amax((1, 2)) for box in (inside, other))
    after = METRIC_GEOMETRY.peaks(maps_of(torch.where(inside, x, with_noise(x, photos, _OUTSIDE_SIGMA, seed))))
    moved = (after - points).float().norm(dim=1)
    return torch.stack([maps.amax((1, 2)), blanked, elsewhere, moved, METRIC_GEOMETRY.stays_put(points, after)], 1)
