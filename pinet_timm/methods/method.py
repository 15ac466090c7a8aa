"""What the training loop asks of a method. A subclass overrides only the steps in which it differs."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from timm.models import group_parameters
from torch import Tensor, nn

from pinet_timm.data.photos import Photo
from pinet_timm.methods import losses, schedule
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.schedule import JOINT, LAST_LAYER, WARM_UP, Phase
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.whitening import fit_features


class Method:
    """How a head is started and trained. As it stands: cross-entropy, cluster, separation and orthogonality losses.

    `start` and the two steps around projection may call `PrototypeNet.replace_head`. The optimiser, checkpoints and
    other processes follow.

    Attributes:
        step, steps: the loop's current step, from 0, and how many it takes in all. Outside the loop both are 0.
    """

    step = steps = 0

    def __init__(self, recipe: Any) -> None:
        self.recipe = recipe

    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> Tensor | None:
        """Set up a new neck and head from the training photos. Returns their anchors, if the start gives any."""
        if scanner.model.neck.unit_length:
            fit_features(scanner, photos, seed, self.recipe.denoise, self.recipe.grain)
        return None

    def phases(self, steps: int) -> list[Phase]:
        return schedule.phases(self.recipe, steps)

    def rate_factor(self, mode: str, step: int, steps: int) -> float:
        return schedule.rate_factor(self.recipe, mode, step, steps)

    def parameter_groups(self, model: PrototypeNet) -> list[dict[str, Any]]:
        """Adam's groups, each with the `modes` in which it learns. The recipe's frozen layers are in none."""
        recipe, backbone, early = self.recipe, model.backbone, (WARM_UP, JOINT)
        depth = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
        first_trained = recipe.frozen * (max(depth.values()) + 1)
        deep = [p for name, p in backbone.named_parameters() if p.requires_grad and depth[name] + 0.5 >= first_trained]
        decayed = {"weight_decay": recipe.weight_decay}
        return [
            {"params": deep, "lr": recipe.lr_backbone, "is_backbone": True, "modes": (JOINT,), **decayed},
            {"params": list(model.neck.parameters()), "lr": recipe.lr_neck, "modes": early, **decayed},
            *self.head_groups(model.head),
        ]

    def head_groups(self, head: Any) -> list[dict[str, Any]]:
        """Prototypes learn until the last projection, and the head's other weights only after it."""
        others: list[nn.Parameter] = [p for p in head.parameters() if p is not head.prototypes.weight]
        return [
            {"params": [head.prototypes.weight], "lr": self.recipe.lr_prototypes, "modes": (WARM_UP, JOINT)},
            {"params": others, "lr": self.recipe.lr_weights, "modes": (LAST_LAYER,)},
        ]

    def features(self, model: PrototypeNet, x: Tensor, warm: bool) -> dict[str, Tensor]:
        """Every pass through the backbone, under autocast. The result has "z", and whatever `losses` needs."""
        return {"z": model.forward_features(x)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each loss by name, unweighted. It runs in float32."""
        parts = {
            "certain": self.cross_entropy(batch, batch.head(batch.scores), batch.labels),
            "cluster": losses.cluster(batch.closest, batch.own),
            "separation": losses.separation(batch.closest, batch.own),
        }
        if self.recipe.orthogonality:
            parts["orthogonality"] = losses.orthogonality(batch.head.bank(), batch.head.slots)
        return parts

    def weight(self, loss: str) -> float:
        """A loss's weight is the setting of the same name, or else 1."""
        return getattr(self.recipe, loss, 1.0)

    def cross_entropy(self, batch: Batch, logits: Tensor, labels: Tensor) -> Tensor:
        # With the prior added here, the model's own logits are left free of it (Menon et al., 2021).
        return F.cross_entropy(logits + batch.log_prior, labels, label_smoothing=self.recipe.label_smoothing)

    def after_step(self, model: PrototypeNet) -> None:
        """Runs without gradients after each step of the optimiser."""
        if self.recipe.unit_prototypes:
            # Adam's steps do not grow with a vector's length, so a long prototype turns slowly.
            head = model.head
            for holder in (head.prototypes, *([head.uncertain] if head.has_uncertain_bank else [])):
                if holder.weight.requires_grad:
                    holder.weight.copy_(head.as_prototypes(holder.weight))

    def before_projection(self, scanner: Scanner, photos: Sequence[Photo]) -> None:
        """Runs just before the prototypes become training patches."""

    def after_projection(
        self, scanner: Scanner, photos: Sequence[Photo], log_prior: Tensor, seed: int
    ) -> Tensor | None:
        """Runs when the prototypes have become training patches. If it drops some, it returns the others' indices."""
        return None

    def retraining_settings(self) -> dict[str, Any]:
        """How R3's retraining of a model of this method departs from the default recipe."""
        if self.recipe.neck == "fine":
            return {}
        held = {"anchor": 1.0, "pull": 3.0, "locality": 0.0, "batch_size": 16, "lr_backbone": 2e-4, "lr_weights": 1e-2}
        return held | ({"noise_share": 0.5, "lr_neck": 3e-4} if self.recipe.neck == "fused" else {})
