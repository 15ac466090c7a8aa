"""Replaces each prototype with a real training patch of its class, a different one for each."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.decoding import to_image
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.progress import progress
from pinet_timm.prototypes.bending import patches_apart
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.prototypes.settling import settle_neck
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.runs.patches import Patches, Source


@torch.no_grad()
def project(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """Returns each prototype's origin, (prototypes, 3): the index of its photo, and its row and column in z.

    A fine neck is bent towards those patches first, and the usual levels are measured again afterwards.
    """
    model = scanner.model
    index_of = {photo: index for index, photo in enumerate(photos)}
    groups, bank, bends = scanner.by_class(photos), model.head.bank(), isinstance(model.head, UsualHead)
    found = []
    for label in progress(runtime.my_share(range(len(groups))), "Projecting"):
        if len(own := model.head.sourced_from(label)):
            origins = (patches_apart if bends else _nearest_patches)(scanner, groups[label], bank[own])
            if len(origins) < len(own):
                name = model.label_names[label]
                raise PinetError(f"{name!r} has too few patches for {len(own)} prototypes. Use fewer, or more photos.")
            origins[:, 0] = torch.tensor([index_of[groups[label][index]] for index in origins[:, 0]])
            found.append((own, origins))
    indices, origins = map(torch.cat, zip(*runtime.from_all(found)))
    origins = origins[indices.argsort()]
    patches = patches_at(scanner.exact(), photos, origins, unmixed=bends)
    if bends:
        patches = settle_neck(scanner, photos, patches, bank)
    model.head.prototypes.weight.copy_(model.head.as_prototypes(patches, bank))
    measure_usual(scanner, photos)
    model.note_measured(projected=True)
    return origins


def _nearest_patches(scanner: Scanner, photos: Sequence[Photo], bank: Tensor) -> Tensor:
    """Origins within `photos` that are all different and, in sum, nearest to `bank`."""
    from scipy.optimize import linear_sum_assignment

    origins, distances = torch.empty(0, 3, dtype=torch.long), bank[:0, :1].expand(0, len(bank))
    done = 0
    for group, z in scanner.features(photos):
        places = torch.cartesian_prod(torch.arange(done, done := done + len(group)), *map(torch.arange, z.shape[2:]))
        origins = torch.cat([origins, places])
        distances = torch.cat([distances, as_patches(scanner.model.head.projection_cost(z, bank)).flatten(0, 1)])
        # No prototype need go further down its list than there are rivals.
        shortlist = distances.topk(min(len(bank), len(distances)), dim=0, largest=False).indices.unique()
        origins, distances = origins[shortlist.cpu()], distances[shortlist]
    return origins[linear_sum_assignment(distances.T.cpu().numpy())[1]]


@torch.no_grad()
def patches_at(scanner: Scanner, photos: Sequence[Photo], origins: Tensor, unmixed: bool = False) -> Tensor:
    """(len(origins), channels): z at each origin or, if `unmixed`, what the neck mixes there."""
    wanted = defaultdict(list)
    for prototype, (index, row, column) in enumerate(origins.tolist()):
        wanted[photos[index]].append((prototype, row, column))
    neck = scanner.model.neck.unmixed if unmixed else scanner.fuse
    found = [
        (prototype, features[:, row, column].cpu().clone())
        for group, pixels in scanner.batches(runtime.my_share(list(wanted)))
        for photo, features in zip(group, neck(scanner.clean_maps(group, pixels)))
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
