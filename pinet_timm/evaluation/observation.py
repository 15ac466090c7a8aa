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
from pinet_timm.geometry import METRIC_GEOMETRY, peak_cells
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner

View = str | float  # "clean", an unseen change, or a sigma of noise
Table = dict[tuple[str, View], float]  # figures by their name and view
_COMPARED_PHOTOS = 100


@dataclass
class Observed:
    """One model's answers for each photo.

    Attributes:
        logits, points: for each view, (photos, classes) and (photos, slots, 2).
        random_points: (2, photos, slots, 2), two sets of peaks placed at random.
        maps: (photos, slots, h, w), the clean similarity maps.
        matches: (photos,), what the threshold for unfamiliar photos applies to.
        parked: (photos, slots), true for a peak that lies on no mark, and in the same place in other classes too.
        on_object: (photos, slots, 4): activation precision, whether the peak is on the object, the object's share of
            the photo, and whether the peak is on it or within the margin of `on_target`. NaN with nothing marked.
        on_target: (photos, 2), the share of the true class's evidence that is on the mask, and that by chance. NaN
            with nothing marked, and for a wrong answer.
        parts: (photos, parts, 3), if every photo has them.
    """

    labels: Tensor
    present: Tensor
    logits: dict[View, Tensor]
    points: dict[View, Tensor]
    random_points: Tensor
    maps: Tensor
    matches: Tensor
    parked: Tensor
    on_object: Tensor
    on_target: Tensor
    parts: Tensor | None


def of_clean_view(figures: dict[str, float]) -> Table:
    return {(name, "clean"): value for name, value in figures.items()}


@torch.no_grad()
def observe(scanner: Scanner, photos: Sequence[Photo], views: Sequence[View], seed: int = 0) -> Observed:
    model = scanner.model
    found: dict[Any, list[Tensor]] = defaultdict(list)
    has_parts = len({len(photo.parts or ()) for photo in photos}) == 1 and bool(photos[0].parts)
    compared = set(sorted(photo.digest for photo in photos)[:_COMPARED_PHOTOS])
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
                found["matches"].append(familiarity(model, scores, z))
                found["compared"].append(_peak_centres(maps)[[photo.digest in compared for photo in group]])
                contributions = scores * model.head.class_weights(scanner.labels(group))
                for photo, own_maps, own_points, *evidence in zip(group, own, points, maps, contributions):
                    region = scanner.loader.region(photo)
                    marked = target_in_frame(photo, region, metrics.FRAME)
                    target = metrics.grown(marked) if marked is not None and marked.any() else None
                    found["on_target"].append(_on_target(target, *evidence))
                    found["on_object"].append(
                        _on_object(own_maps, own_points, object_in_frame(photo, region, metrics.FRAME), target)
                    )
                    if has_parts:
                        found["parts"].append(parts_in_frame(photo, region, metrics.FRAME)[None])
    labels, all_slots = scanner.labels(photos), model.head.slots.cpu()
    own_maps, elsewhere = runtime.joined(found["maps"]), runtime.joined(found["compared"])
    own_cells, compared_labels = _peak_centres(own_maps), labels[[photo.digest in compared for photo in photos]]
    parked = torch.zeros(own_maps.shape[:2], dtype=torch.bool)
    for label in labels.unique():
        others = elsewhere[:, all_slots[label]][compared_labels != label]
        parked[labels == label] = metrics.parked(own_cells[labels == label], others)
    on_object = runtime.joined(found["on_object"])
    logits = {view: runtime.joined(found["logits", view]) for view in views}
    wrong = logits["clean"].argmax(1) != labels
    lots = (runtime.seeded(seed, "chance", photo.digest) for photo in photos)
    return Observed(
        labels=labels,
        present=all_slots[labels] >= 0,
        logits=logits,
        points={view: runtime.joined(found["points", view]) for view in views},
        random_points=torch.stack(
            [torch.randint(metrics.FRAME, (2, *own_cells.shape[1:]), generator=lot) for lot in lots], 1
        ),
        maps=own_maps,
        matches=runtime.joined(found["matches"]),
        parked=parked & (on_object[..., 3] != 1),
        on_object=on_object,
        on_target=runtime.joined(found["on_target"]).masked_fill(wrong[:, None], torch.nan),
        parts=runtime.joined(found["parts"]) if has_parts else None,
    )


