"""Each loss as one function. `own` is (batch, prototypes), true where a prototype is of the photo's class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.models.geometry import upsample

GRID = 28  # on which highlights and approval meet
_ANCHOR_SPREAD = 0.7  # cells
_ANCHOR_TEMPERATURE = 0.1
_ALIGNMENT_MARGIN = 0.1


def cluster(closeness: Tensor, own: Tensor) -> Tensor:
    """Some prototype of the photo's class should be close to it. `closeness` is (batch, prototypes), at the peaks."""
    return -closeness.masked_fill(~own, -torch.inf).amax(1).mean()


def separation(closeness: Tensor, own: Tensor) -> Tensor:
    """No prototype of another class should be."""
    return -cluster(closeness, ~own)


def pull(closeness: Tensor, own: Tensor) -> Tensor:
    """Every prototype of the photo's class should be, which makes projection a small step."""
    return -((closeness * own).sum(1) / own.sum(1)).mean()


def orthogonality(bank: Tensor, slots: Tensor) -> Tensor:
    """The L1 norm of each class's Gram matrix minus the identity, summed over classes."""
    present = (slots >= 0).to(bank.dtype)
    by_class = F.normalize(bank, dim=1)[slots] * present[..., None]
    return (by_class @ by_class.mT - torch.diag_embed(present)).abs().sum()


def self_similarity(z: Tensor, cells: Tensor) -> Tensor:
    """(batch, n, all cells): the rows `cells` (batch, n) of the matrix G of cosines between places of `z`."""
    unit = F.normalize(z.flatten(2), dim=1)
    return unit.gather(2, cells[:, None].expand(-1, unit.shape[1], -1)).mT @ unit


def highest_peak(own_maps: Tensor) -> Tensor:
    """(batch, 1): the paper's r, the cell where the photo's class's maps (batch, slots, h, w) are highest."""
    return own_maps.amax(1).flatten(1).argmax(1, keepdim=True)


def feature_discrepancy(z: Tensor, z_hat: Tensor, own_maps: Tensor) -> Tensor:
    """Eq. 4, with the mean over places."""
    r = highest_peak(own_maps)
    return (self_similarity(z, r) - self_similarity(z_hat, r)).abs().mean()


def prototype_discrepancy(certain: Tensor, uncertain: Tensor) -> Tensor:
    """Eq. 5, with the mean over prototypes."""
    return 1 - F.cosine_similarity(certain, uncertain, dim=1).mean()


def alignment(deep: Tensor, shallow: Tensor, own_maps: Tensor, present: Tensor) -> Tensor:
    """EvalProtoPNet's loss: at each peak, the last stage should relate to other places as the first stage does."""
    height, width = deep.shape[2:]
    fold = max(1, shallow.shape[2] // height)
    folded = F.pixel_unshuffle(F.interpolate(shallow.detach(), (height * fold, width * fold)), fold)
    cells = own_maps.flatten(2).argmax(2)
    excess = F.relu((self_similarity(deep, cells) - self_similarity(folded, cells)).abs() - _ALIGNMENT_MARGIN)
    return (excess.mean(2) * present).sum() / present.sum()


def anchor(own_closeness: Tensor, anchors: Tensor, positions: Tensor, present: Tensor) -> Tensor:
    """Cross-entropy between each map, as a distribution over places, and a small blob at its anchor.

    Args:
        own_closeness: (batch, slots, h, w), on the scale of cosines.
        anchors: (batch, slots, 2), x and y in the photo before augmentation, from -1 to 1.
        positions: (batch, h, w, 2), where each cell was in that photo.
        present: (batch, slots), false for padding.
    """
    height, width = own_closeness.shape[2:]
    dx, dy = (positions[:, None] - anchors[:, :, None, None]).unbind(-1)
    blob = torch.exp(-((dx * width / 2) ** 2 + (dy * height / 2) ** 2) / (2 * _ANCHOR_SPREAD**2)).flatten(2)
    in_view = (blob.amax(2) > 0.4) & present
    log_places = (own_closeness.flatten(2) / _ANCHOR_TEMPERATURE).log_softmax(2)
    return -((F.normalize(blob, p=1, dim=2) * log_places).sum(2) * in_view).sum() / present.sum()


def sparsity(class_weights: Tensor, classes: Tensor) -> Tensor:
    """ProtoPNet's L1 norm of the weights from prototypes to other classes."""
    other = classes != torch.arange(len(class_weights), device=classes.device)[:, None]
    return (class_weights * other).abs().sum()


def highlight(maps: Tensor) -> Tensor:
    """(..., GRID, GRID), summing to 1: the region that activation precision counts, with a soft edge for gradients."""
    large = upsample(maps, GRID).flatten(-2)
    top = large.detach().topk(GRID**2 // 20).values
    low = large.detach().amin(-1, keepdim=True).clamp(max=0)
    edge = 0.1 * (top[..., :1] - top[..., -1:]) + 1e-8
    mass = torch.sigmoid((large - top[..., -1:]) / edge) * (large - low + 1e-8)
    return F.normalize(mass, p=1, dim=-1).unflatten(-1, (GRID, GRID))


def reward(approval: Tensor, maps: Tensor) -> Tensor:
    """(batch, n): the mean of `approval` (batch, GRID, GRID) over the highlight of each of `maps` (batch, n, h, w)."""
    return (highlight(maps) * approval[:, None]).sum((2, 3))
