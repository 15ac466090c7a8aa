"""Labels for new photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.inputs import Images, OnError, gather_photos, readable_batches
from pinet_timm.data.photos import Photo
from pinet_timm.progress import progress
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike
from pinet_timm.workflows.ensemble import load_members, summed_logits

# The most that bf16 was seen to move a model's winning logit against the others, and a photo's match, rounded up.
_LOGIT_ERROR, _MATCH_ERROR = 0.1, 0.01
_TOLERANCE = 0.02  # in a probability


@dataclass
class Prediction:
    """`unfamiliar` is None if the model has no threshold; in an ensemble, it holds if most members say so."""

    image: str
    label: str
    probability: float
    unfamiliar: bool | None


@torch.no_grad()
def predict(
    model: ModelLike,
    images: Images,
    *,
    others: Sequence[ModelLike] = (),
    boxes: str | Path | None = None,
    already_cropped: bool = False,
    precision: str = "auto",
    on_error: OnError = None,
) -> list[Prediction]:
    """Classify files, folders or Pillow images.

    Args:
        others: ensemble members, whose logits are added.
        boxes: a CSV file of `image,x0,y0,x1,y1`, for a model trained on box crops; or else set `already_cropped`.
        on_error: is given each unreadable photo's error, in place of raising the first.
    """
    members = load_members(model, others)
    photos = gather_photos(images, boxes)
    if precision == "auto" and not all(member.head.bounded for member in members):
        precision = "fp32"  # the published heads' scores are unbounded, and so is what bf16 does to them
    scanners = [Scanner.for_data(member, photos, precision, already_cropped) for member in members]
    reduced = runtime.resolve_precision(precision, members[0].device) != "fp32"
    names = members[0].label_names

    def load(photo: Photo) -> list[Tensor]:
        return [one.loader.view(photo).pixels(one.loader.size) for one in scanners]

    predictions: list[Prediction] = []
    doubtful: list[tuple[int, list[Tensor]]] = []  # kept until they fill a batch, which runs faster than a few

    def answer(name: str, row: Tensor, margin: Tensor) -> Prediction:
        unfamiliar = bool((margin < 0).float().mean() > 0.5) if len(margin) else None
        return Prediction(name, names[int(row.argmax())], float(row.max()), unfamiliar)

    def rerun_in_float32() -> None:
        again = _classify([scanner.exact() for scanner in scanners], [pixels for _, pixels in doubtful])
        for (index, _), row, margin in zip(doubtful, *again):
            predictions[index] = answer(predictions[index].image, row, margin)
        doubtful.clear()

    with progress(None, "Predicting", len(photos)) as bar:
        for batch in readable_batches(photos, load, scanners[0].batch_size, on_error):
            for (photo, pixels), row, margin in zip(batch, *_classify(scanners, [pixels for _, pixels in batch])):
                if reduced and _bf16_could_show(row, margin, len(members)):
                    doubtful.append((len(predictions), pixels))
                predictions.append(answer(photo.name, row, margin))
                if len(doubtful) == scanners[0].batch_size:
                    rerun_in_float32()
            bar.update(len(batch))
        if doubtful:
            rerun_in_float32()
    return predictions


def _bf16_could_show(probabilities: Tensor, margins: Tensor, members: int) -> bool:
    """Whether its worst error would change the label or the flag, or move the probability by over the tolerance."""
    error, best = members * _LOGIT_ERROR, probabilities.topk(min(2, len(probabilities))).values
    moved = (best[0].logit() + torch.tensor([-error, error])).sigmoid() - best[0]
    overtaken = best[0].log() - best[1:].log() < error
    return bool(overtaken.any() or moved.abs().max() > _TOLERANCE or (margins.abs() < _MATCH_ERROR).any())


def _classify(scanners: list[Scanner], pixels: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Probabilities, and how far each photo is above each threshold, (photos, members that have one)."""
    logits, margins = [], [torch.empty(len(pixels), 0)]
    for scanner, column in zip(scanners, zip(*pixels)):
        model = scanner.model
        scores = model.scores(scanner.encode(scanner.inputs(torch.stack(column))))
        logits.append(model.head(scores).cpu())
        if model.record.familiar_above is not None:
            margins.append(familiarity(model, scores).cpu()[:, None] - model.record.familiar_above)
    return summed_logits([scanner.model for scanner in scanners], logits).softmax(1), torch.cat(margins, 1)
