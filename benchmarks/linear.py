"""The accuracy to beat: the same backbone, fine-tuned whole under a plain linear head."""

import math

import timm
import torch
import torch.nn.functional as F

from pinet_timm import get_recipe, runtime
from pinet_timm.data.augment import random_warps, warp
from pinet_timm.data.loader import Loader, chunks, normalise
from pinet_timm.data.photos import Data, label_indices
from pinet_timm.data.splits import make_splits

# The default recipe's epochs, and its passes to find landmarks and to project.
EXTRA_PASSES = 2


def linear_accuracy(data: Data, backbone: str, crop: str, seed: int, epochs: int | None = None) -> float:
    """Has the default recipe's split, augmentation and batch size, and trains on its calibration photos too."""
    recipe = get_recipe()
    loader = Loader((224, 224), crop == "box")
    splits = make_splits(data, loader, seed)
    photos = splits.train + splits.val
    torch.manual_seed(seed)
    size = {"img_size": 224} if timm.get_pretrained_cfg(backbone).fixed_input_size else {}
    model = runtime.place(timm.create_model(backbone, pretrained=True, num_classes=len(data.classes), **size))
    device = runtime.processes().device
    head = set(model.get_classifier().parameters())
    groups = [{"params": [p for p in model.parameters() if p not in head]}, {"params": list(head)}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    epochs, steps = epochs or recipe.epochs + EXTRA_PASSES, math.ceil(len(photos) / recipe.batch_size)
    rising = min(0.9, max(0.1, 1.5 / (epochs * steps)))  # torch divides by zero if the rise is exactly one step
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [1e-4, 1e-3], epochs * steps, pct_start=rising)

    for _ in range(epochs):
        batches = [[photos[index] for index in batch] for batch in torch.randperm(len(photos)).tensor_split(steps)]
        for batch, pixels in zip(batches, loader.batches(batches)):
            warps = random_warps(len(batch), **recipe.geometry())
            x = warp(normalise(pixels.to(device), model.pretrained_cfg), warps.to(device))
            labels = torch.tensor(label_indices(batch, data.classes), device=device)
            with runtime.autocast("auto", device):
                loss = F.cross_entropy(model(x), labels, label_smoothing=recipe.label_smoothing)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.no_grad():
        tests = loader.batches(chunks(splits.test, 16))
        predicted = torch.cat([model(normalise(pixels.to(device), model.pretrained_cfg)).argmax(1) for pixels in tests])
    return 100 * float((predicted.cpu() == torch.tensor(label_indices(splits.test, data.classes))).double().mean())
