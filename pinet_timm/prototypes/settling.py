"""Where there are too many prototypes to bend the neck to them all, it is trained with each one tied to its patch."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.models.heads.dot_product import peak_products
from pinet_timm.progress import progress
from pinet_timm.prototypes.bending import bend_neck
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import above_others

_CLOSE_ENOUGH = 0.99  # the mean cosine between the prototypes and their bent patches
_MOST_VALUES = 2**28  # of the backbone's maps that are held, at two bytes each
_STIFFNESS = 0.5
_BATCH, _PROTOTYPES_A_STEP = 32, 5
_NECK_RATE, _WEIGHT_RATE = 0.06, 0.02  # the first is a share of the spread of the neck's weights
_SIDE_WEIGHT = 0.3  # of the labels and the former logits, beside the former probabilities


@torch.no_grad()
def settle_neck(scanner: Scanner, photos: Sequence[Photo], unmixed: Tensor, bank: Tensor) -> Tensor:
    """Change the neck so that the patches `unmixed` (n, all channels) can stand in for `bank` (n, dim).

    Returns what it then mixes them to, (n, dim).
    """
    # A linear map can place no more patches than it has inputs, and well before that it disturbs all the others.
    if 2 * len(bank) <= unmixed.shape[1]:
        return bend_neck(scanner, photos, unmixed, bank)
    former_neck = copy.deepcopy(scanner.model.neck)
    mixed = bend_neck(scanner, photos, unmixed, bank, _STIFFNESS)
    if F.cosine_similarity(mixed, bank).mean() > _CLOSE_ENOUGH:
        return mixed

    size = sum(level.numel() for level in scanner.clean_maps(*next(scanner.batches(photos[:1]))))
    sample = scanner.sample(photos, max(2 * scanner.model.num_classes, _MOST_VALUES // size))
    held, peaks = list[Sequence[Tensor]](), []
    for batch in scanner.batches(sample, "Scanning photos"):
        maps = scanner.clean_maps(*batch)
        held += zip(*(level.cpu().bfloat16() for level in maps))
        peaks.append(peak_products(former_neck([level.float() for level in maps]), bank)[0])
    _train_tied(scanner, held, scanner.labels(sample).to(bank.device), torch.cat(peaks), unmixed)
    return scanner.model.neck.mix(unmixed)


@torch.enable_grad()
def _train_tied(
    scanner: Scanner, held: Sequence[Sequence[Tensor]], labels: Tensor, former_peaks: Tensor, unmixed: Tensor
) -> None:
    """Fit neck and weights to the labels, and to the answers that `former_peaks` (photos, prototypes) gave.

    Args:
        held: each photo's backbone maps.
    """
    model, generator = scanner.model, runtime.seeded("settling")
    neck, head = (copy.deepcopy(part).requires_grad_() for part in (model.neck, model.head))
    prior = labels.bincount(minlength=model.num_classes).clamp(min=1).log()
    rates = (_NECK_RATE * float(neck.mix.weight.detach().std()), _WEIGHT_RATE)
    optimizer = torch.optim.Adam([{"params": [part.weight]} for part in (neck.mix, head.aggregation)])
    steps = len(unmixed) // _PROTOTYPES_A_STEP
    for step in progress(range(steps), "Settling"):
        for group, rate in zip(optimizer.param_groups, rates):
            group["lr"] = rate * (1 - step / steps)
        rows = torch.randperm(len(held), generator=generator)[:_BATCH].tolist()
        z = neck([torch.stack(level).to(unmixed) for level in zip(*(held[row] for row in rows))])
        logits = head(above_others(head, peak_products(z, F.normalize(neck.mix(unmixed), dim=1))[0], labels[rows]))
        former = model.head(above_others(head, former_peaks[rows], labels[rows])).detach()
        side = F.cross_entropy(logits + prior, labels[rows], label_smoothing=0.1) + F.mse_loss(logits, former)
        optimizer.zero_grad()
        (F.cross_entropy(logits, former.softmax(1)) + _SIDE_WEIGHT * side).backward()
        optimizer.step()
    model.neck.load_state_dict(neck.state_dict())
    model.head.load_state_dict(head.state_dict())
    runtime.share_weights(model)
