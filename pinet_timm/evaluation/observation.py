"""What a model answers on each view of the test photos, and the figures about its peaks that follow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.annotations import object_in_frame, parts_in_frame, target_in_frame
from pinet_timm.data.augment import with_noise
from pinet_timm.data.photos import Photo
from pinet_timm.evaluation import metrics
from pinet_timm.evaluation.perturbations import UNSEEN, changed
from pinet_timm.geometry import METRIC_GEOMETRY
from pinet_timm.prototypes.scan import Scanner

View = str | float  # "clean", an unseen change, or a sigma of noise


@dataclass
class Observed:
    """One model's answers for each photo.

    Attributes:
        logits, points: for each view, (photos, classes) and (photos, slots, 2).
        maps: (photos, slots, h, w), the clean similarity maps.
        on_object: (photos, slots, 2), activation precision and whether the peak is on the object; NaN with no mask.
        on_target: (photos, 2), the share of the true class's evidence that is on the mask, and that by chance.
        parts: (photos, parts, 3), if every photo has them.
    """

    labels: Tensor
    present: Tensor
    logits: dict[View, Tensor]
    points: dict[View, Tensor]
    maps: Tensor
    on_object: Tensor
    on_target: Tensor
    parts: Tensor | None


def of_clean_view(figures: dict[str, float]) -> dict[tuple[str, View], float]:
    return {(name, "clean"): value for name, value in figures.items()}


@torch.no_grad()
def observe(scanner: Scanner, photos: Sequence[Photo], views: Sequence[View], seed: int = 0) -> Observed:
    model = scanner.model
    found: dict[Any, list[Tensor]] = defaultdict(list)
    has_parts = len({len(photo.parts or ()) for photo in photos}) == 1 and bool(photos[0].parts)
    for group, pixels in scanner.batches(runtime.my_share(photos), "Evaluating"):
        x = scanner.inputs(pixels)
        slots = model.head.slots[scanner.labels(group)]
        for view in views:
            if view == "clean":
                z = scanner.clean_features(group, pixels)
            elif isinstance(view, float):
                z = scanner.encode(with_noise(x, group, view, seed))
            else:
                z = scanner.encode(scanner.inputs(changed(pixels, view)))
            maps = model.compare(z)
            own = maps[torch.arange(len(group))[:, None], slots].cpu()
            points = METRIC_GEOMETRY.peaks(own)
            scores = model.head.scores(maps)
            found["logits", view].append(model.head(scores))
            found["points", view].append(points)
            if view == "clean":
                found["maps"].append(own)
                contributions = scores * model.head.class_weights(scanner.labels(group))
                for photo, own_maps, own_points, *evidence in zip(group, own, points, maps, contributions):
                    region = scanner.loader.region(photo)
                    found["on_target"].append(_on_target(target_in_frame(photo, region, metrics.FRAME), *evidence))
                    found["on_object"].append(
                        _on_object(own_maps, own_points, object_in_frame(photo, region, metrics.FRAME))
                    )
                    if has_parts:
                        found["parts"].append(parts_in_frame(photo, region, metrics.FRAME)[None])
    labels = scanner.labels(photos)
    return Observed(
        labels=labels,
        present=model.head.slots.cpu()[labels] >= 0,
        logits={view: runtime.joined(found["logits", view]) for view in views},
        points={view: runtime.joined(found["points", view]) for view in views},
        maps=runtime.joined(found["maps"]),
        on_object=runtime.joined(found["on_object"]),
        on_target=runtime.joined(found["on_target"]),
        parts=runtime.joined(found["parts"]) if has_parts else None,
    )


def _on_object(maps: Tensor, points: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None or not mask.any():
        return torch.full((1, len(maps), 2), torch.nan)
    return torch.stack([metrics.activation_precision(maps, mask), mask[points[:, 1], points[:, 0]]], 1)[None]


def _on_target(mask: Tensor | None, maps: Tensor, contributions: Tensor) -> Tensor:
    if mask is None or not mask.any():
        return torch.full((1, 2), torch.nan)
    target = metrics.grown(mask)
    return torch.tensor([[metrics.on_target(maps, contributions, target), float(target.float().mean())]])


def explanation_figures(seen: Observed) -> dict[tuple[str, View], float]:
    """Every figure about the peaks that the annotations allow, by its name and view."""
    labels, present, clean = seen.labels, seen.present, seen.points["clean"]
    changes = [view for view in seen.points if view != "clean"]
    table: dict[tuple[str, View], float] = {}
    if seen.parts is not None:
        hits = {view: metrics.part_hits(points, seen.parts) for view, points in seen.points.items()}
        for view in hits:
            if view not in UNSEEN:
                table["consistency", view] = metrics.consistency(hits[view], seen.parts, labels, present)
        for view in changes:
            table["stability", view] = metrics.stability(hits["clean"], hits[view], labels, present)
        on_part = hits["clean"].any(2)
        table |= of_clean_view(
            {"on_part": metrics.percent(on_part[present]), "distinct": metrics.distinct(clean, on_part & present)}
        )
    for view in changes:
        stayed = METRIC_GEOMETRY.stays_put(clean, seen.points[view])
        table["peak_stability", view] = metrics.mean_over_prototypes(stayed, labels, present)
    if (spread := metrics.distinctiveness(clean, seen.maps.amax((2, 3)), present)) is not None:
        table["distinctiveness", "clean"] = spread
    counted = seen.on_target[(seen.logits["clean"].argmax(1) == labels) & ~seen.on_target[:, 0].isnan()]
    if len(counted):
        table |= of_clean_view(dict(zip(("on_target", "on_target_chance"), map(metrics.percent, counted.T))))
    masked = seen.on_object[present & ~seen.on_object[..., 0].isnan()]
    if len(masked):
        table |= of_clean_view(
            {"activation_precision": metrics.percent(masked[:, 0]), "on_object": metrics.percent(masked[:, 1])}
        )
    return table
