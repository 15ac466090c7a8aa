"""Retrains the default model by one linear change to its neck, which draws its highlights to approved places.

A prototype changes with the patch that it is, so it stays that patch. Moving the prototypes themselves takes them
far from any patch, and the projection afterwards costs accuracy.
"""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.highlights import capped, reward
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import above_others, measure_usual
from pinet_timm.refinement.tuning import BATCH, Features, batch_scores, cross_entropy, sample_to_hold
from pinet_timm.refinement.verdicts import Verdicts

_RANK, _RATE = 32, 0.01
_REWARD_WEIGHT = 20.0
_HOLD_NECK, _MANY_PHOTOS = 0.01, 400  # with fewer photos, the neck is held harder


def scores_to_keep(scanner: Scanner, photos: Sequence[Photo]) -> dict[Photo, Tensor]:
    """The scores (prototypes,) of as many of `photos` as `refocus` can learn from. Take them before the repair."""
    sample = sample_to_hold(scanner, photos)
    return dict(zip(sample, scanner.scores(sample).cpu()))


@torch.enable_grad()
def refocus(
    scanner: Scanner,
    photos: Sequence[Photo],
    approval: Tensor,
    verdicts: Verdicts,
    former_scores: Mapping[Photo, Tensor],
    epochs: int,
    seed: int,
) -> None:
    """Seek `approval` as hard as the ratings support, while the logits stay near those of `former_scores`.

    The training photos are all classified correctly already, so their labels alone would not keep the accuracy.
    """
    model, head, device = scanner.model, scanner.model.head, scanner.model.device
    sample, row_of = list(former_scores), {photo: row for row, photo in enumerate(photos)}
    features, former = Features.of(scanner, sample), torch.stack(list(former_scores.values()))
    approval = capped(approval[[row_of[photo] for photo in sample]])
    start, weights = head.bank().detach(), head.class_weights().detach()
    counted = (head.slots >= 0) & verdicts.open_to_repair.to(device)[head.slots]

    generator, channels = runtime.seeded(seed, "refocusing"), start.shape[1]
    down = (torch.randn(channels, _RANK, generator=generator) / channels**0.5).to(device).requires_grad_()
    up = torch.zeros(_RANK, channels, device=device, requires_grad=True)
    optimizer, steps = torch.optim.Adam([down, up]), epochs * math.ceil(len(sample) / BATCH)
    hold = _HOLD_NECK * max(1, _MANY_PHOTOS / len(sample))

    def changed(rows: Tensor) -> Tensor:
        return F.normalize(rows + rows @ down @ up, dim=-1)

    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        rows = torch.randperm(len(sample), generator=generator)[:BATCH]
        z, labels = features.batch(rows, device)
        z, bank = changed(z.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), changed(start)
        logits = batch_scores(head, z, bank, labels) @ weights.T
        drift = logits - above_others(head, former[rows].to(device), labels) @ weights.T
        rewards = reward(approval[rows].to(device), head.similarity(z, bank[head.slots[labels]]))
        shortfall = ((1 - rewards) * counted[labels]).sum() / counted[labels].sum().clamp(min=1)
        loss = (
            cross_entropy(model, logits, labels, features.labels) + (drift / model.record.logit_scale).square().mean()
        )
        optimizer.zero_grad()
        (loss + verdicts.support * _REWARD_WEIGHT * shortfall + hold * (down @ up).square().sum()).backward()
        optimizer.step()

    with torch.no_grad():
        model.neck.mix.weight += (down @ up).T @ model.neck.mix.weight
        for holder in (head.prototypes, head.uncertain):
            holder.weight.copy_(changed(holder.weight))
    runtime.share_weights(model)
    measure_usual(scanner, photos)
    model.note_measured(projected=True)
