"""How each prototype behaves over a set of photos: what it is nearest to, and whether it earns its place."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.metrics import stays_put
from pinet_timm.models.geometry import FRAME, cell_centres
from pinet_timm.prototypes.scan import Scanner

_TWIN_SHARE = 0.8
_STRAY_SHARE = 0.5


@dataclass
class Survey:
    """Attributes:
    scores: (photos, prototypes), the peak similarities.
    cells: (photos, prototypes), the flat index in z of each peak.
    centres: (cells, 2), where those are in the frame.
    """

    labels: Tensor
    classes: Tensor
    scores: Tensor
    cells: Tensor
    centres: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, scanner: Scanner, photos: Sequence[Photo]) -> "Survey":
        model = scanner.model
        scores = torch.empty(len(photos), len(model.prototype_classes))
        cells = torch.empty_like(scores, dtype=torch.int16)
        done = 0
        for group, z in scanner.features(photos, "Surveying prototypes"):
            rows = slice(done, done := done + len(group))
            scores[rows], cells[rows] = model.compare(z).flatten(2).max(2)
        centres = cell_centres(*z.shape[2:]) * FRAME
        return cls(scanner.labels(photos), model.prototype_classes.cpu(), scores, cells, centres)

    def twins(self) -> dict[int, int]:
        """Each prototype that peaks where an earlier one of its class does in 80% of their photos, and that one."""
        twins: dict[int, int] = {}
        for label in self.labels.unique():
            own = (self.classes == label).nonzero()[:, 0]
            points = self.centres[self.cells[self.labels == label][:, own].long()]
            together = stays_put(points[:, :, None], points[:, None]).float().mean(0) >= _TWIN_SHARE
            for later, earlier in own[together.tril(-1).nonzero()].tolist():
                if earlier not in twins:
                    twins.setdefault(later, earlier)
        return twins

    def strays(self) -> set[int]:
        """Prototypes that, among as many photos as their class has, answer mostly to those of other classes."""
        strays = set()
        for label in self.labels.unique():
            own = (self.classes == label).nonzero()[:, 0]
            strongest = self.scores[:, own].topk(int((self.labels == label).sum()), dim=0).indices
            strays |= set(own[(self.labels[strongest] != label).float().mean(0) > _STRAY_SHARE].tolist())
        return strays
