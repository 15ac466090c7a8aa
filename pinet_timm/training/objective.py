"""One batch in, every loss out: the method's own, and those that steer the peaks of any method."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pinet_timm.data.augment import source_positions
from pinet_timm.devices import send
from pinet_timm.errors import PinetError
from pinet_timm.methods import losses
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.locality import locality
from pinet_timm.methods.recipe import RECIPES, Recipe, get_recipe
from pinet_timm.models.network import PrototypeNet, no_autocast
from pinet_timm.prototypes.highlights import capped, reward
from pinet_timm.prototypes.marks import marked_cells

_COSINE_SPREAD = 0.22  # the usual standard deviation of a fused map's cosines
_REWARD_WEIGHT = 12.0
_GUIDE_WEIGHT = 1.0


class Objective(nn.Module):
    """Wraps a model, so that the whole training pass goes through one `forward`, as DDP needs.

    Args:
        recipe: gives the losses and their weights; by default the first recipe for the model's head.
        class_sizes: (classes,), training photos in each, for the recipe's `balance`.
    """

    log_prior: Tensor

    def __init__(
        self, model: PrototypeNet, recipe: str | Recipe | None = None, class_sizes: Tensor | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.recipe = get_recipe(recipe or next(one for one in RECIPES.values() if one.head == model.head_kind))
        if self.recipe.head != model.head_kind:
            raise PinetError(f"This recipe is for the {self.recipe.head} head, and the model has {model.head_kind}'s.")
        self.method = self.recipe.method()
        self.guide_weight = _GUIDE_WEIGHT
        sizes = class_sizes if class_sizes is not None and self.recipe.balance else torch.ones(model.num_classes)
        self.register_buffer("log_prior", (sizes / sizes.max()).log().to(model.device), persistent=False)

    def forward(
        self,
        x: Tensor,
        labels: Tensor,
        anchors: Tensor | None = None,
        warps: Tensor | None = None,
        approval: Tensor | None = None,
        warm: bool = False,
        marks: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Each loss, unweighted, and their weighted sum as "total". The arguments may be on any device.

        Args:
            x: (batch, channels, h, w), normalised.
            anchors: (batch, slots, 2), rows of what `start_from_landmarks` returns.
            warps: (batch, 2, 3), the affine maps by which `x` was augmented, as `affine_grid` takes them.
            approval: (batch, GRID, GRID), a reward model's verdict on each place of `x`.
            warm: whether the run is in its warm-up.
            marks: (batch, any, any), true on the masks or boxes of `x` that its evidence should lie on.
        """
        device = self.model.device
        x = send(x, device)
        features = self.method.features(self.model, x, warm)
        with no_autocast(x):
            batch = Batch(self.model.head, features, send(labels, device), send(self.log_prior, device))
            parts = self.method.losses(batch)
            if self.recipe.pull:
                parts["pull"] = losses.pull(batch.closest, batch.own)
            if self.recipe.anchor and anchors is not None:
                warps = torch.eye(2, 3).expand(len(x), 2, 3) if warps is None else warps
                parts["anchor"] = self._anchor_loss(batch, send(anchors, device), send(warps, device))
            if approval is not None:
                rewards = reward(capped(send(approval, device)), batch.own_maps)
                parts["reward"] = 1 - (rewards * batch.present).sum() / batch.present.sum()
            if marks is not None:
                marked = marked_cells(send(marks, device), features["z"].shape[2:])
                parts["guide"] = losses.off_marks(self._as_cosines(batch), marked, batch.present)
        if self.recipe.locality and len(x) > 1:
            parts["locality"] = locality(self.model, x, batch)
        weights = {name: self.method.weight(name) for name in parts}
        weights |= {"reward": _REWARD_WEIGHT, "guide": self.guide_weight}
        return {"total": torch.stack([weights[name] * part for name, part in parts.items()]).sum(), **parts}

    def _as_cosines(self, batch: Batch) -> Tensor:
        """The maps of each photo's own class, with the spread that the losses on places expect."""
        closeness = batch.own_closeness
        if self.model.neck.unit_length:
            return closeness
        return _COSINE_SPREAD * F.layer_norm(closeness, closeness.shape[2:], eps=1e-8)

    def _anchor_loss(self, batch: Batch, anchors: Tensor, warps: Tensor) -> Tensor:
        closeness = self._as_cosines(batch)
        return losses.anchor(closeness, anchors, source_positions(warps, *closeness.shape[2:]), batch.present)
