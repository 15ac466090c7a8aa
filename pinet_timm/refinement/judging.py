"""Fits a reward model to ratings, and asks it about photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.check import FEWEST_RATINGS, MOST_RATINGS, Check
from pinet_timm.refinement.ratings import Rating
from pinet_timm.refinement.reward import RewardModel


@dataclass
class Judge:
    """A reward model, and a scanner for its encoder."""

    model: RewardModel
    scanner: Scanner

    @classmethod
    def load(cls, path: str | Path, beside: Scanner) -> Judge:
        model = RewardModel.load(path)
        return cls(model, Scanner(model.encoder, beside.loader.resized(model.encoder.img_size), beside.precision))

    @classmethod
    def beside(cls, scanner: Scanner, photos: Sequence[Photo], seed: int) -> Judge:
        """One that has yet to learn, for the model of `scanner`, whose training photos are `photos`."""
        return cls(*RewardModel.beside(scanner, photos, seed))

    @torch.no_grad()
    def learn(self, scanner: Scanner, ratings: Sequence[Rating]) -> Check:
        """Fit the reward model afresh to `ratings` of the model of `scanner`, and check it on held-out ones."""
        if len(ratings) > MOST_RATINGS:
            raise PinetError(f"Refinement takes up to {MOST_RATINGS} ratings, and these are {len(ratings)}.")
        if not can_teach(ratings):
            return Check(len(ratings))
        ratings = sorted(ratings, key=lambda rating: (rating.photo.digest, rating.prototype, rating.rating))
        rated = {photo: index for index, photo in enumerate(dict.fromkeys(rating.photo for rating in ratings))}
        rows = [(rated[rating.photo], rating.prototype, rating.rating) for rating in ratings]
        photo, prototype, values = torch.tensor(rows, device=scanner.model.device).T
        maps = [
            scanner.model.compare(z[None], prototype[photo == rated[one]])[0]
            for batch in scanner.features(list(rated))
            for one, z in zip(*batch)
        ]
        features = torch.cat([z for _, z in self.scanner.features(list(rated))])
        check = Check.of(self.model.fit(features, photo, torch.cat(maps), values), values)
        self.model.support = check.support
        return check

    def approval(self, photos: Sequence[Photo]) -> Tensor:
        """(photos, GRID, GRID)."""
        features = self.scanner.features(runtime.my_share(photos), "Judging photos")
        return runtime.joined([self.model.approval(z) for _, z in features])


def can_teach(ratings: Sequence[Rating]) -> bool:
    """Whether a reward model can be fitted at all."""
    return len(ratings) >= FEWEST_RATINGS and len({rating.rating for rating in ratings}) > 1
