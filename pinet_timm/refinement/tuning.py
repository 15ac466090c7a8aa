"""Fits a head to features that were computed once. The backbone stays as it is, so this takes seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.models.heads import Head
from pinet_timm.models.heads.dot_product import peak_products
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import above_others

_MOST_VALUES = 2**28  # of z that are held, at two bytes each
_FEWEST_PHOTOS = 4  # of each class
_FEWEST_SWAPPED = 256
BATCH = 32
_SMOOTHING = 0.1
_RATE = 0.06  # as a share of how much the features vary
_HOLD_WEIGHTS = 0.1
_BANKS = ("prototypes", "uncertain")


@dataclass
class Features:
    """Each photo's z (channels, h, w), in half precision on the CPU, and the labels (photos,)."""

    z: list[Tensor]  # joining them would take twice the memory
    labels: Tensor

    @classmethod
    def of(cls, scanner: Scanner, photos: Sequence[Photo], sightings: Sightings | None = None) -> Features:
        """With `sightings`, made-up photos follow in which the forbidden looks have changed sides.

        Other prototypes learn to lean on a shortcut too, and only photos in which it misleads can show that.
        """
        batches = chain(
            ((z, scanner.labels(group)) for group, z in scanner.features(photos, "Scanning photos")),
            sightings.swapped(scanner, max(_FEWEST_SWAPPED, len(photos))) if sightings else (),
        )
        z, labels = zip(*((z.cpu().half(), labels) for z, labels in batches))
        return cls([one for batch in z for one in batch], torch.cat(labels))

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """z (rows, channels, h, w) in float32, and the labels, of the photos at `rows`."""
        z = torch.stack([self.z[row].permute(1, 2, 0) for row in rows.tolist()]).permute(0, 3, 1, 2)
        return z.to(device).float(), self.labels[rows].to(device)

    @torch.no_grad()
    def scores(self, model: PrototypeNet) -> Tensor:
        """(photos, prototypes)."""
        batches = torch.arange(len(self.z)).split(BATCH)
        return torch.cat([model.scores(self.batch(rows, model.device)[0]) for rows in batches])


def sample_to_hold(scanner: Scanner, photos: Sequence[Photo]) -> list[Photo]:
    """As many of `photos` as there is room to hold the features of."""
    _, z = next(scanner.features(photos[:1]))
    return scanner.sample(photos, max(_FEWEST_PHOTOS * scanner.model.num_classes, _MOST_VALUES // z.numel()))


def batch_scores(head: Head, z: Tensor, bank: Tensor, labels: Tensor) -> Tensor:
    """(batch, prototypes) for a trial `bank`. Usual levels follow it, and so are taken from the batch itself."""
    if not isinstance(head, UsualHead):
        return head.scores(head.similarity(z, bank))
    return above_others(head, peak_products(z, bank)[0], labels)


def cross_entropy(model: PrototypeNet, logits: Tensor, labels: Tensor, all_labels: Tensor) -> Tensor:
    """As in training: before calibration, smoothed, and with rare classes predicted as readily as common ones."""
    prior = all_labels.bincount(minlength=model.num_classes).clamp(min=1).log().to(logits)
    return F.cross_entropy(logits / model.record.logit_scale + prior, labels, label_smoothing=_SMOOTHING)


@torch.enable_grad()
def refit_weights(model: PrototypeNet, features: Features) -> None:
    """Fit the weights of any head, holding them near their present values. Its prototypes stay as they are."""
    head, scores, labels = model.head, features.scores(model), features.labels.to(model.device)
    first = {name: value.detach() for name, value in head.named_parameters() if name.split(".")[0] not in _BANKS}
    weights = {name: value.clone().requires_grad_() for name, value in first.items()}
    optimizer = torch.optim.LBFGS(weights.values(), max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = torch.func.functional_call(head, weights, scores)
        change = sum((weights[name] - first[name]).square().sum() for name in first) / model.num_classes
        total = cross_entropy(model, logits, labels, features.labels) + _HOLD_WEIGHTS * change
        total.backward()
        return total

    optimizer.step(loss)
    head.load_state_dict(head.state_dict() | weights)


@torch.enable_grad()
def tune_prototypes(model: PrototypeNet, features: Features, free: Sequence[int], steps: int, seed: int) -> None:
    """Move the prototypes at the indices `free`, so that the model classifies well."""
    head, device, generator = model.head, model.device, runtime.seeded(seed, "tuning")
    start, indices = head.bank().detach().clone(), torch.tensor(free, dtype=torch.long, device=model.device)
    shift, weights = torch.zeros_like(start[indices], requires_grad=True), head.class_weights().detach()
    rate = _RATE * float(torch.stack(features.z[:BATCH]).float().std((0, 2, 3)).mean())
    optimizer = torch.optim.Adam([shift], rate)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        z, labels = features.batch(torch.randperm(len(features.z), generator=generator)[:BATCH], device)
        bank = start.index_copy(0, indices, head.as_prototypes(start[indices] + shift))
        logits = batch_scores(head, z, bank, labels) @ weights.T
        optimizer.zero_grad()
        cross_entropy(model, logits, labels, features.labels).backward()
        optimizer.step()
    with torch.no_grad():
        head.restart(indices, head.as_prototypes(start[indices] + shift))
    runtime.share_weights(head)
