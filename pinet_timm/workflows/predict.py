"""Labels for new photos."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.inputs import Images, OnError, readable_batches
from pinet_timm.data.photos import Photo
from pinet_timm.explanation.review import Prediction, ReviewRule
from pinet_timm.progress import progress
from pinet_timm.prototypes.confidence import MAX_ERROR
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike
from pinet_timm.workflows.ensemble import Answer, answers, load_members
from pinet_timm.workflows.new_photos import new_photos

# The most that bf16 was seen to move the winning logit against another, for each unit of a class's weights, and a
# photo's match, for each unit of the weights of its peaks and its look. Both are rounded up.
_LOGIT_ERROR, _MATCH_ERROR = 0.007, 0.005
_TOLERANCE = 0.02  # in a probability


@torch.no_grad()
def predict(
    model: ModelLike,
    images: Images,
    *,
    others: Sequence[ModelLike] = (),
    boxes: str | Path | None = None,
    already_cropped: bool = False,
    precision: str = "auto",
    probabilities: bool = False,
    max_error: float = MAX_ERROR,
    on_error: OnError = None,
) -> list[Prediction]:
    """Classify files, folders or Pillow images.

    Args:
        others: ensemble members, whose logits are added.
        boxes: a CSV file of `image,x0,y0,x1,y1`, for a model trained on box crops; or else set `already_cropped`.
        probabilities: also give every class's probability.
        max_error: the share of wrong answers to tolerate among those that do not get `needs_review`.
        on_error: is given each unreadable photo's error, in place of raising the first.
    """
    members = load_members(model, others)
    rule = ReviewRule.of(members, max_error)
    photos = new_photos(images, boxes)
    if precision == "auto" and not all(member.head.bounded for member in members):
        precision = "fp32"  # the published heads' scores are unbounded, and so is what bf16 does to them
    scanners = [Scanner.for_data(member, photos, precision, already_cropped) for member in members]
    reduced = runtime.resolve_precision(precision, members[0].device) != "fp32"
    names = members[0].label_names
    logit_error = _LOGIT_ERROR * sum(float(one.head.class_weights().abs().sum(1).max()) for one in members)
    match_error = _MATCH_ERROR * max(1 + one.record.calibration.get("look", {}).get("weight", 1) for one in members)
    rule.warn()

    def load(photo: Photo) -> list[Tensor]:
        return [one.loader.view(photo).pixels(one.loader.size) for one in scanners]

    predictions: list[Prediction] = []
    close_calls: list[tuple[int, list[Tensor]]] = []  # kept until they fill a batch, which runs faster than a few

    def rerun_in_float32() -> None:
        again = _classify([scanner.exact() for scanner in scanners], [pixels for _, pixels in close_calls])
        for (index, _), answer in zip(close_calls, again):
            predictions[index] = answer.prediction(predictions[index].image, names, rule, probabilities)
        close_calls.clear()

    with progress(None, "Predicting", len(photos)) as bar:
        for batch in readable_batches(photos, load, scanners[0].batch_size, on_error):
            for (photo, pixels), answer in zip(batch, _classify(scanners, [pixels for _, pixels in batch])):
                if reduced and _bf16_could_show(answer, rule, logit_error, match_error):
                    close_calls.append((len(predictions), pixels))
                predictions.append(answer.prediction(photo.name, names, rule, probabilities))
                if len(close_calls) == scanners[0].batch_size:
                    rerun_in_float32()
            bar.update(len(batch))
        if close_calls:
            rerun_in_float32()
    return predictions


def _bf16_could_show(answer: Answer, rule: ReviewRule, error: float, match_error: float) -> bool:
    """Whether an `error` in a logit would change the label or a flag, or move a probability by over the tolerance."""
    best, shifts = answer.probabilities.topk(min(2, len(answer.probabilities))).values, torch.tensor([-error, error])
    moved = (best[:, None].logit() + shifts).sigmoid() - best[:, None]
    overtaken = best[0].log() - best[1:].log() < error
    low, high = map(rule.doubts, (torch.tensor(answer.sureness).logit() + shifts).sigmoid().tolist())
    flags_change = low != high or (answer.margins.abs() < match_error).any()
    return bool(overtaken.any() or moved.abs().max() > _TOLERANCE or flags_change)


def _classify(scanners: list[Scanner], pixels: list[list[Tensor]]) -> list[Answer]:
    logits, matches = [], []
    for scanner, column in zip(scanners, zip(*pixels)):
        z = scanner.encode(scanner.inputs(torch.stack(column)))
        scores = scanner.model.scores(z)
        logits.append(scanner.model.head(scores).cpu())
        matches.append(familiarity(scanner.model, scores, z).cpu())
    return answers([scanner.model for scanner in scanners], logits, matches)
