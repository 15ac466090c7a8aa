"""Fits a reward model to ratings, and asks it about photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.ratings import SIMULATED, Rating
from pinet_timm.refinement.reward import RewardModel

FEWEST_RATINGS, MOST_RATINGS = 10, 5000


@dataclass
class Judge:
    """A reward model, a scanner for its encoder, and the figures of its fit."""

    model: RewardModel
    scanner: Scanner
    about: dict[str, Any]

    @classmethod
    def load(cls, path: str | Path, beside: Scanner) -> "Judge":
        model = RewardModel.load(path)
        return cls(model, Scanner(model.encoder, beside.loader.resized(model.encoder.img_size), beside.precision), {})

    @classmethod
    @torch.no_grad()
    def fit(cls, scanner: Scanner, photos: Sequence[Photo], ratings: Sequence[Rating], seed: int) -> "Judge":
        """From `ratings` of the model of `scanner`, whose training photos are `photos`."""
        if not FEWEST_RATINGS <= len(ratings) <= MOST_RATINGS:
            raise PinetError(
                f"Refinement takes {FEWEST_RATINGS} to {MOST_RATINGS} ratings, and these are {len(ratings)}."
            )
        if len({rating.rating for rating in ratings}) < 2:
            raise PinetError(
                f"Every rating is {ratings[0].rating}, which says nothing about what to change. Rate more."
            )
        model, own = RewardModel.beside(scanner, photos, seed)
        ratings = sorted(ratings, key=lambda rating: (rating.photo.digest, rating.prototype, rating.rating))
        rated = {photo: index for index, photo in enumerate(dict.fromkeys(rating.photo for rating in ratings))}
        rows = [(rated[rating.photo], rating.prototype, rating.rating) for rating in ratings]
        photo, prototype, values = torch.tensor(rows, device=scanner.model.device).T
        maps = [
            scanner.model.compare(z[None], prototype[photo == rated[one]])[0]
            for batch in scanner.features(list(rated), "Reading rated photos")
            for one, z in zip(*batch)
        ]
        accuracy = model.fit(torch.cat([z for _, z in own.features(list(rated))]), photo, torch.cat(maps), values)
        about = {"ratings": len(ratings), "simulated": sum(rating.rater == SIMULATED for rating in ratings)}
        return cls(model, own, about | ({} if accuracy is None else {"pair_accuracy": accuracy}))

    def approval(self, photos: Sequence[Photo]) -> Tensor:
        """(photos, GRID, GRID)."""
        features = self.scanner.features(runtime.my_share(photos), "Judging photos")
        return runtime.joined([self.model.approval(z) for _, z in features])
