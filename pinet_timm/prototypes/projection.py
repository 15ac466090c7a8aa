"""Replaces each prototype with a real training patch of its class, a different one for each."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.progress import progress
from pinet_timm.prototypes.scan import Scanner


@torch.no_grad()
def project(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """Returns each prototype's origin, (prototypes, 3): the index of its photo, and its row and column in z."""
    model = scanner.model
    index_of = {photo: index for index, photo in enumerate(photos)}
    groups, banks = scanner.by_class(photos), model.head.bank().split(model.head.counts)
    found = []
    for label in progress(runtime.my_share(range(len(groups))), "Projecting"):
        origins = _nearest_patches(scanner, groups[label], banks[label], model.label_names[label])
        origins[:, 0] = torch.tensor([index_of[groups[label][index]] for index in origins[:, 0]])
        found.append(origins)
    origins = runtime.joined(found)
    model.head.prototypes.weight.copy_(model.head.as_prototypes(patches_at(scanner.exact(), photos, origins)))
    model.record.projected = True
    return origins


def _nearest_patches(scanner: Scanner, photos: Sequence[Photo], bank: Tensor, name: str) -> Tensor:
    """Origins within `photos` that are all different and, in sum, nearest to `bank`."""
    from scipy.optimize import linear_sum_assignment

    distances = torch.cat(
        [scanner.model.head.distance(z, bank).cpu() for _, z in scanner.features(photos)] or [bank[:0]]
    )
    if distances.numel() < len(bank) ** 2:
        raise PinetError(f"{name!r} has too few patches for {len(bank)} prototypes. Use fewer, or more photos.")
    flat = distances.transpose(0, 1).flatten(1)
    # No prototype need go further down its list than there are rivals.
    shortlist = flat.topk(len(bank), largest=False).indices.unique()
    taken = shortlist[linear_sum_assignment(flat[:, shortlist].numpy())[1]]
    return torch.stack(torch.unravel_index(taken, distances[:, 0].shape), 1)


def patches_at(scanner: Scanner, photos: Sequence[Photo], origins: Tensor) -> Tensor:
    """(len(origins), channels): z at each origin."""
    wanted = defaultdict(list)
    for prototype, (index, row, column) in enumerate(origins.tolist()):
        wanted[photos[index]].append((prototype, row, column))
    found = [
        (prototype, features[:, row, column].cpu().clone())
        for group, z in scanner.features(runtime.my_share(list(wanted)))
        for photo, features in zip(group, z)
        for prototype, row, column in wanted[photo]
    ]
    patches = dict(runtime.from_all(found))
    return torch.stack([patches[prototype] for prototype in range(len(origins))]).to(scanner.model.device)
