"""Makes projection a small step, by bending the neck until real patches look like the prototypes.

A trained prototype is the mean of many patches, so even the nearest is some way off, and moving there costs accuracy.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.whitening import SAMPLE, patch_moments

_CROWDING = 3.0  # each prototype that a photo has given already multiplies its distances by this much more


def patches_apart(scanner: Scanner, photos: Sequence[Photo], bank: Tensor) -> Tensor:
    """(up to len(bank), 3): the photo, row and column of a different near patch for each of `bank`.

    They come from different photos where they can, since neighbouring cells are too alike to be bent apart.
    """
    shortlists = []
    for _, z in scanner.features(photos):
        distances = scanner.model.head.projection_cost(z, bank).flatten(2)
        shortlists.append([part.cpu() for part in distances.topk(min(len(bank), distances.shape[2]), largest=False)])
    distances, cells = map(torch.cat, zip(*shortlists))  # (photos, prototypes, shortlist)
    crowding, origins = torch.ones(len(photos), 1), []
    for prototype in range(min(len(bank), len(photos) * cells.shape[2])):
        photo, rank = divmod(int((distances[:, prototype].clamp(min=0) * crowding).argmin()), cells.shape[2])
        cell = int(cells[photo, prototype, rank])
        distances[photo][cells[photo] == cell] = torch.inf
        crowding[photo] += _CROWDING
        origins.append([photo, *divmod(cell, z.shape[3])])
    return torch.tensor(origins)


@torch.no_grad()
def bend_neck(
    scanner: Scanner, photos: Sequence[Photo], unmixed: Tensor, bank: Tensor, stiffness: float = 0.03
) -> Tensor:
    """Turn the patches `unmixed` (n, all channels) towards `bank` (n, dim), and move those of `photos` least.

    A higher `stiffness` turns them less far. Returns what the neck then mixes them to, (n, dim).
    """
    mix = scanner.model.neck.mix
    now = mix(unmixed)
    wanted = (bank * (now * bank).sum(1, keepdim=True) - now).cpu().double()
    cost = patch_moments(scanner, scanner.sample(photos, SAMPLE))
    cost += (0.01 * cost.diag().mean()).clamp(min=1e-12) * torch.eye(len(cost))
    x = unmixed.cpu().double()
    ridge = (stiffness * (x.T * torch.linalg.solve(cost, x.T)).sum(0).mean()).clamp(min=1e-12)
    mix.weight += torch.linalg.solve(x.T @ x + ridge * cost, x.T @ wanted).T.to(bank)
    return mix(unmixed)
