"""A small linear filter in front of the backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 7
_TILE = 113  # prime, so that it lines up with no backbone's patches


class Denoiser(nn.Module):
    """Adds a faint, fixed grain, and applies a 7x7 Wiener filter. The identity until `fit`; it takes no gradient.

    No filter removes all noise, and backbones tell a perfectly smooth sky from a faintly noisy one. Under the
    grain, no region is ever perfectly smooth.
    """

    kernel: Tensor
    grain: Tensor

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        identity = torch.eye(channels, **factory)[:, :, None, None]
        self.register_buffer("kernel", F.pad(identity, (SIZE // 2,) * 4))
        self.register_buffer("grain", torch.zeros(channels, _TILE, _TILE, **factory))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        x = x + self.grain.repeat(1, height // _TILE + 1, width // _TILE + 1)[:, :height, :width]
        return F.conv2d(F.pad(x, (SIZE // 2,) * 4, mode="replicate"), self.kernel)

    @torch.no_grad()
    def fit(self, clean: Tensor, variance: float, grain: float, generator: torch.Generator) -> None:
        """Become the least-squares map from `clean` plus white noise back to `clean` (batch, channels, h, w)."""
        channels = clean.shape[1]
        windows = F.unfold(clean.cpu(), SIZE, stride=SIZE).transpose(1, 2).flatten(0, 1).double()
        covariance = windows.T @ windows / len(windows)
        centres = covariance.view(-1, channels, SIZE, SIZE)[:, :, SIZE // 2, SIZE // 2]
        solution = torch.linalg.solve(covariance + variance * torch.eye(len(covariance)), centres)
        self.kernel.copy_(solution.T.reshape_as(self.kernel))
        self.grain.copy_(grain * torch.randn(self.grain.shape, generator=generator))
