"""Whether a photo matches any class's prototypes as well as photos of the known classes do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm.data.photos import Photo
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner

FALSE_ALARMS = 0.05
FEWEST_PHOTOS = 10


def familiarity(model: PrototypeNet, scores: Tensor) -> Tensor:
    """(batch,): the best class's mean score, from `scores` (batch, prototypes)."""
    return model.head.class_match(scores).amax(1)


@torch.no_grad()
def calibrate(scanner: Scanner, held_out: Sequence[Photo]) -> None:
    """Set the model's threshold, under which about one in twenty photos like `held_out` would fall."""
    model = scanner.model
    threshold = None
    if len(held_out) >= FEWEST_PHOTOS:
        rank = max(1, int(FALSE_ALARMS * (len(held_out) + 1)))
        threshold = float(familiarity(model, scanner.exact().scores(held_out)).kthvalue(rank).values)
    model.note_measured(familiar_above=threshold)
