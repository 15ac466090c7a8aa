"""The figures of each stage of a refinement, and its before-and-after page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.metrics import percent
from pinet_timm.evaluation.observation import explanation_figures, observe
from pinet_timm.pages import rendering
from pinet_timm.pages.album import Album
from pinet_timm.pages.pictures import as_seen, spot
from pinet_timm.prototypes.highlights import reward
from pinet_timm.prototypes.scan import Scanner

_SHOWN = 24


@dataclass
class StageReport:
    """Measures the model on `photos`, as it stands at each call. Nothing measured here steers the refinement."""

    photos: Sequence[Photo]
    approval: Tensor
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    _maps: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def measure(self, stage: str, scanner: Scanner) -> None:
        seen = observe(scanner, self.photos, ["clean"])
        rewards = torch.cat([reward(*pair) for pair in zip(self.approval.split(64), seen.maps.split(64))])
        found = {name: value for (name, _), value in explanation_figures(seen).items()}
        self.figures[stage] = {
            "accuracy": percent(seen.logits["clean"].argmax(1) == seen.labels),
            "mean_reward": percent(rewards[seen.present]),
            **{name: found[name] for name in ("activation_precision", "distinct") if name in found},
        }
        self._maps[1:] = [(seen.maps, rewards)]

    def page(self, scanner: Scanner, report: dict[str, Any], actions: dict[int, str]) -> str:
        """Shows the prototypes that began worst, each on a photo where it was as good as it typically was."""
        model, album, labels = scanner.model, Album(scanner.model.geometry), scanner.labels(self.photos)
        typical = []
        for label in labels.unique().tolist():
            rows = (labels == label).nonzero()[:, 0]
            for slot, prototype in enumerate(model.head.members[label]):
                middle = self._maps[0][1][rows, slot].median(0)
                typical.append((float(middle.values), prototype, int(rows[middle.indices]), slot))
        changes = []
        for _, prototype, row, slot in sorted(typical)[:_SHOWN]:
            photo = self.photos[row]
            before, after = (
                {
                    "reward": float(rewards[row, slot]),
                    **spot(model.geometry, model.geometry.peaks(maps[row])[slot], maps[row, slot]),
                }
                for maps, rewards in self._maps
            )
            picture = album.add(photo, partial(as_seen, scanner, photo))
            action = actions.get(prototype, "kept")
            changes.append(
                {
                    "prototype": prototype,
                    "label": photo.label,
                    "action": action,
                    "picture": picture,
                    "before": before,
                    "after": after,
                }
            )
        data = report | {"name": model.pretrained_cfg["architecture"], "changes": changes, "pictures": album.pictures}
        return rendering.render("refine", "Refinement", data)
