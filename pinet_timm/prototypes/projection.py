"""Replaces each prototype with a real training patch of its class, a different one for each."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.decoding import to_image
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.progress import progress
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.runs.patches import Patches, Source


@torch.no_grad()
def project(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """Returns each prototype's origin, (prototypes, 3): the index of its photo, and its row and column in z."""
    model = scanner.model
    index_of = {photo: index for index, photo in enumerate(photos)}
    groups, bank = scanner.by_class(photos), model.head.bank()
    found = []
    for label in progress(runtime.my_share(range(len(groups))), "Projecting"):
        if len(own := model.head.sourced_from(label)):
            origins, patches = _nearest_patches(scanner, groups[label], bank[own], model.label_names[label])
            origins[:, 0] = torch.tensor([index_of[groups[label][index]] for index in origins[:, 0]])
            found.append((own, origins, patches.cpu()))
    indices, origins, patches = map(torch.cat, zip(*runtime.from_all(found)))
    origins, patches = origins[indices.argsort()], patches[indices.argsort()]
    if scanner.precision != "fp32":
        patches = patches_at(scanner.exact(), photos, origins)
    model.head.prototypes.weight.copy_(model.head.as_prototypes(patches, bank))
    model.note_measured(projected=True)
    return origins


def _nearest_patches(scanner: Scanner, photos: Sequence[Photo], bank: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Origins within `photos` that are all different and, in sum, nearest to `bank`; and z at them."""
    from scipy.optimize import linear_sum_assignment

    origins, patches, distances = torch.empty(0, 3, dtype=torch.long), bank[:0], bank[:0, :1].expand(0, len(bank))
    done = 0
    for group, z in scanner.features(photos):
        places = torch.cartesian_prod(torch.arange(done, done := done + len(group)), *map(torch.arange, z.shape[2:]))
        origins, patches = torch.cat([origins, places]), torch.cat([patches, as_patches(z).flatten(0, 1)])
        distances = torch.cat([distances, as_patches(scanner.model.head.projection_cost(z, bank)).flatten(0, 1)])
        # No prototype need go further down its list than there are rivals.
        shortlist = distances.topk(min(len(bank), len(distances)), dim=0, largest=False).indices.unique()
        origins, patches, distances = origins[shortlist.cpu()], patches[shortlist], distances[shortlist]
    if len(origins) < len(bank):
        raise PinetError(f"{name!r} has too few patches for {len(bank)} prototypes. Use fewer, or more photos.")
    taken = linear_sum_assignment(distances.T.cpu().numpy())[1]
    return origins[taken], patches[taken]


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


def source_patches(scanner: Scanner, photos: Sequence[Photo], origins: Tensor) -> Patches:
    """The pictures and places that `origins`, as `project` returns them, stand for."""
    used = {photos[index]: f"{number:05}.png" for number, index in enumerate(origins[:, 0].unique().tolist())}
    _, z = next(scanner.features(photos[:1]))
    centres = scanner.model.geometry.cell_places(*z.shape[2:]).long().view(*z.shape[2:], 2)
    sources = []
    for index, row, column in origins.tolist():
        photo = photos[index]
        x0, y0, x1, y1 = scanner.loader.region(photo)
        point = centres[row, column].tolist()
        sources.append(Source(used[photo], photo.name, (x1 - x0) / (y1 - y0), [row, column], point))
    photo_of = {file: photo for photo, file in used.items()}
    return Patches(sources, lambda file: to_image(scanner.loader.pixels(photo_of[file])))
