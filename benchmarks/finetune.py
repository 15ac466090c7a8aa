"""The baseline: a timm model, fine-tuned whole under its own linear head and explained by Grad-CAM."""

import math
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import get_recipe, runtime
from pinet_timm.data.annotations import target_in_frame
from pinet_timm.data.augment import random_warps, warp
from pinet_timm.data.loader import Loader, chunks, normalise
from pinet_timm.data.photos import Data, Photo, label_indices
from pinet_timm.data.splits import make_splits
from pinet_timm.evaluation import metrics
from pinet_timm.geometry import METRIC_GEOMETRY

PASSES = 10


def finetune(
    backbone: str, photos: Sequence[Photo], classes: Sequence[str], loader: Loader, seed: int, passes: int, rate: float
) -> Any:
    """Has the default recipe's augmentation, label smoothing and class balance. The head learns at 10 times `rate`."""
    recipe, device = get_recipe(), runtime.processes().device
    torch.manual_seed(seed)
    size = {"img_size": loader.size} if timm.get_pretrained_cfg(backbone).fixed_input_size else {}
    model = runtime.place(timm.create_model(backbone, pretrained=True, num_classes=len(classes), **size))
    labels = torch.tensor(label_indices(photos, classes), device=device)
    log_prior = labels.bincount(minlength=len(classes)).log()
    head = set(model.get_classifier().parameters())
    groups = [{"params": [p for p in model.parameters() if p not in head]}, {"params": list(head)}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = math.ceil(len(photos) / 16)
    rising = min(0.9, max(0.1, 1.5 / (passes * steps)))  # torch divides by zero if the rise is exactly one step
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [rate, 10 * rate], passes * steps, pct_start=rising)

    for _ in range(passes):
        batches = torch.randperm(len(photos)).tensor_split(steps)
        for batch, pixels in zip(batches, loader.batches([[photos[index] for index in batch] for batch in batches])):
            warps = random_warps(len(batch), **recipe.geometry())
            x = warp(normalise(pixels.to(device), model.pretrained_cfg), warps.to(device))
            with runtime.autocast("auto", device):
                logits = model(x)
            loss = F.cross_entropy(logits.float() + log_prior, labels[batch], label_smoothing=recipe.label_smoothing)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def grad_cam(model: Any, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
    """The predicted classes (batch,) and, if the model's last features are a map, their Grad-CAM (batch, h, w)."""
    with torch.no_grad():
        features = model.forward_features(normalise(pixels.to(runtime.processes().device), model.pretrained_cfg))
    best = model.forward_head(features.requires_grad_()).max(1)
    if features.ndim != 4 or features.shape[1] != model.num_features:
        return best.indices.cpu(), None
    (gradient,) = torch.autograd.grad(best.values.sum(), features)
    return best.indices.cpu(), (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1).cpu()


def baseline(data: Data, backbone: str, crop: str, seed: int, passes: int = PASSES, rate: float = 1e-4) -> Any:
    """Train on the product's split, with its calibration photos too. Returns the seconds and the test figures."""
    start = time.perf_counter()
    loader = Loader((224, 224), crop == "box")
    splits = make_splits(data, loader, seed)
    model = finetune(backbone, splits.train + splits.val, data.classes, loader, seed, passes, rate)
    seconds = round(time.perf_counter() - start)

    answers, maps = zip(*(grad_cam(model, pixels) for pixels in loader.batches(chunks(splits.test, 16))))
    predicted, labels = torch.cat(answers), torch.tensor(label_indices(splits.test, data.classes))
    scores = {
        "accuracy": metrics.percent(predicted == labels),
        "balanced_accuracy": fmean(metrics.accuracy_by_class(predicted, labels, data.classes).values()),
    }
    hits = []
    if maps[0] is not None:
        for photo, right, (x, y) in zip(splits.test, predicted == labels, METRIC_GEOMETRY.peaks(torch.cat(maps))):
            mask = target_in_frame(photo, loader.region(photo), metrics.FRAME)
            if right and mask is not None and mask.any():
                hits.append(100 * float(metrics.grown(mask)[y, x]))
    return {"seconds": seconds, "scores": scores | ({"on_target": fmean(hits)} if hits else {})}
