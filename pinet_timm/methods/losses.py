"""The losses that methods share. `own` is (batch, prototypes), true where a prototype is of the photo's class."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ANCHOR_SPREAD = 0.7  # cells
_ANCHOR_TEMPERATURE = 0.1


def cluster(closeness: Tensor, own: Tensor) -> Tensor:
    """Some prototype of the photo's class should be close to it. `closeness` is (batch, prototypes), at the peaks."""
    return -closeness.masked_fill(~own, -torch.inf).amax(1).where(own.any(1), 0).mean()


def separation(closeness: Tensor, own: Tensor) -> Tensor:
    """No prototype of another class should be close to the photo."""
    return -cluster(closeness, ~own)


def pull(closeness: Tensor, own: Tensor) -> Tensor:
    """Every prototype of the photo's class should be close to it, which makes projection a small step."""
    return -((closeness * own).sum(1) / own.sum(1)).mean()


def orthogonality(bank: Tensor, slots: Tensor) -> Tensor:
    """The L1 norm of each class's Gram matrix minus the identity, summed over classes."""
    bases = class_bases(bank, slots)
    return (bases @ bases.mT - torch.diag_embed((slots >= 0).to(bank.dtype))).abs().sum()


def class_bases(bank: Tensor, slots: Tensor) -> Tensor:
    """(classes, slots, dim): each class's prototypes at length 1, and zeros where `slots` is padding."""
    return F.normalize(bank, dim=1)[slots] * (slots >= 0).to(bank.dtype)[..., None]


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


def off_marks(own_closeness: Tensor, marked: Tensor, present: Tensor) -> Tensor:
    """Minus the log of the share of each map, as a distribution over places, that lies on the photo's marks.

    Args:
        own_closeness: (batch, slots, h, w), on the scale of cosines.
        marked: (batch, cells). A photo with no marked cell adds nothing.
        present: (batch, slots), false for padding.
    """
    log_places = (own_closeness.flatten(2) / _ANCHOR_TEMPERATURE).log_softmax(2)
    counted = (marked | ~marked.any(1, keepdim=True))[:, None]
    on_marks = log_places.masked_fill(~counted, -torch.inf).logsumexp(2)
    return -((on_marks * present).sum(1) / present.sum(1)).mean()


def sparsity(class_weights: Tensor, membership: Tensor) -> Tensor:
    """The L1 norm of the weights from prototypes to other classes. Both arguments are (classes, prototypes)."""
    return (class_weights * ~membership).abs().sum()
