"""Training-time changes, made on the model's device: geometry and noise. Never blur, compression or brightness."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.devices import laid_out, send

NOISE_SIGMA = 0.2


def add_noise(x: Tensor, sigma: float = NOISE_SIGMA, generator: torch.Generator | None = None) -> Tensor:
    """The paper's perturbation of a normalised input: Gaussian, clipped at 1.25 sigma."""
    noise = torch.randn(x.shape, generator=generator, device=generator.device if generator else x.device)
    return x + noise.clamp_(-1.25, 1.25).mul_(sigma).to(x)


def with_noise(x: Tensor, photos: Sequence[Photo], sigma: float, seed: int) -> Tensor:
    """Noise that depends on each photo's content, so not on its batch, its name or the process."""
    noisy = [add_noise(one, sigma, runtime.seeded(seed, photo.digest)) for one, photo in zip(x, photos)]
    return laid_out(torch.stack(noisy))


def random_warps(count: int, rotation: float, shear: float, zoom: float, shift: float, flip: bool) -> Tensor:
    """(count, 2, 3) affine maps from output to input positions. Angles are in degrees, the rest in shares."""
    angle, slant, scale, stretch, dx, dy, side = torch.rand(7, count) * 2 - 1
    angle, slant = angle * math.radians(rotation), (slant * math.radians(shear)).tan()
    across = (zoom * (scale - 0.25)).exp()  # leans towards zooming in, which needs no padding
    down = across * (0.75 * zoom * stretch).exp()
    if flip:
        across = torch.where(side < 0, -across, across)
    cos, sin = angle.cos(), angle.sin()
    top = [across * cos, down * (slant * cos - sin), 2 * shift * dx]
    bottom = [across * sin, down * (slant * sin + cos), 2 * shift * dy]
    return torch.stack(top + bottom, 1).view(count, 2, 3)


def source_positions(warps: Tensor, height: int, width: int) -> Tensor:
    """(batch, height, width, 2): where each output cell comes from, x and y from -1 to 1."""
    return F.affine_grid(warps, [len(warps), 1, height, width], align_corners=False)


def warp(x: Tensor, warps: Tensor) -> Tensor:
    positions = source_positions(warps, *x.shape[2:])
    warped = F.grid_sample(x, positions, padding_mode="reflection", align_corners=False)
    return laid_out(warped)


def swap_backgrounds(x: Tensor, approval: Tensor) -> Tensor:
    """Give half of the photos their neighbour's pixels, wherever raters approve of neither's (batch, h, w).

    A shortcut in the background then turns up with every class, and stops paying.
    """
    neither = F.max_pool2d(approval.maximum(approval.roll(1, 0))[:, None], 3, 1, 1) < 0.5
    chosen = send(torch.rand(len(x), 1, 1, 1) < 0.5, x.device)
    blend = F.interpolate((neither & chosen).to(x.dtype), x.shape[2:], mode="bilinear")
    return torch.lerp(x, x.roll(1, 0), blend)
