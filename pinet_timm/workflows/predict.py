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
from pinet_timm.progress import progress
from pinet_timm.prototypes.familiarity import familiarity
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike
from pinet_timm.workflows.ensemble import load_members, summed_logits

# bf16 moves the winner's lead by up to 0.08 a member, so its probability p by that times p(1 - p), and a match by
# under a hundredth. Photos for which that could show are run again in float32.
_CLEAR_SPREAD, _CLEAR_MATCH = 0.7 * 0.3, 0.01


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

    predictions: list[Prediction] = []
    close: list[tuple[int, list[Tensor]]] = []  # kept until they fill a batch, which runs faster than a few

    def answer(name: str, row: Tensor, margin: Tensor) -> Prediction:
        unfamiliar = bool((margin < 0).float().mean() > 0.5) if len(margin) else None
        return Prediction(name, names[int(row.argmax())], float(row.max()), unfamiliar)

    def settle() -> None:
        again = _classify([scanner.exact() for scanner in scanners], [pixels for _, pixels in close])
        for (index, _), row, margin in zip(close, *again):
            predictions[index] = answer(predictions[index].image, row, margin)
        close.clear()

    with progress(None, "Predicting", len(photos)) as bar:
        for batch in readable_batches(photos, load, scanners[0].batch_size, on_error):
            for (photo, pixels), row, margin in zip(batch, *_classify(scanners, [pixels for _, pixels in batch])):
                if reduced and _doubtful(float(row.max()), margin, len(members)):
                    close.append((len(predictions), pixels))
                predictions.append(answer(photo.name, row, margin))
                if len(close) == scanners[0].batch_size:
                    settle()
            bar.update(len(batch))
        if close:
            settle()
    return predictions


def _doubtful(probability: float, margins: Tensor, members: int) -> bool:
    spread = members * probability * (1 - probability)
    return probability < 0.5 or spread > _CLEAR_SPREAD or bool((margins.abs() < _CLEAR_MATCH).any())


def _classify(scanners: list[Scanner], pixels: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Probabilities, and how far each photo is above each threshold, (photos, members that have one)."""
    logits, margins = [], [torch.empty(len(pixels), 0)]
    for scanner, column in zip(scanners, zip(*pixels)):
        model = scanner.model
        scores = model.compare(scanner.encode(scanner.inputs(torch.stack(column)))).amax((2, 3))
        logits.append(model.head(scores).cpu())
        if model.record.familiar_above is not None:
            margins.append(familiarity(model, scores).cpu()[:, None] - model.record.familiar_above)
    return summed_logits([scanner.model for scanner in scanners], logits).softmax(1), torch.cat(margins, 1)