def _peak_centres(maps: Tensor) -> Tensor:
    """(photos, n, 2): the centre of each map's highest cell, which is much cheaper to find than its exact peak."""
    return METRIC_GEOMETRY.cell_places(*maps.shape[2:])[peak_cells(maps).cpu()]


def _on_object(maps: Tensor, points: Tensor, mask: Tensor | None, target: Tensor | None) -> Tensor:
    if mask is None or target is None or not mask.any():
        return torch.full((1, len(maps), 4), torch.nan)
    (x, y), share = points.unbind(1), mask.float().mean().expand(len(maps))
    return torch.stack([metrics.activation_precision(maps, mask), mask[y, x], share, target[y, x]], 1)[None]


def _on_target(target: Tensor | None, maps: Tensor, contributions: Tensor) -> Tensor:
    if target is None:
        return torch.full((1, 2), torch.nan)
    return torch.tensor([[metrics.on_target(maps, contributions, target), float(target.float().mean())]])


def explanation_figures(seen: Observed) -> Table:
    """Every figure about the peaks that the annotations allow, by its name and view."""
    table = _figures_of_places(seen, seen.points)
    first, second = seen.random_points
    for (name, _), value in _figures_of_places(seen, {"clean": first, 0.0: second}).items():
        table.setdefault((f"{name}_chance", "clean"), value)
    table["parked", "clean"] = metrics.percent(seen.parked[seen.present])
    if len(counted := seen.on_target[~seen.on_target[:, 0].isnan()]):
        table |= of_clean_view(dict(zip(("on_target", "on_target_chance"), map(metrics.percent, counted.T))))
    masked = seen.present & ~seen.on_object[..., 0].isnan()
    if masked.any():
        precision, on_object, share, near = seen.on_object[masked].T
        shares = {"activation_precision": precision, "on_object": on_object, "on_object_chance": share}
        table |= of_clean_view({name: metrics.percent(values) for name, values in shares.items()})
        for view in (view for view in seen.points if view != "clean"):
            table["on_target_stability", view] = metrics.percent(near * _steady(seen, seen.points, view)[masked])
    return table


def _steady(seen: Observed, points: dict[View, Tensor], view: View) -> Tensor:
    """(photos, slots). A parked peak stays put because it follows nothing in the photo, and gets no credit for that."""
    return METRIC_GEOMETRY.stays_put(points["clean"], points[view]) & ~seen.parked


def _figures_of_places(seen: Observed, points: dict[View, Tensor]) -> Table:
    """The figures that depend only on where the peaks are."""
    labels, present, clean = seen.labels, seen.present, points["clean"]
    changes = [view for view in points if view != "clean"]
    table: Table = {}
    if seen.parts is not None:
        hits = {view: metrics.part_hits(places, seen.parts) for view, places in points.items()}
        on_part = hits["clean"].any(2)
        for view in hits:
            if view not in UNSEEN:
                table["consistency", view] = metrics.consistency(hits[view], seen.parts, labels, present)
        for view in changes:
            table["stability", view] = metrics.stability(hits["clean"], hits[view], labels, present)
            kept = (hits["clean"] == hits[view]).all(2) & on_part
            table["on_part_stability", view] = metrics.mean_over_prototypes(kept, labels, present)
        table |= of_clean_view(
            {"on_part": metrics.percent(on_part[present]), "distinct": metrics.distinct(clean, on_part & present)}
        )
    for view in changes:
        table["peak_stability", view] = metrics.mean_over_prototypes(_steady(seen, points, view), labels, present)
    if (spread := metrics.distinctiveness(clean, seen.maps.amax((2, 3)), present)) is not None:
        table["distinctiveness", "clean"] = spread
    return table
