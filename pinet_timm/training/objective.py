"""Eq. 6 and the recipe's additions: one batch in, every loss out."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pinet_timm.data.augment import source_positions
from pinet_timm.methods import losses
from pinet_timm.methods.recipes import Recipe, get_recipe
from pinet_timm.models.network import PrototypeNet, no_autocast

_COSINE_SPREAD = 0.22  # the usual standard deviation of a fused map's cosines
_REWARD_WEIGHT = 12.0
_APPROVED = 0.75  # more counts no more, or every peak would drift to the surest place


class Objective(nn.Module):
    """Wraps a model, so that the whole training pass goes through one `forward`, as DDP needs.

    Args:
        class_sizes: (classes,), training photos in each, for the recipe's `balance`.
    """

    log_prior: Tensor

    def __init__(
        self, model: PrototypeNet, recipe: str | Recipe = "default", class_sizes: Tensor | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.recipe = recipe = get_recipe(recipe)
        sizes = class_sizes if class_sizes is not None and recipe.balance else torch.ones(model.num_classes)
        self.register_buffer("log_prior", (sizes / sizes.max()).log().to(model.device), persistent=False)
        self.weights = {
            "certain": 1.0,
            "reward": _REWARD_WEIGHT,
            **dict.fromkeys(("uncertain", "feature", "prototype"), recipe.uncertainty),
            **{
                name: getattr(recipe, name)
                for name in ("cluster", "separation", "orthogonality", "anchor", "pull", "alignment", "sparsity")
            },
        }
        strides = [level["reduction"] for level in model.feature_info]
        self._first_stage = max((level for level, stride in enumerate(strides) if stride <= 4), default=0)

    def forward(
        self,
        x: Tensor,
        labels: Tensor,
        anchors: Tensor | None = None,
        warps: Tensor | None = None,
        approval: Tensor | None = None,
        warm: bool = False,
    ) -> dict[str, Tensor]:
        """Each loss, unweighted, and their weighted sum as "total".

        Args:
            x: (batch, channels, h, w), normalised.
            anchors: (batch, slots, 2), rows of what `start_from_landmarks` returns.
            warps: (batch, 2, 3), the affine maps by which `x` was augmented, as `affine_grid` takes them.
            approval: (batch, GRID, GRID), a reward model's verdict on each place of `x`.
            warm: whether the run is in its warm-up.
        """
        model, recipe = self.model, self.recipe
        aligning = recipe.alignment > 0 and not warm
        stages = model.backbone_maps(x, model.levels + [self._first_stage] * aligning)
        z = model.fuse(stages[: len(model.levels)])
        # Noise goes on the first photos of a batch, so the empty pass takes the last. BatchNorm needs two.
        imagined = max(2, math.ceil(len(x) * recipe.empty_share))
        z_hat = model.imagine(x[-imagined:]) if recipe.uncertainty else None

        with no_autocast(x):
            head = model.head
            maps, closeness = head.measure(z, head.bank())
            own = head.classes == labels[:, None]
            slots = head.slots[labels]
            photo, present = torch.arange(len(x), device=x.device)[:, None], slots >= 0
            own_maps = maps[photo, slots.where(present, slots[:, :1])]
            closest = closeness.flatten(2).max(2).values
            parts = {
                "certain": self._cross_entropy(maps, labels),
                "cluster": losses.cluster(closest, own),
                "separation": losses.separation(closest, own),
            }
            if recipe.orthogonality:
                parts["orthogonality"] = losses.orthogonality(head.bank(), head.slots)
            if z_hat is not None:
                uncertain = head.bank(uncertain=True)
                parts["uncertain"] = self._cross_entropy(head.similarity(z_hat, uncertain), labels[-imagined:])
                parts["feature"] = losses.feature_discrepancy(z[-imagined:], z_hat, own_maps[-imagined:])
                parts["prototype"] = losses.prototype_discrepancy(head.bank(), uncertain)
            if recipe.pull:
                parts["pull"] = losses.pull(closest, own)
            if recipe.anchor and anchors is not None:
                warps = torch.eye(2, 3, device=x.device).expand(len(x), 2, 3) if warps is None else warps
                positions = source_positions(warps, *z.shape[2:])
                own_closeness = closeness[photo, slots]
                if model.neck_kind != "fused":  # these have no scale of their own
                    own_closeness = _COSINE_SPREAD * F.layer_norm(own_closeness, z.shape[2:], eps=1e-8)
                parts["anchor"] = losses.anchor(own_closeness, anchors, positions, present)
            if approval is not None:
                rewards = losses.reward((approval / _APPROVED).clamp(max=1), own_maps)
                parts["reward"] = 1 - (rewards * present).sum() / present.sum()
            if aligning:
                deep = stages[len(model.levels) - 1].float()
                deep = F.interpolate(deep, z.shape[2:]) if deep.shape[2:] != z.shape[2:] else deep
                parts["alignment"] = losses.alignment(deep, stages[-1].float(), own_maps, present)
            if recipe.sparsity:
                parts["sparsity"] = losses.sparsity(head.class_weights(), head.classes)
            return {"total": torch.stack([self.weights[name] * part for name, part in parts.items()]).sum(), **parts}

    def _cross_entropy(self, maps: Tensor, labels: Tensor) -> Tensor:
        # With the prior added here, the model's own logits are left free of it (Menon et al., 2021).
        logits = self.model.head(maps.flatten(2).max(2).values) + self.log_prior
        return F.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
