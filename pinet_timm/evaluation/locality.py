"""Whether a piece of evidence comes from within the box that is shown for it, or from the rest of the photo."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.scan import Scanner

_PHOTOS, _PIECES = 100, 3


@torch.no_grad()
def locality(scanner: Scanner, photos: Sequence[Photo], seed: int) -> dict[str, float]:
    """For up to 100 photos, swap the boxes of the three strongest pieces of evidence with a photo of another class.

    Returns the share of their similarity that travels with the box ("inside") and that stays behind without it
    ("outside"), and the boxes' share of the photo ("box_area"). It is empty for photos of only one class.
    """
    photos = sorted(photos, key=lambda photo: photo.digest)
    if len({photo.label for photo in photos}) < 2:
        return {}

    def partner(photo: Photo) -> Photo:
        others = [other for other in photos if other.label != photo.label]
        return others[runtime.seed_from(seed, "partner", photo.digest) % len(others)]

    found = []
    for group, pixels in scanner.batches(runtime.my_share(photos[:_PHOTOS]), "Testing locality"):
        partners = next(scanner.loader.batches([list(map(partner, group))]))
        found.append(_swap_boxes(scanner, scanner.inputs(pixels), scanner.inputs(partners)))
    cases = runtime.joined(found).double()
    own, other, pasted, covered, area = cases.mean(0).tolist()
    if own == other:
        return {}
    shares = {"inside": (pasted - other) / (own - other), "outside": (covered - other) / (own - other)}
    return {name: 100 * share for name, share in (shares | {"box_area": area}).items()}


def _swap_boxes(scanner: Scanner, x: Tensor, partners: Tensor) -> Tensor:
    """(pieces of evidence, 5): the similarity at its cell in four photos, and its box's share of the photo.

    The photos are its own, the partner, the partner with the box pasted in, and its own with the partner's box.
    """
    model, geometry = scanner.model, scanner.model.geometry
    z, partner_z = scanner.encode(x), scanner.encode(partners)
    scores = model.scores(z)
    weights = model.head.class_weights(model.head(scores).argmax(1))
    strongest = (scores * weights).masked_fill(weights == 0, -torch.inf).topk(min(_PIECES, scores.shape[1]))
    cases = []
    for prototypes, exists in zip(strongest.indices.T[:, :, None], strongest.values.T.isfinite()):
        maps = model.compare(z, prototypes)[:, 0]
        cells, box = maps.flatten(1).argmax(1, keepdim=True), geometry.box_masks(geometry.boxes(geometry.peaks(maps)))
        swapped = (scanner.encode(torch.where(box, *pair)) for pair in ((x, partners), (partners, x)))
        read = [model.compare(one, prototypes).flatten(1).gather(1, cells) for one in (z, partner_z, *swapped)]
        cases.append(torch.cat([*read, box.float().mean((2, 3))], 1)[exists])
    return torch.cat(cases)
