"""A small linear filter in front of the backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 7


class Denoiser(nn.Module):
    """A 7x7 Wiener filter across the colour channels. It is the identity until `fit`, and takes no gradient."""

    kernel: Tensor

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        identity = torch.eye(channels, **factory)[:, :, None, None]
        self.register_buffer("kernel", F.pad(identity, (SIZE // 2,) * 4))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, (SIZE // 2,) * 4, mode="replicate"), self.kernel)

    @torch.no_grad()
    def fit(self, clean: Tensor, variance: float) -> None:
        """Become the least-squares map from `clean` plus white noise back to `clean` (batch, channels, h, w)."""
        channels = clean.shape[1]
        windows = F.unfold(clean.cpu(), SIZE, stride=SIZE).transpose(1, 2).flatten(0, 1).double()
        covariance = windows.T @ windows / len(windows)
        centres = covariance.view(-1, channels, SIZE, SIZE)[:, :, SIZE // 2, SIZE // 2]
        solution = torch.linalg.solve(covariance + variance * torch.eye(len(covariance)), centres)
        self.kernel.copy_(solution.T.reshape_as(self.kernel))
