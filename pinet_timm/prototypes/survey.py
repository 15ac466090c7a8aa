"""How each prototype behaves over a set of photos: what it is nearest to, and whether it earns its place."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.geometry import Geometry, peak_cells
from pinet_timm.prototypes.scan import Scanner

_TWIN_SHARE = 0.8
_STRAY_SHARE = 0.5


@dataclass
class Survey:
    """Every prototype's score and peak on every photo.

    Attributes:
        members: the indices of each class's prototypes.
        scores: (photos, prototypes).
        cells: (photos, prototypes), the flat index in z of each peak.
        centres: (cells, 2), the place of each cell.
    """

    labels: Tensor
    members: list[list[int]]
    geometry: Geometry
    scores: Tensor
    cells: Tensor
    centres: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, scanner: Scanner, photos: Sequence[Photo]) -> Survey:
        model = scanner.model
        scores = torch.empty(len(photos), len(model.prototype_classes))
        cells = torch.empty_like(scores, dtype=torch.int16)
        done = 0
        for group, z in scanner.features(photos, "Surveying prototypes"):
            rows = slice(done, done := done + len(group))
            maps = model.compare(z)
            scores[rows], cells[rows] = model.head.scores(maps).cpu(), peak_cells(maps).cpu()
        centres = model.geometry.cell_places(*z.shape[2:])
        return cls(scanner.labels(photos), model.head.members, model.geometry, scores, cells, centres)

    def twins(self) -> dict[int, int]:
        """Each prototype that peaks where an earlier one of its class does in 80% of their photos, and that one."""
        twins: dict[int, int] = {}
        for label in self.labels.unique():
            own = torch.tensor(self.members[label])
            points = self.centres[self.cells[self.labels == label][:, own].long()]
            together = self.geometry.stays_put(points[:, :, None], points[:, None]).float().mean(0) >= _TWIN_SHARE
            for later, earlier in own[together.tril(-1).nonzero()].tolist():
                if earlier not in twins:
                    twins.setdefault(later, earlier)
        return twins

    def strays(self) -> set[int]:
        """Prototypes that, among as many photos as their class has, answer mostly to those of other classes."""
        owners: dict[int, list[int]] = {}
        for label, own in enumerate(self.members):
            for index in own:
                owners.setdefault(index, []).append(label)
        strays = set()
        for index, labels in owners.items():
            own_photos = torch.isin(self.labels, torch.tensor(labels))
            strongest = self.scores[:, index].topk(int(own_photos.sum())).indices
            if (~own_photos[strongest]).float().mean() > _STRAY_SHARE:
                strays.add(index)
        return strays
