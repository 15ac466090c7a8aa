"""The early passes of a long run see smaller photos, at about half the cost."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm.methods.recipe import Recipe
from pinet_timm.prototypes.scan import Scanner

_SCALE, _MULTIPLE, _SMALLEST = 0.7, 32, 128
_AT_FULL_SIZE = 2400  # photos that a run must still see after them, or it loses fine detail


@dataclass(frozen=True)
class SmallPasses:
    """The first `share` of a run sees its photos at `size`, a height and a width."""

    share: float = 0.0
    size: tuple[int, ...] = ()

    @classmethod
    def of(cls, scanner: Scanner, recipe: Recipe, photos: int) -> SmallPasses:
        """There are none in a short run, with a small input, or for a backbone that needs its own size."""
        model = scanner.model
        share = min(recipe.small_share, 1 - _AT_FULL_SIZE / max(1, recipe.epochs * photos))
        size = tuple(_MULTIPLE * round(_SCALE * side / _MULTIPLE) for side in model.img_size)
        if share <= 0 or min(size) < _SMALLEST or model.backbone.pretrained_cfg.get("fixed_input_size"):
            return cls()
        try:
            scanner.encode(torch.zeros(1, model.in_chans, *size, device=model.device))
        except RuntimeError, AssertionError, ValueError:  # its windows do not fit
            return cls()
        return cls(share, size)

    def resize(self, pixels: Tensor, done: float) -> Tensor:
        """uint8 photos (batch, 3, h, w), at the size that they have when the share `done` of the run is over."""
        return F.interpolate(pixels, self.size, mode="bilinear", antialias=True) if done < self.share else pixels
