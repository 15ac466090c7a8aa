"""The locality loss, which makes z at each place depend on the box around it, and not on the rest of the photo."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.devices import laid_out, send
from pinet_timm.geometry import cell_centres
from pinet_timm.methods.batch import Batch
from pinet_timm.models.network import PrototypeNet, no_autocast
from pinet_timm.prototypes.scan import as_patches, evaluation_mode

_BOX = 72 / 224  # as a share of the image's side
_SHARE = 1 / 8  # of a batch, which gets boxes pasted in


def locality(model: PrototypeNet, x: Tensor, batch: Batch) -> Tensor:
    """Paste three boxes of two other photos into a photo: one over its own evidence, and two that carry theirs.

    At each box's centre, z should be that of the box's source, and away from the boxes, that of the photo.
    """
    z, count = batch.features["z"], math.ceil(len(x) * _SHARE)
    one, two = _partners(batch.labels, count)
    hosts, evidence = torch.arange(count, device=x.device), _evidence_cells(batch)
    sources, cells = torch.stack([one, one, two], 1), evidence[torch.stack([hosts, one, two], 1)]  # (count, 3)
    centres, pixels = (send(cell_centres(*grid.shape[2:]), x.device) for grid in (z, x))
    pasted = x[:count]
    for source, centre in zip(sources.T, centres[cells.T]):
        box = ((pixels - centre[:, None]).abs() <= _BOX / 2).all(2).view(count, 1, *x.shape[2:])
        pasted = torch.where(box, x[source], pasted)
    # So few photos would give BatchNorm other statistics than the batch did.
    with evaluation_mode(model):
        new = as_patches(model.forward_features(laid_out(pasted)))

    with no_autocast(x):
        old, apart = as_patches(z), (centres[cells][:, :, None] - centres).abs().amax(3)  # (count, 3, cells)
        overlapping = apart.gather(2, cells[:, None].expand(-1, 3, -1)) < 0.8 * _BOX
        uncovered = ~(overlapping & (sources[:, :, None] != sources[:, None])).triu(1).any(2)
        within = _mean_change(new[hosts[:, None], cells], old[sources, cells], uncovered)
        return within + _mean_change(new, old[:count], apart.amin(1) > _BOX * 5 / 6)


def _partners(labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(count,) each: two other photos of the batch for each of the first `count`, of other classes if there are any."""
    preference = (labels[:count, None] != labels) + send(torch.rand(count, len(labels)), labels.device) / 2
    preference -= 2 * torch.eye(count, len(labels), device=labels.device)
    best = preference.topk(min(2, len(labels) - 1)).indices
    return best[:, 0], best[:, -1]


def _evidence_cells(batch: Batch) -> Tensor:
    """(batch,): where one prototype of each photo's class peaks, drawn in proportion to its contribution."""
    chance = (batch.scores * batch.head.class_weights(batch.labels)).detach().nan_to_num().clamp(1e-3, 1e3) * batch.own
    return batch.cells.gather(1, chance.multinomial(1))[:, 0]


def _mean_change(new: Tensor, old: Tensor, counted: Tensor) -> Tensor:
    return ((1 - F.cosine_similarity(new, old, dim=-1)) * counted).sum() / counted.sum().clamp(min=1)
