"""PINet's start and losses (Eq. 4 to 6), and EvalProtoPNet's alignment."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.method import Method
from pinet_timm.methods.pinet.landmarks import find_landmarks, start_at
from pinet_timm.methods.schedule import JOINT, WARM_UP
from pinet_timm.models.guidance import highest_peak, self_similarity
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.anchors import peak_places
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.prototypes.whitening import SAMPLE

_ALIGNMENT_MARGIN = 0.1
_USUAL_MOMENTUM = 0.1


class PINet(Method):
    def __init__(self, recipe: Any) -> None:
        super().__init__(recipe)
        self._excess: list[Tensor] = []  # for each batch since the last step, how far its peaks were above the usual

    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> Tensor | None:
        super().start(scanner, photos, seed)
        if self.recipe.landmarks:
            start_at(scanner.model, find_landmarks(scanner, photos, self.recipe, seed))
        measure_usual(scanner, scanner.sample(photos, SAMPLE, seed))
        return peak_places(scanner, photos) if self.recipe.landmarks and self.recipe.anchor else None

    @property
    def _empty_every(self) -> int:
        return self.recipe.empty_every if self.steps else 1  # a loop of the user's own does not count its steps

    def head_groups(self, head: Any) -> list[dict[str, Any]]:
        banks, weights = super().head_groups(head)
        banks["params"] += [head.uncertain.weight] * bool(self.recipe.uncertainty)
        return [banks, weights | {"params": [head.aggregation.weight], "modes": (WARM_UP, JOINT, *weights["modes"])}]

    def features(self, model: PrototypeNet, x: Tensor, warm: bool) -> dict[str, Tensor]:
        if self.recipe.alignment and not warm:
            strides = [level["reduction"] for level in model.feature_info]
            first_stage = max((level for level, stride in enumerate(strides) if stride <= 4), default=0)
            *maps, shallow = model.backbone_maps(x, [*model.levels, first_stage])
            found = {"z": model.fuse(maps), "deep": maps[-1], "shallow": shallow}
        else:
            found = super().features(model, x, warm)
        if self.recipe.uncertainty and self.step % self._empty_every == 0:
            # Noise goes on the first photos of a batch, so the empty pass takes the last. BatchNorm needs two.
            found["z_hat"] = model.imagine(x[-max(2, math.ceil(len(x) * self.recipe.empty_share)) :])
        return found

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        parts, head, z = super().losses(batch), batch.head, batch.features["z"]
        if self.recipe.uncertainty:
            parts |= self._empty_pass_losses(batch)
        if isinstance(head, UsualHead):
            self._note_excess(batch)
        if "deep" in batch.features:
            deep = F.interpolate(batch.features["deep"].float(), z.shape[2:])
            parts["alignment"] = alignment(deep, batch.features["shallow"].float(), batch.own_maps, batch.present)
        return parts

    def _empty_pass_losses(self, batch: Batch) -> dict[str, Tensor]:
        head, z, uncertain = batch.head, batch.features["z"], batch.head.bank(uncertain=True)
        parts = {"uncertain": z.new_zeros(()), "feature": z.new_zeros(())}
        if (z_hat := batch.features.get("z_hat")) is not None:
            last, logits = slice(-len(z_hat), None), head(head.scores(head.similarity(z_hat, uncertain)))
            parts["uncertain"] = self._empty_every * self.cross_entropy(batch, logits, batch.labels[last])
            parts["feature"] = self._empty_every * feature_discrepancy(z[last], z_hat, batch.own_maps[last])
        return parts | {"prototype": prototype_discrepancy(head.bank(), uncertain)}

    def _note_excess(self, batch: Batch) -> None:
        rarity = (-batch.log_prior).exp() * batch.log_prior.exp().mean()
        self._excess.append(batch.scores.detach() * ~batch.own * rarity[batch.labels, None])
        if not self.steps:
            self._follow_usual(batch.head)

    def _follow_usual(self, head: Any) -> None:
        if self._excess:
            head.usual += _USUAL_MOMENTUM * runtime.mean_over_all(torch.cat(self._excess).mean(0))
            self._excess.clear()

    def after_step(self, model: PrototypeNet) -> None:
        super().after_step(model)
        self._follow_usual(model.head)

    def weight(self, loss: str) -> float:
        return self.recipe.uncertainty if loss in ("uncertain", "feature", "prototype") else super().weight(loss)

    def retraining_settings(self) -> dict[str, Any]:
        return super().retraining_settings() | {"landmarks": False, "guidance": self.recipe.guidance}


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
