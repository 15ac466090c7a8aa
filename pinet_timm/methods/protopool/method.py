"""ProtoPool's slots, from their soft start to their settling, and its mixup."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.devices import send
from pinet_timm.methods import losses
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.dense.method import DistanceMethod, least_distances
from pinet_timm.models.heads.protopool import focal_similarity
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner

_TEMPERATURE = 0.5
_SHARPEST, _SHARPENING_EPOCHS = 1000, 30


class ProtoPool(DistanceMethod):
    """A head whose slots are settled, as in fine-tuning and R3, keeps its `members` and trains as ProtoPNet's does."""

    spread = 0.1  # at ProtoPNet's, distances over 256 channels are so long that focal similarity is nearly flat

    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
        model, pool = scanner.model, list(range(self.recipe.pool_size))
        classes = model.num_classes
        # The classes take turns to give the pool its first patches.
        given = [pool[label % len(pool) :: classes] for label in range(classes)]
        model.replace_head(given, {})
        super().start(scanner, photos, seed)
        model.replace_head([pool] * classes, {"prototypes.weight": model.head.prototypes.weight})
        model.head.open_slots(self.recipe.prototypes_per_class)
        point_slots(model.head.slot_logits, given)
        runtime.share_weights(model)

    def head_groups(self, head: Any) -> list[dict[str, Any]]:
        bank, last = super().head_groups(head)
        if head.slot_logits is not None:
            return [bank | {"params": [*bank["params"], head.slot_logits]}]
        return [bank, last | {"weight_decay": self.recipe.weight_decay}]

    def sharpness(self) -> float:
        """What the slots' logits are multiplied by. It rises from the first epoch's value until the projection."""
        done = min(1, self.step / max(1, self.steps * (1 - self.recipe.last_layer)))
        return _SHARPEST * math.sqrt((1 + (_SHARPENING_EPOCHS - 1) * done) / _SHARPENING_EPOCHS)

    def features(self, model: PrototypeNet, x: Tensor, warm: bool) -> dict[str, Tensor]:
        """Also what is drawn at random: mixup's "share" and "partners", and the slots' Gumbel "noise"."""
        drawn = {}
        if self.recipe.mixup:
            share = torch.distributions.Beta(float(self.recipe.mixup), float(self.recipe.mixup)).sample()
            drawn = {"share": send(share, x.device), "partners": send(torch.randperm(len(x)), x.device)}
            x = drawn["share"] * x + (1 - drawn["share"]) * x[drawn["partners"]]
        if (logits := model.head.slot_logits) is not None:
            drawn["noise"] = send(-torch.empty(logits.shape).exponential_().clamp(min=1e-20).log(), x.device)
        return super().features(model, x, warm) | drawn

    def cross_entropy(self, batch: Batch, logits: Tensor, labels: Tensor) -> Tensor:
        first = super().cross_entropy(batch, logits, labels)
        if (share := batch.features.get("share")) is None:
            return first
        second = super().cross_entropy(batch, logits, labels[batch.features["partners"]])
        return share * first + (1 - share) * second

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        head = batch.head
        if head.slot_logits is None:
            return super().losses(batch)
        classes, count, _ = head.slot_logits.shape
        choices = assignment(head.slot_logits, self.sharpness(), batch.features["noise"])
        logits = F.linear(slot_scores(-batch.closeness, choices), head.slot_weights)
        favourites = choices.detach().sum(1).topk(count).indices[batch.labels]
        own = torch.zeros_like(batch.own).scatter(1, favourites, True)
        own_slots = torch.eye(classes, dtype=torch.bool, device=own.device).repeat_interleave(count, 1)
        return {
            "certain": self.cross_entropy(batch, logits, batch.labels),
            "cluster": losses.cluster(batch.closest, own),
            "separation": losses.separation(batch.closest, own),
            "slot_orthogonality": slot_orthogonality(head.slot_logits),
            "sparsity": losses.sparsity(head.slot_weights, own_slots),
        }

    @torch.no_grad()
    def before_projection(self, scanner: Scanner, photos: Sequence[Photo]) -> None:
        if scanner.model.head.slot_logits is not None:
            settle_slots(scanner.model)
        scanner.model.head.classes.copy_(_nearest_classes(scanner, photos))

    def retraining_settings(self) -> dict[str, Any]:
        return super().retraining_settings() | {"mixup": 0.0}


@torch.no_grad()
def point_slots(slot_logits: Tensor, favourites: Sequence[Sequence[int]]) -> None:
    """Move the largest logit of each class's first slots to its `favourites`, one each, by swapping.

    A slot's choice is nearly hard from the first step, and one that starts on another class's patch learns slowly.
    """
    for slots, prototypes in zip(slot_logits, favourites):
        for slot, prototype in zip(slots, prototypes):
            largest = int(slot.argmax())
            slot[[prototype, largest]] = slot[[largest, prototype]]


def assignment(slot_logits: Tensor, sharpness: float, noise: Tensor) -> Tensor:
    """(classes, slots, prototypes): each slot's soft choice from the pool."""
    return ((sharpness * slot_logits + noise) / _TEMPERATURE).softmax(2)


def slot_scores(distances: Tensor, choices: Tensor) -> Tensor:
    """(batch, classes * slots), from `distances` (batch, prototypes, h, w), which are mixed before the logarithm."""
    mixing = choices.flatten(0, 1).T
    return focal_similarity(distances.amin((2, 3)) @ mixing, distances.mean((2, 3)) @ mixing)


def slot_orthogonality(slot_logits: Tensor) -> Tensor:
    """The signed cosines between a slot's logits and those of its class's other slots, summed, as a mean over slots."""
    directions = F.normalize(slot_logits, dim=2)
    return (directions @ directions.mT).sum(2).mean() - 1


@torch.no_grad()
def settle_slots(model: PrototypeNet) -> None:
    """Fix each slot on its likeliest prototype, which takes over its weights. Those that no slot picks are dropped."""
    old = model.head
    kept, picks = old.slot_logits.argmax(2).cpu().unique(return_inverse=True)
    weights = old.slot_weights.cpu()
    summed = weights.new_zeros(len(weights), len(kept)).index_add(1, picks.flatten(), weights)
    model.replace_head([own.unique().tolist() for own in picks], old.subset(kept) | {"last_layer.weight": summed})


def _nearest_classes(scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(prototypes,): of the classes that use each, the one with the nearest training patch."""
    head, labels = scanner.model.head, scanner.labels(photos)
    foreign = ~head.membership().cpu()[labels]
    return labels[least_distances(scanner, photos).masked_fill(foreign, torch.inf).argmin(0)]
