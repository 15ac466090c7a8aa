"""Labels for new photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.decoding import decode
from pinet_timm.data.inputs import Images, OnError, gather_photos, readable_batches
from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.ensemble import load_members, summed_logits
from pinet_timm.hub.store import ModelLike
from pinet_timm.progress import progress
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner

# bf16 moves the winner's lead by up to a tenth, so its probability p by p(1 - p) / 10, and a match by under a
# hundredth. Photos for which that could show are run again in float32.
_CLEAR_PROBABILITY, _CLEAR_MATCH = 0.8, 0.01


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
    if precision == "auto" and any(member.neck_kind != "fused" for member in members):
        precision = "fp32"  # the published heads' scores are unbounded, and so is what bf16 does to them
    scanners = [Scanner.for_data(member, photos, precision, already_cropped) for member in members]
    reduced = runtime.resolve_precision(precision, members[0].device) != "fp32"
    names = members[0].label_names

    def load(photo: Photo) -> list[Tensor]:
        return [decode(photo, one.loader.crop, max(one.loader.size)).pixels(one.loader.size) for one in scanners]

    predictions = []
    with progress(None, "Predicting", len(photos)) as bar:
        for batch in readable_batches(photos, load, scanners[0].batch_size, on_error):
            pixels = [torch.stack(column) for column in zip(*(loaded for _, loaded in batch))]
            probabilities, margins = _classify(scanners, pixels)
            close = (probabilities.amax(1) < _CLEAR_PROBABILITY) | (margins.abs() < _CLEAR_MATCH).any(1)
            if reduced and close.any():
                again = _classify([scanner.exact() for scanner in scanners], [column[close] for column in pixels])
                probabilities[close], margins[close] = again
            for (photo, _), row, margin in zip(batch, probabilities, margins):
                unfamiliar = bool((margin < 0).float().mean() > 0.5) if len(margin) else None
                predictions.append(Prediction(photo.name, names[int(row.argmax())], float(row.max()), unfamiliar))
            bar.update(len(batch))
    return predictions


def _classify(scanners: list[Scanner], pixels: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Probabilities, and how far each photo is above each threshold, (photos, members that have one)."""
    logits, margins = [], [torch.empty(len(pixels[0]), 0)]
    for scanner, column in zip(scanners, pixels):
        model = scanner.model
        scores = model.compare(scanner.encode(scanner.inputs(column))).amax((2, 3))
        logits.append(model.head(scores).cpu())
        if model.record.familiar_above is not None:
            margins.append(familiarity(model, scores).cpu()[:, None] - model.record.familiar_above)
    return summed_logits([scanner.model for scanner in scanners], logits).softmax(1), torch.cat(margins, 1)
