"""Adds and removes prototypes, and keeps each one on its source patch."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.decoding import to_tensor
from pinet_timm.data.loader import chunks
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.bending import bend_neck
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.projection import patches_at
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.runs.patches import Patches

_CANDIDATES, _CLASS_PHOTOS, _OTHER_PHOTOS = 200, 32, 64


def rearrange(model: PrototypeNet, drop: Collection[int], additions: Sequence[int]) -> list[int]:
    """Remove the prototypes `drop`, and make room for one more in each class of `additions`, after its others.

    Returns each prototype's former index. The additions count on from the former last, and start as a sibling's copy.
    """
    head, count = model.head, len(model.prototype_classes)
    members = [[index for index in own if index not in drop] for own in head.members]
    for number, label in enumerate(additions):
        members[label].append(count + number)
    if empty := [name for name, own in zip(model.label_names, members) if not own]:
        raise PinetError(f"That would leave {empty[0]!r} with no prototype. Keep one, or add one with --pin.")
    siblings = [*range(count), *(max(head.members[label]) for label in additions)]
    classes = [*model.prototype_classes.tolist(), *additions]
    former = sorted({index for own in members for index in own}, key=lambda index: (siblings[index], index))
    place = {index: new for new, index in enumerate(former)}
    origins = torch.tensor([siblings[index] for index in former])
    model.copy_prototypes(origins, [[place[index] for index in own] for own in members])
    model.head.classes.copy_(torch.tensor([classes[index] for index in former]))
    model.prototype_names = [name * (index < count) for name, index in zip(model.prototype_names, former)]
    return former


@torch.no_grad()
def replace_with_patches(
    scanner: Scanner, photos: Sequence[Photo], prototypes: Sequence[int], sightings: Sightings | None, seed: int
) -> Tensor:
    """Make `prototypes`, which are of one class, different patches that tell it from others. Returns their origins.

    A patch that peaks on a forbidden look comes last. `sightings` are those in `photos`.
    """
    head, label = scanner.model.head, int(scanner.model.prototype_classes[prototypes[0]])
    rows = (scanner.labels(photos) == label).nonzero()[:_CLASS_PHOTOS, 0]
    z = torch.cat([z for _, z in scanner.features([photos[row] for row in rows.tolist()])])
    others = [photo for photo in photos if photo.label != scanner.model.label_names[label]]
    others_z = torch.cat([z for _, z in scanner.features(scanner.sample(others, _OTHER_PHOTOS, seed))])
    patches = as_patches(z).flatten(0, 1)
    drawn = torch.randperm(len(patches), generator=runtime.seeded(seed, "telling", label))[:_CANDIDATES]
    places = torch.stack(torch.unravel_index(drawn, (len(z), *z.shape[2:])), 1)
    chosen: list[int] = []
    for like in head.bank()[list(prototypes)]:
        bank = head.as_prototypes(patches[drawn], like)
        own, cells = (part.cpu() for part in head.similarity(z, bank).flatten(2).max(2))
        rest = head.similarity(others_z, bank).amax((2, 3)).cpu()
        # A median, because each patch matches its own photo perfectly.
        merit = torch.sigmoid((own.median(0).values - rest.mean(0)) / rest.std(0, correction=0).clamp(min=1e-6))
        merit -= 0.1 * torch.isin(places[:, 0], places[chosen, 0])  # other photos first
        if sightings:
            merit -= 2 * sightings.places[rows].flatten(1).gather(1, cells).float().mean(0)
        merit[chosen] = -torch.inf
        chosen.append(int(merit.argmax()))
    origins = torch.cat([rows[places[chosen, :1]], places[chosen, 1:]], 1)
    put_on_patches(scanner, photos, prototypes, origins)
    return origins


@torch.no_grad()
def put_on_patches(scanner: Scanner, photos: Sequence[Photo], prototypes: Sequence[int], origins: Tensor) -> None:
    """Make `prototypes` the patches at `origins` (n, 3), each an index in `photos` and a row and column in z."""
    head, found = scanner.model.head, patches_at(scanner.exact(), photos, origins)
    head.restart(list(prototypes), head.as_prototypes(found, head.bank()[list(prototypes)]))


@torch.no_grad()
def settle_on_sources(scanner: Scanner, photos: Sequence[Photo], patches: Patches) -> None:
    """Bend a fitted neck until each prototype's source looks like it, and then make it exactly that patch."""
    model, exact, rows = scanner.model, scanner.exact(), {}
    for files in chunks(sorted({source.file for source in patches.sources}), scanner.batch_size):
        x = exact.inputs(torch.stack([to_tensor(patches.open(file)) for file in files]))
        unmixed = dict(zip(files, model.neck.unmixed(exact.backbone_maps(x))))
        for index, source in enumerate(patches.sources):
            if source.file in unmixed:
                rows[index] = unmixed[source.file][:, source.cell[0], source.cell[1]].clone()
    bank = model.head.bank()
    mixed = bend_neck(scanner, photos, torch.stack([rows[index] for index in range(len(bank))]), bank)
    model.head.prototypes.weight.copy_(model.head.as_prototypes(mixed, bank))
