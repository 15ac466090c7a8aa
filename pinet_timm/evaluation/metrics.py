"""The scores, each in percent unless it says otherwise.

Shapes: `points` (photos, slots, 2) are the peaks of each photo's own class's prototypes, `present` (photos, slots)
is false where a class has fewer, and `parts` (photos, parts, 3) holds x, y and visibility.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.geometry import METRIC_GEOMETRY, upsample

FRAME = METRIC_GEOMETRY.frame
_GRID, _STRONGEST = 7, 5
_FEWEST_TO_TELL = 5  # photos of other classes, to tell that a peak is parked
_TARGET_MARGIN = 8  # pixels of the frame


def percent(values: Tensor) -> float:
    return 100 * float(values.double().mean())


def part_hits(points: Tensor, parts: Tensor) -> Tensor:
    """(photos, slots, parts): whether a visible part lies in the box at a peak."""
    corners, places = METRIC_GEOMETRY.boxes(points)[:, :, None], parts[:, None, :, :2]
    return ((places >= corners[..., :2]) & (places <= corners[..., 2:])).all(3) & (parts[:, None, :, 2] > 0)


def consistency(hits: Tensor, parts: Tensor, labels: Tensor, present: Tensor) -> float:
    """Prototypes that hit some one part in at least 80% of their class's photos that show it."""
    verdicts = []
    for label in labels.unique():
        mine = labels == label
        shown = (parts[mine, :, 2] > 0).sum(0).clamp(min=1)
        verdicts.append((5 * hits[mine].sum(0) >= 4 * shown).any(1)[present[mine][0]])
    return percent(torch.cat(verdicts))


def mean_over_prototypes(values: Tensor, labels: Tensor, present: Tensor) -> float:
    """Average (photos, slots) over each prototype's photos first, so that large classes count no more."""
    masks = [labels == label for label in labels.unique()]
    return percent(torch.cat([values[mine].double().mean(0)[present[mine][0]] for mine in masks]))


def stability(hits: Tensor, other_hits: Tensor, labels: Tensor, present: Tensor) -> float:
    """How often a change to the photo leaves a prototype's set of parts as it was."""
    return mean_over_prototypes((hits == other_hits).all(2), labels, present)


def distinct(points: Tensor, counted: Tensor) -> float:
    """The mean number, not percent, of different cells of a 7x7 grid among a photo's `counted` peaks."""
    x, y = (points * _GRID // FRAME).unbind(-1)
    occupied = F.one_hot(y * _GRID + x, _GRID**2).bool() & counted[..., None]
    return float(occupied.any(1).sum(1).double().mean())


def box_overlap(points: Tensor) -> Tensor:
    """(..., n, n): the IoU of the boxes at `points` (..., n, 2)."""
    corners = METRIC_GEOMETRY.boxes(points).float()
    first, second = corners[..., :, None, :], corners[..., None, :, :]
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0).prod(-1)
    areas = (corners[..., 2:] - corners[..., :2]).prod(-1)
    return shared / (areas[..., :, None] + areas[..., None, :] - shared)


def distinctiveness(points: Tensor, scores: Tensor, present: Tensor) -> float | None:
    """100 less the mean overlap between the boxes of a photo's five strongest prototypes."""
    strongest = scores.masked_fill(~present, -torch.inf).topk(min(_STRONGEST, scores.shape[1])).indices
    photo = torch.arange(len(points))[:, None]
    real = present[photo, strongest]
    pairs = (real[:, :, None] & real[:, None]).triu(1)
    overlap = (box_overlap(points[photo, strongest]) * pairs).sum((1, 2)) / pairs.sum((1, 2))
    return 100 - percent(overlap[pairs.any((1, 2))]) if pairs.any() else None


def hot_region(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The top 5% of each upsampled map (n, h, w), first shifted up to zero: values and flat places, (n, pixels)."""
    large = upsample(maps, FRAME).flatten(1)
    values, places = large.topk(FRAME**2 - 1 - int(0.95 * (FRAME**2 - 1)), sorted=False)
    return values - large.amin(1, keepdim=True).clamp(max=0), places


def activation_precision(maps: Tensor, mask: Tensor) -> Tensor:
    """(n,), from 0 to 1: the share of each hot region's mass that lies on `mask` (FRAME, FRAME)."""
    values, places = hot_region(maps)
    return (values * mask.flatten()[places]).sum(1) / values.sum(1).clamp(min=1e-12)


def grown(mask: Tensor) -> Tensor:
    """`mask` (FRAME, FRAME) with a margin, within which a peak still counts as on target."""
    side = 2 * _TARGET_MARGIN + 1
    rows = F.max_pool2d(mask[None].float(), (1, side), 1, (0, _TARGET_MARGIN))
    return F.max_pool2d(rows, (side, 1), 1, (_TARGET_MARGIN, 0))[0] > 0


def on_target(maps: Tensor, contributions: Tensor, target: Tensor) -> float:
    """From 0 to 1: the share of the positive `contributions` (n,) whose map (n, h, w) peaks on `target`."""
    if not (positive := contributions > 0).any():
        return 0.0
    x, y = METRIC_GEOMETRY.peaks(maps[positive]).cpu().unbind(1)
    return float(F.normalize(contributions[positive].cpu(), p=1, dim=0)[target[y, x]].sum())


def parked(places: Tensor, elsewhere: Tensor) -> Tensor:
    """(photos, slots): whether a peak at `places` (photos, slots, 2) is there whatever the photo shows.

    It is if its prototype peaks there too in 80% of the photos of other classes, `elsewhere` (others, slots, 2).
    """
    near = METRIC_GEOMETRY.stays_put(places[:, None], elsewhere[None]).sum(1)
    return (5 * near >= 4 * len(elsewhere)) & (len(elsewhere) >= _FEWEST_TO_TELL)


def accuracy_by_class(predicted: Tensor, labels: Tensor, names: list[str]) -> dict[str, float]:
    return {names[label]: percent(predicted[labels == label] == label) for label in labels.unique().tolist()}
