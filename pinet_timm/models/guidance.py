"""Coarse location guidance (PINet, Eq. 1 to 3): an empty input, told where the real one was active."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def location_mask(activation: Tensor) -> Tensor:
    """Eq. 1."""
    return activation > 0


def guide(empty: Tensor, mask: Tensor, channel_dim: int = 1) -> Tensor:
    """Eq. 2 and 3: mask the empty input's activation, shift it by its minimum across channels, mask again."""
    masked = empty * mask
    return (masked - masked.amin(channel_dim, keepdim=True)) * mask


def empty_input(x: Tensor, first_layer: nn.Module, black: float) -> Tensor:
    """A constant image like `x` to which the first layer answers: zeros if it has a bias, else black.

    Zeros through a layer with no bias are zeros, whatever the mask.
    """
    empty = torch.full_like(x, black)
    bias = getattr(first_layer, "bias", None)
    return empty if bias is None else empty * (bias == 0).all()


class _AllMasksTaken(Exception):
    pass


def _take_masks(encode: Callable[[Tensor], Any], x: Tensor, layers: Sequence[nn.Module]) -> dict[nn.Module, Tensor]:
    """Run the real input as far as its first layers, and no further."""
    masks: dict[nn.Module, Tensor] = {}

    def take(layer: nn.Module, _: Any, output: Tensor) -> None:
        masks[layer] = location_mask(output)
        if len(masks) == len(layers):
            raise _AllMasksTaken

    with _hooked(layers, take), suppress(_AllMasksTaken):
        encode(x)
    return masks


@contextmanager
def guided(encode: Callable[[Tensor], Any], x: Tensor, layers: Sequence[nn.Module]) -> Iterator[None]:
    """Within this block, the output of each of `layers` is guided by its output for the real input `x`."""
    masks = _take_masks(encode, x, layers)

    def steer(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        return guide(output, masks[layer], -1 if isinstance(layer, nn.Linear) else 1)

    with _hooked(layers, steer):
        yield


@contextmanager
def _hooked(layers: Sequence[nn.Module], hook: Callable[..., Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(hook))
        yield


@contextmanager
def batch_statistics(backbone: nn.Module) -> Iterator[None]:
    """No dropout, and BatchNorm on the batch's own statistics with the running ones left alone.

    The running statistics describe real photos, and all but erase the guided signal.
    """
    modes = {module: module.training for module in backbone.modules()}
    tracking = {module: module.track_running_stats for module in modes if isinstance(module, _BatchNorm)}
    try:
        for module in modes:
            module.training = module in tracking
        for norm in tracking:
            norm.track_running_stats = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for norm, tracks in tracking.items():
            norm.track_running_stats = tracks


def self_similarity(z: Tensor, cells: Tensor) -> Tensor:
    """(batch, n, all cells): the rows `cells` (batch, n) of the matrix G of cosines between places of `z`."""
    unit = F.normalize(z.flatten(2), dim=1)
    return unit.gather(2, cells[:, None].expand(-1, unit.shape[1], -1)).mT @ unit


def highest_peak(own_maps: Tensor) -> Tensor:
    """(batch, 1): the paper's r, the cell where the photo's class's maps (batch, slots, h, w) are highest."""
    return own_maps.amax(1).flatten(1).argmax(1, keepdim=True)
