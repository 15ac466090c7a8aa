"""What a refinement did: its figures at each stage, what they warn of, and which prototypes ended up different."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.metrics import percent
from pinet_timm.evaluation.observation import explanation_figures, observe
from pinet_timm.prototypes.anchors import peak_places
from pinet_timm.prototypes.highlights import reward
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.selection import class_sample
from pinet_timm.runs.patches import Patches

MOST_REPORTED = 2000  # photos, which tell an accuracy to about a point
_TOLERATED_LOSS = 1.0  # points of held-out accuracy
# Each stage by the paper's name, which is its key in reports, and in plain words.
STAGE_WORDS = {
    "Before": "Before",
    "Reweighed": "Nudging weak prototypes",
    "Reselected": "Replacing poor ones",
    "Projected": "Ending on real patches",
    "Retrained": "Retraining",
}


def reported_on(
    tests: Sequence[Photo], held_out: Sequence[Photo], train: Sequence[Photo]
) -> tuple[Sequence[Photo], str]:
    """The photos that each stage is measured on, and what to call them."""
    photos, kind = (tests, "test") if tests else (held_out, "held-out") if held_out else (train, "training")
    if len(photos) <= MOST_REPORTED:
        return photos, f"{len(photos)} {kind} photos"
    # The order of their hashes is as good as a random one, and the same for every refinement.
    drawn = sorted(photos, key=lambda photo: photo.digest)[:MOST_REPORTED]
    return drawn, f"{len(drawn)} of the {len(photos)} {kind} photos"


@dataclass
class Stages:
    """Measures the model as it stands at each call. Nothing measured here steers the refinement.

    Attributes:
        photos, approval: those that are reported on, and the reward model's approval of them.
        seen: for the first and the latest stage, the maps (photos, slots, h, w) and their rewards (photos, slots).
    """

    photos: Sequence[Photo]
    approval: Tensor
    held_out: Sequence[Photo]
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    seen: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @torch.no_grad()
    def measure(self, stage: str, scanner: Scanner) -> None:
        seen = observe(scanner.exact(), self.photos, ["clean"])
        rewards = torch.cat([reward(*pair) for pair in zip(self.approval.split(64), seen.maps.split(64))])
        found = {name: value for (name, _), value in explanation_figures(seen).items()}
        self.figures[stage] = {
            "accuracy": percent(seen.logits["clean"].argmax(1) == seen.labels),
            "mean_reward": percent(rewards[seen.present]),
            **{name: found[name] for name in ("activation_precision", "on_object", "distinct") if name in found},
        }
        if self.held_out:
            self.figures[stage]["held_out_accuracy"] = accuracy(scanner, self.held_out)
        self.seen[1:] = [(seen.maps, rewards)]

    def warnings(self) -> list[str]:
        """What a user must hear before anything else."""
        first, *_, last = self.figures.values()
        found = self._accuracy_warnings() if self.held_out else ["There are no held-out photos to check accuracy on."]
        if last["mean_reward"] < first["mean_reward"]:
            found.append("Less of the evidence is on approved places than before. Keep the old model.")
        return found

    def _accuracy_warnings(self) -> list[str]:
        def loss(before: float, after: float) -> str:
            count = round((before - after) * len(self.held_out) / 100)
            return (
                f"cost {before - after:.1f} points of held-out accuracy, from {before:.1f}% to {after:.1f}% "
                f"({count} of {len(self.held_out)} photos)."
            )

        levels = {stage: figures["held_out_accuracy"] for stage, figures in self.figures.items()}
        found = [
            f"{STAGE_WORDS[stage]} {loss(levels[earlier], levels[stage])}"
            for earlier, stage in pairwise(levels)
            if levels[earlier] - levels[stage] > _TOLERATED_LOSS
        ]
        first, *_, last = levels.values()
        if first - last > _TOLERATED_LOSS:
            shortcut = "That is to be expected if the model has lost a shortcut that these photos have."
            return [f"The repair {loss(first, last)} {shortcut}", *found]
        return (
            [*found[:-1], f"{found[-1]} In the end it was {last:.1f}%, against {first:.1f}% before."] if found else []
        )


@torch.no_grad()
def accuracy(scanner: Scanner, photos: Sequence[Photo]) -> float:
    return percent(scanner.model.head(scanner.exact().scores(photos)).argmax(1).cpu() == scanner.labels(photos))


class Changes:
    """Remembers a model's prototypes, to tell afterwards which ones differ. Projection undoes many a small step."""

    def __init__(self, scanner: Scanner, photos: Sequence[Photo], patches: Patches | None) -> None:
        self.photos = [photo for group in class_sample(scanner, photos) for photo in group]
        self.patches, self.names = patches, list(scanner.model.prototype_names)
        self.bank, self.places = scanner.model.head.bank().detach().clone(), peak_places(scanner, self.photos)

    def settle(self, scanner: Scanner, patches: Patches, actions: dict[int, str]) -> dict[str, Any]:
        """The report's part on what changed. A prototype that now looks elsewhere loses its name."""
        model = scanner.model
        if self.patches:
            pairs = zip(self.patches.sources, patches.sources)
            differs = [(old.name, old.cell) != (new.name, new.cell) for old, new in pairs]
        else:
            differs = ((model.head.bank() - self.bank).norm(dim=1) > 0.01 * self.bank.norm(dim=1)).tolist()
        changed = [index for index, different in enumerate(differs) if different]
        done, moved = [actions.get(index) for index in changed], self._moved(scanner)
        model.prototype_names = [name * (index not in moved) for index, name in enumerate(model.prototype_names)]
        counts = {action: done.count(action) for action in ("reweighed", "reselected")}
        return {
            "counts": counts | {"changed": len(changed), "moved": len(moved), "prototypes": len(differs)},
            "changed": changed,
            "moved": moved,
            "names_lost": [old for old, new in zip(self.names, model.prototype_names) if old != new],
        }

    def _moved(self, scanner: Scanner) -> list[int]:
        """The prototypes that peak outside their former box in most photos of their class."""
        model, slots = scanner.model, scanner.model.head.slots.cpu()[scanner.labels(self.photos)]
        left = (peak_places(scanner, self.photos) - self.places).abs().amax(2) / 2
        votes = torch.where(left > model.geometry.reach / model.geometry.frame, 1.0, -1.0)[slots >= 0]
        return (torch.zeros(len(self.bank)).index_add(0, slots[slots >= 0], votes) > 0).nonzero()[:, 0].tolist()
