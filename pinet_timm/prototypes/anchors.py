"""Anchors: the places where prototypes peak in the training photos, at which training can hold them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres, peak_cells
from pinet_timm.prototypes.scan import Scanner


@torch.no_grad()
def peak_places(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(photos, slots, 2): where each prototype of a photo's class peaks in it, x and y from -1 to 1."""
    model = scanner.model
    return runtime.joined(
        [
            places_of_peaks(model.compare(z, model.head.slots[scanner.labels(group)]))
            for group, z in scanner.features(runtime.my_share(photos), "Locating prototypes")
        ]
    )


def places_of_peaks(maps: Tensor) -> Tensor:
    """(..., 2): the centre of the highest cell of each of `maps` (batch, n, h, w), x and y from -1 to 1."""
    return cell_centres(*maps.shape[2:]).to(maps)[peak_cells(maps)] * 2 - 1
