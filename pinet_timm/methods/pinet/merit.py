"""How good a prototype each candidate look of a class would make."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.geometry import cell_centres
from pinet_timm.prototypes.marks import marked_cells, marked_places
from pinet_timm.prototypes.scan import Scanner, as_patches

_ON_MARKS = 4  # the power with which merit follows the share of a look's peaks that lie on a mark
_COVERS, _COVERED_PHOTOS = 3, 4
# These are shares of the image's side.
_ELSEWHERE, _RIM, _COVER = 0.2, 1 / 14, 0.18


class ClassView:
    """Some photos of one class, as the model sees them. Padding marks their rim, so matches are sought within it.

    Attributes:
        patches, rim: (photos, cells, channels), z within the rim and on it.
        centres: (cells, 2), the places of the former, as shares of the image.
        detail: (photos, cells, channels), how the backbone's finest map there departs from its photo's mean.
        marked: (photos, cells), true on a mask or box. It is false all over unless they are to `guide`.
    """

    def __init__(self, scanner: Scanner, photos: Sequence[Photo], guide: bool) -> None:
        self.scanner, self.photos = scanner, photos
        maps = [torch.cat(level) for level in zip(*(scanner.clean_maps(*batch) for batch in scanner.batches(photos)))]
        z = scanner.model.fuse(maps)
        centres = cell_centres(*z.shape[2:]).to(z)
        outwardness = (centres - 0.5).abs().amax(1)
        rim = outwardness >= min(0.5 - _RIM, float(outwardness.max()) - 1e-4)
        self.inner = rim if rim.all() else ~rim
        self.patches, self.rim, self.centres = as_patches(z)[:, self.inner], as_patches(z)[:, rim], centres[self.inner]
        finest = scanner.model.neck.directions([maps[0].float()])[0].flatten(1, 2)[:, self.inner]
        self.detail = finest - finest.mean(1, keepdim=True)
        marks = marked_places(scanner, photos) if guide else torch.zeros(len(photos), 1, 1)
        self.marked = marked_cells(marks, z.shape[2:]).to(z.device)[:, self.inner]


@dataclass
class Contrast:
    """What a class is set against: `photos` of other classes and their maps `z`, and the `subject_direction`."""

    photos: Sequence[Photo]
    z: Tensor
    subject: Tensor


def subject_direction(z: Tensor) -> Tensor:
    """(channels + 1,): a linear score, with its bias, of how much a patch looks like what is far from the border.

    Subjects lie nearer the middle of photos than backgrounds do, and padding marks the border itself.
    """
    patches = as_patches(z)
    inwardness = -(cell_centres(*z.shape[2:]).to(z) - 0.5).square().sum(1)
    direction = (inwardness - inwardness.mean()) @ patches.mean(0)
    scores = patches @ direction
    return torch.cat([direction, -scores.mean()[None]]) * 2 / scores.std().clamp(min=1e-12)


def merits(looks: Tensor, view: ClassView, others: Contrast, subject_weight: float) -> tuple[Tensor, Tensor]:
    """The merit (n,) of each of `looks` (n, channels), of which the best is 1, and its peaks' places (photos, n, 2)."""
    maps, on_rim = looks @ view.patches.mT, looks @ view.rim.mT  # (photos, looks, cells)
    peak, cell = maps.max(2)
    photo, places = torch.arange(len(maps), device=maps.device)[:, None], view.centres[cell]
    usual = torch.stack([(patches @ looks.T).amax(0) for patches in as_patches(others.z)]).mean(0)
    rivals = [one.masked_fill(torch.cdist(at, view.centres) <= _ELSEWHERE, -1).amax(1) for one, at in zip(maps, places)]
    on_subject = torch.sigmoid(view.patches @ others.subject[:-1] + others.subject[-1]).gather(1, cell).mean(0)

    lift = peak.mean(0) - usual
    margin = (peak - torch.stack(rivals)).quantile(0.25, dim=0)
    contrast = (peak - maps.mean(2)).mean(0)
    oddness = (peak - on_rim.topk(max(1, on_rim.shape[2] * 2 // 13)).values.mean(2)).mean(0)
    detail = view.detail[photo, cell].mean(0).norm(dim=1)
    merit = torch.stack([lift, margin, on_subject**subject_weight]).clamp(min=1e-3).prod(0)
    merit *= torch.stack([contrast, oddness, detail]).clamp(min=1e-3).prod(0).square()
    merit *= ((view.marked.gather(1, cell).sum(0) + 1) / (view.marked.any(1).sum() + 1)) ** _ON_MARKS
    merit *= (1 - (_echo(looks, merit, view, others) / lift.clamp(min=0.05)).clamp(0, 0.95)).square()
    return (merit / merit.max().clamp(min=1e-37)).clamp(min=1e-6), places


def _echo(looks: Tensor, merit: Tensor, view: ClassView, others: Contrast) -> Tensor:
    """(n,): how far each look's peak falls when one of the best few places is covered, although it lies elsewhere.

    A backbone sees far, so the plain ground beside a defect can tell the class too. That is no evidence of its own.
    """
    scanner, photos = view.scanner, view.photos[:_COVERED_PHOTOS]
    fillers = [others.photos[index % len(others.photos)] for index in range(len(photos))]
    x, filler = map(scanner.inputs, scanner.loader.batches([photos, fillers]))
    peak, cell = (looks @ view.patches[: len(x)].mT).max(2)
    pixels, echo = cell_centres(*x.shape[2:]).to(peak), torch.zeros_like(merit)
    for _ in range(_COVERS):
        centre = view.centres[cell[:, merit.argmax()], None]
        cover = ((pixels - centre).abs() <= _COVER / 2).all(2).view(-1, 1, *x.shape[2:])
        covered = as_patches(scanner.encode(torch.where(cover, filler, x)))[:, view.inner]
        fall = peak - (looks @ covered.mT).gather(2, cell[..., None])[..., 0]
        elsewhere = (view.centres[cell] - centre).abs().amax(2) > _COVER / 2
        echo, merit = echo.maximum((fall * elsewhere).mean(0)), merit * (elsewhere.float().mean(0) > 0.5)
    return echo
