"""ST-ProtoPNet's two sets of losses, which take turns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.methods import losses
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.dense.method import DenseMethod
from pinet_timm.methods.dense.start import narrow, sample_of
from pinet_timm.models.heads.st_protopnet import BRANCHES
from pinet_timm.models.necks import TwinNeck
from pinet_timm.prototypes.scan import Scanner

_MOST_CUTS = 4
_SPREAD = 0.5  # the standard deviation before each tanh, at the start


class STProtoPNet(DenseMethod):
    """Each loss is named after its branch, as in "support_cluster". Outside the loop, both branches count at once."""

    @torch.no_grad()
    def start(self, scanner: Scanner, photos: Sequence[Photo], seed: int) -> None:
        """Narrow each layer of the neck. As drawn, its first tanh is saturated and passes little gradient."""
        super().start(scanner, photos, seed)
        if isinstance(neck := scanner.model.neck, TwinNeck):
            batches = scanner.batches(sample_of(photos, runtime.seeded(seed, "neck")))
            maps = torch.cat([scanner.clean_maps(*batch)[-1].float() for batch in batches])
            for branch in neck:
                x, layers = maps, list(branch.children())
                for conv, tanh in zip(layers[::2], layers[1::2]):
                    narrow(conv, conv(x), _SPREAD)
                    x = tanh(conv(x))
            runtime.share_weights(neck)

    def rate_factor(self, mode: str, step: int, steps: int) -> float:
        recipe = self.recipe
        if recipe.schedule == "step":
            # The rates stay as they are after the last cut.
            last = recipe.warmup + recipe.first_cut + (_MOST_CUTS - 0.5) * recipe.cut_every
            step = min(step, round(last * steps))
        return super().rate_factor(mode, step, steps)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        head, bank, scores = batch.head, batch.head.bank(), batch.scores
        closest = batch.closest.clamp(min=0)
        parts: dict[str, Tensor] = {}
        for number, branch in enumerate(BRANCHES):
            here = head.branches(bank) == number
            slots = head.slots.where(here[head.slots], -1)
            own = {
                "certain": self.cross_entropy(batch, head(scores * here), batch.labels),
                "cluster": losses.cluster(closest, batch.own & here),
                "separation": -losses.cluster(closest, ~batch.own & here),
                "orthogonality": losses.orthogonality(bank, slots),
                "sparsity": losses.sparsity(head.class_weights() * here, head.membership()),
            }
            if branch == "trivial":
                own["discrimination"] = between_classes(bank, slots, 1)
            else:
                own["closeness"] = between_classes(bank, slots, -1)
            parts |= {f"{branch}_{name}": value for name, value in own.items()}
        return parts

    def weight(self, loss: str) -> float:
        branch, _, name = loss.partition("_")
        if branch not in BRANCHES:
            return super().weight(loss)
        rests = self.steps and branch != BRANCHES[self.step % 2]
        return 0.0 if rests else getattr(self.recipe, loss, super().weight(name))


def between_classes(bank: Tensor, slots: Tensor, sign: int) -> Tensor:
    """The largest of `sign` times the cosine between two classes' prototypes, as a mean over pairs of classes."""
    bases, present = losses.class_bases(bank, slots), slots >= 0
    cosines = sign * torch.einsum("aid,bjd->abij", bases, bases)
    real = present[:, None, :, None] & present[None, :, None, :]
    pairs = real.flatten(2).any(2) & ~torch.eye(len(slots), dtype=torch.bool, device=slots.device)
    return (cosines.masked_fill(~real, -1).amax((2, 3)) * pairs).sum() / pairs.sum().clamp(min=1)
