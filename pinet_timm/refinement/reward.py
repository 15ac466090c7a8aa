"""The reward model r(image, map): how much of a map's highlight lies on what raters approve of."""

import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.geometry import cell_centres, upsample
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.highlights import GRID, highlight, reward
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.whitening import fit_features
from pinet_timm.runtime import portable

FORMAT_VERSION = 1
# The middle of each rating's band in the rubric. Fitting to these gives rewards, and so thresholds, a meaning.
REWARD_OF_RATING = {1: 0.0, 2: 0.1, 3: 0.35, 4: 0.65, 5: 0.95}
_CHANNELS = 128
_SHARPNESS, _SCALE_WEIGHT, _RIDGE = 8.0, 4.0, 0.2
_DOUBT = 12.0  # how many ratings it takes to outweigh the belief that a place is not approved
_FOLDS = 5


class RewardModel(nn.Module):
    """A frozen encoder of its own, and a linear judge of each place in the photo.

    Retraining moves the classifier's features, so the reward model cannot share them.

    Attributes:
        support: from 0 to 1, how far the ratings that it learnt from bear it out.
    """

    judge: Tensor
    support = 1.0

    def __init__(self, encoder: PrototypeNet) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False).eval()
        self.register_buffer("judge", torch.zeros(4 * encoder.num_features + 3, device=encoder.device))

    @classmethod
    def beside(cls, scanner: Scanner, photos: Sequence[Photo], seed: int) -> tuple[RewardModel, Scanner]:
        """An unfitted one on a copy of the classifier's backbone, and a scanner for its encoder."""
        model = scanner.model
        cfg = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
        args = model.backbone_args | {"img_size": model.img_size, "in_chans": model.in_chans, "denoiser": False}
        args |= {"head": "pinet", "neck": "fused", "prototype_dim": _CHANNELS}
        encoder = _encoder(model.pretrained_cfg["architecture"], args, cfg)
        encoder.backbone.load_state_dict(model.backbone.state_dict())
        encoder.denoiser = copy.deepcopy(model.denoiser)
        own = replace(scanner, model=encoder)
        fit_features(own, photos, seed)
        return cls(encoder), own

    def approval(self, z: Tensor) -> Tensor:
        """(batch, GRID, GRID), from 0 to 1: the reward for a highlight at each place, from the encoder's map."""
        return _approval(_clues(z), self.judge[None])[:, 0]

    def forward(self, x: Tensor, maps: Tensor) -> Tensor:
        """(batch, n) rewards in [0, 1], for normalised photos `x` and their similarity maps (batch, n, h, w)."""
        return reward(self.approval(self.encoder.forward_features(x.to(self.judge.device))).to(maps.device), maps)

    def fit(self, z: Tensor, photo: Tensor, maps: Tensor, ratings: Tensor) -> Tensor:
        """Learn from rated `maps` (n, h, w) on the photos with features `z[photo]`.

        Returns (n,): each map's reward from a judge that never saw its photo, less that judge's mean.
        """
        clues, weights, fold = _clues(z), highlight(maps), photo % _FOLDS
        # One judge for each fold, and a last one that learns from every rating.
        seen = torch.stack([fold != left_out for left_out in range(_FOLDS + 1)])
        judges = _fit_judges(clues, photo, weights, ratings, seen)
        self.judge = judges[-1]
        rewards = (_approval(clues, judges)[photo] * weights[:, None]).sum((2, 3))
        # A judge that misses the good ratings is stricter all round, which must not count as getting them wrong.
        return (rewards - rewards.mean(0)).gather(1, fold[:, None])[:, 0]

    def to_bytes(self) -> bytes:
        """As a safetensors file."""
        encoder, cfg = self.encoder, self.encoder.pretrained_cfg
        about = {
            "format_version": FORMAT_VERSION,
            "architecture": cfg["architecture"],
            "args": encoder.backbone_args | encoder.model_args() | {"in_chans": encoder.in_chans},
            "support": self.support,
            "cfg": {key: cfg[key] for key in ("mean", "std")},
        }
        return save(portable(self.state_dict()), {"pinet_reward": json.dumps(about)})

    @classmethod
    def load(cls, path: str | Path) -> RewardModel:
        try:
            with safe_open(path, "pt") as file:
                about = json.loads(file.metadata()["pinet_reward"])
        except (SafetensorError, KeyError, TypeError) as error:
            raise PinetError(f"{path} is not a reward model that `pinet refine` wrote.") from error
        if about["format_version"] > FORMAT_VERSION:
            raise PinetError(f"{path} was written by a newer pinet_timm. Upgrade to read it.")
        model = cls(_encoder(about["architecture"], about["args"], about["cfg"]))
        model.load_state_dict(load_file(path))
        model.support = about.get("support", 1.0)
        return model


def _encoder(architecture: str, args: dict[str, Any], cfg: dict[str, Any]) -> PrototypeNet:
    return runtime.place(timm.create_model(architecture, num_classes=0, pretrained_cfg_overlay=cfg, **args))


def _clues(z: Tensor) -> Tensor:
    """(batch, h, w, clues): each place's features, those of ever wider surroundings, how far out it lies, and 1."""
    near, whole = F.avg_pool2d(z, 5, 1, 2, count_include_pad=False), z.mean((2, 3), keepdim=True).expand_as(z)
    in_line = z.mean(2, keepdim=True) + z.mean(3, keepdim=True)
    outward = (cell_centres(*z.shape[2:]).to(z) * 2 - 1).square().T.view(1, 2, *z.shape[2:]).expand(len(z), -1, -1, -1)
    return torch.cat([z, near, in_line, whole, outward, torch.ones_like(z[:, :1])], 1).permute(0, 2, 3, 1).contiguous()


def _approval(clues: Tensor, judges: Tensor) -> Tensor:
    """(batch, judges, GRID, GRID)."""
    return upsample((clues @ judges.T).permute(0, 3, 1, 2), GRID).sigmoid()


def bradley_terry(rewards: Tensor, ratings: Tensor) -> Tensor:
    """The mean of -log P(the better rated wins), over all pairs of unequal ratings."""
    margins = (rewards[:, None] - rewards)[ratings[:, None] > ratings]
    return F.softplus(-margins).sum() / max(1, len(margins))


@torch.enable_grad()
def _fit_judges(clues: Tensor, photo: Tensor, weights: Tensor, ratings: Tensor, seen: Tensor) -> Tensor:
    """(judges, clues), each from the ratings in its row of `seen` (judges, n). They share each pass over `clues`."""
    judges = torch.zeros(len(seen), clues.shape[-1], device=clues.device, requires_grad=True)
    targets = torch.tensor([REWARD_OF_RATING[rating] for rating in ratings.tolist()], device=clues.device)
    optimizer = torch.optim.LBFGS([judges], max_iter=40, line_search_fn="strong_wolfe")
    counts = seen.sum(1).clamp(min=1)

    def loss() -> Tensor:
        optimizer.zero_grad()
        approval = _approval(clues, judges)
        rewards = (approval[photo] * weights[:, None]).sum((2, 3)).T
        ranking = torch.stack([bradley_terry(_SHARPNESS * row[own], ratings[own]) for row, own in zip(rewards, seen)])
        # Ratings say nothing of what no highlight touched, such as the sky. It must not pass for approved.
        errors = ((rewards - targets).square() * seen).sum(1) + _DOUBT * approval.mean((0, 2, 3))
        total = (ranking + (_SCALE_WEIGHT * errors + _RIDGE * judges[:, :-1].square().sum(1)) / counts).sum()
        total.backward()
        return total

    optimizer.step(loss)
    return judges.detach()
