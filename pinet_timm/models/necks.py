"""From the backbone's maps to the map z that prototypes are compared with."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pinet_timm.devices import laid_out


class SigmoidNeck(nn.Sequential):
    """The published add-on layers: `depth` 1x1 convolutions with ReLUs between and a sigmoid after."""

    unit_length = False

    def __init__(self, channels: Sequence[int], dim: int, depth: int, **factory: Any) -> None:
        super().__init__(*_convolutions(channels[-1], dim, depth, nn.ReLU, **factory)[:-1], nn.Sigmoid())

    def forward(self, maps: Sequence[Tensor]) -> Tensor:  # type: ignore[override]
        return super().forward(maps[-1])


class TwinNeck(nn.ModuleList):
    """ST-ProtoPNet's two branches of 1x1 convolutions, each followed by a tanh. Each branch gives half of z."""

    unit_length = False

    def __init__(self, channels: Sequence[int], dim: int, depth: int, **factory: Any) -> None:
        halves = (dim // 2, dim - dim // 2)
        super().__init__(
            nn.Sequential(*_convolutions(channels[-1], half, depth, nn.Tanh, **factory)) for half in halves
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat([branch(maps[-1]) for branch in self], 1)


def _convolutions(channels: int, dim: int, depth: int, activation: type[nn.Module], **factory: Any) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in [channels] + [dim] * (depth - 1):
        conv = nn.Conv2d(width, dim, 1, **factory)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
        layers += [conv, activation()]
    return layers


class FusedNeck(nn.Module):
    """Centres and normalises each map, mixes them linearly on the finest grid, smooths, and normalises again."""

    unit_length = True
    finest_stride = 16
    centre: Tensor

    def __init__(self, channels: Sequence[int], dim: int, depth: int, **factory: Any) -> None:
        super().__init__()
        self.channels = list(channels)
        self.register_buffer("centre", torch.zeros(sum(channels), **factory))
        self.mix = nn.Linear(sum(channels), dim, bias=False, **factory)

    def directions(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """The first of the maps, or all, centred and at length 1, each (batch, h, w, channels)."""
        centres = self.centre.split(self.channels)
        return [F.normalize(level.permute(0, 2, 3, 1) - centre, dim=-1) for level, centre in zip(maps, centres)]

    def unmixed(self, maps: Sequence[Tensor]) -> Tensor:
        """What `mix` acts on, (batch, all channels, h, w)."""
        return _smooth(torch.cat(_on_first_grid(self.directions([level.float() for level in maps])), 1))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        # Mixing commutes with resizing, so each map is mixed on its own, smaller grid.
        weights = self.mix.weight.split(self.channels, 1)
        first, *others = _on_first_grid([F.linear(*pair) for pair in zip(self.directions(maps), weights)])
        return F.normalize(_smooth(sum(others, first)), dim=1)


class FineNeck(FusedNeck):
    """The default: a fused neck that starts from stride 8 and does not smooth, so that small things stay visible."""

    finest_stride = 8

    def unmixed(self, maps: Sequence[Tensor]) -> Tensor:
        return _level_by_level(self.directions([level.float() for level in maps]), lambda *pair: torch.cat(pair, 1))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        weights = self.mix.weight.split(self.channels, 1)
        z = _level_by_level([F.linear(*pair) for pair in zip(self.directions(maps), weights)], torch.add)
        return z * z.square().sum(1, keepdim=True).clamp(min=1e-24).rsqrt()


def _level_by_level(maps: Sequence[Tensor], join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Join channels-last maps into a channels-first one, enlarging what is joined so far to each finer grid."""
    *finer, z = [level.permute(0, 3, 1, 2) for level in maps]
    for level in reversed(finer):
        z = join(level, z if z.shape[2:] == level.shape[2:] else F.interpolate(z, level.shape[2:], mode="bilinear"))
    return z


def _on_first_grid(maps: Sequence[Tensor]) -> list[Tensor]:
    """Channels-last maps, as channels-first ones of the first's size."""
    first, *others = [level.permute(0, 3, 1, 2) for level in maps]
    return [first] + [F.interpolate(level, first.shape[2:], mode="bilinear") for level in others]


def _smooth(z: Tensor) -> Tensor:
    """A 3x3 binomial filter."""
    padded = F.pad(laid_out(z), (1, 1, 1, 1), mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, 2, stride=1), 2, stride=1)


# Each takes the channels of the maps that it reads, those of z, and a number of layers.
NECKS: dict[str, type[FusedNeck | SigmoidNeck | TwinNeck]] = {
    "fine": FineNeck,
    "fused": FusedNeck,
    "sigmoid": SigmoidNeck,
    "twin": TwinNeck,
}
