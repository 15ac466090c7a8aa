"""Looks that a person has forbidden: where they occur in photos, and which prototypes have taken one on.

A look is a vector and a level, in `model.forbidden`. Training moves the features, so it is followed by its places.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.loader import chunks
from pinet_timm.data.photos import Photo
from pinet_timm.prototypes.highlights import GRID
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.prototypes.survey import Survey

logger = logging.getLogger(__name__)

_MOST_OF_A_PHOTO = 0.1  # features reach far, so a look that is present raises the whole map
_BEST_MATCHES = 0.25  # the share of its class's photos by which a prototype's look is known


def forbid(scanner: Scanner, photos: Sequence[Photo], prototypes: Sequence[int]) -> None:
    """Add the looks of `prototypes`. A place has one if it is nearer to its best matches than to other classes'."""
    model, head = scanner.model, scanner.model.head
    peaks = (scanner.scores(photos) + head.usual_levels()).cpu()
    own = head.membership().cpu()[scanner.labels(photos)]
    levels = [_level(peaks[:, index], own[:, index], 1 - _BEST_MATCHES) for index in prototypes]
    looks = torch.cat([head.bank().detach()[list(prototypes)], torch.tensor(levels)[:, None].to(model.device)], 1)
    model.forbidden = looks if model.forbidden is None else torch.cat([model.forbidden, looks])


def _level(peaks: Tensor, present: Tensor, quantile: float) -> float:
    """Halfway between the `peaks` (photos,) where a look is `present` and those elsewhere."""
    elsewhere = peaks.min() if present.all() else peaks[~present].quantile(quantile)
    return float(peaks[present].quantile(quantile) + elsewhere) / 2


@dataclass
class Sightings:
    """Where a model's forbidden looks occur in `photos`.

    Attributes:
        places: (photos, h, w), true on the cells of z that show any of them, and on those just around.
        seen, cells: (photos, looks), whether each look occurs, and the flat index of its peak.
    """

    photos: Sequence[Photo]
    places: Tensor
    seen: Tensor
    cells: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, scanner: Scanner, photos: Sequence[Photo]) -> Sightings | None:
        """None if nothing is forbidden."""
        model, found = scanner.model, []
        if model.forbidden is None:
            return None
        for _, z in scanner.features(photos, "Finding forbidden looks"):
            maps, levels = model.head.similarity(z, model.forbidden[:, :-1]).flatten(2), model.forbidden[:, -1:]
            # What a prototype that was kept matches even better is that other thing, such as the lesion at a calliper.
            other = model.compare(z).flatten(2).amax(1, keepdim=True) > maps.maximum(levels)
            other = other.all(1, keepdim=True) & model.head.bounded  # only cosines compare across prototypes
            highest = maps.topk(max(1, round(_MOST_OF_A_PHOTO * maps.shape[2]))).values[..., -1:]
            shown = ((maps >= highest.maximum(levels)) & ~other).cpu()
            # A person forbids the thing in a box, and not only the one edge of it that a prototype matches.
            margin = round(min(z.shape[2:]) * model.geometry.reach / model.geometry.frame / 2)
            around = F.max_pool2d(shown.any(1).view(-1, *z.shape[2:]).float(), 2 * margin + 1, 1, margin) > 0
            peaks = maps.cpu().masked_fill(~shown, -torch.inf).argmax(2)
            found.append((around & ~other.cpu().view_as(around), shown.any(2), peaks))
        return cls(photos, *map(torch.cat, zip(*found)))

    def approval(self) -> Tensor:
        """(photos, GRID, GRID): 0 on the looks, and 1 elsewhere."""
        return 1 - F.adaptive_max_pool2d(self.places.float(), GRID)

    def offenders(self, scanner: Scanner) -> list[int]:
        """The prototypes that mostly peak on a forbidden look in their own class, or do so in their best matches."""
        survey, classes = Survey.of(scanner, self.photos), scanner.model.prototype_classes.tolist()
        on_look, found = self.places.flatten(1).gather(1, survey.cells.long()), []
        for index, label in enumerate(classes):
            rows = (survey.labels == label).nonzero()[:, 0]
            best = survey.scores[rows, index].topk(max(1, round(_BEST_MATCHES * len(rows)))).indices
            if any(on_look[among, index].float().mean() > 0.5 for among in (rows, rows[best])):
                found.append(index)
        return found

    @torch.no_grad()
    def renew(self, scanner: Scanner) -> None:
        """After the features have changed, make each look the mean of what now stands in its places."""
        model, known = scanner.model, self.seen.any(0)
        assert model.forbidden is not None
        if not known.all():
            logger.warning("%d forbidden looks are in none of these photos, and may have drifted.", (~known).sum())
        looks, total, done = model.forbidden.cpu(), torch.zeros(()), 0
        for group, z in scanner.features(self.photos):
            rows = slice(done, done := done + len(group))
            patches = as_patches(z).cpu()[torch.arange(len(z))[:, None], self.cells[rows]]
            total = total + (patches * self.seen[rows, :, None]).sum(0)
        means = total[known] / self.seen.sum(0)[known, None]
        looks[known, :-1] = model.head.as_prototypes(means, looks[known, :-1])
        bank = looks[:, :-1].to(model.device)
        peaks = torch.cat([model.head.similarity(z, bank).amax((2, 3)).cpu() for _, z in scanner.features(self.photos)])
        for index in known.nonzero()[:, 0].tolist():
            looks[index, -1] = _level(peaks[:, index], self.seen[:, index], 0.5)
        model.forbidden = looks.to(model.device)

    def swapped(self, scanner: Scanner, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of z and labels for about `count` made-up photos, in which the looks say nothing of the class.

        A photo that shows a look gets those places from one that does not, and the other way round.
        """
        generator, showing = runtime.seeded("swapped"), self.seen.any(1)
        if showing.all() or not showing.any():
            return
        labels, pixels = scanner.labels(self.photos), scanner.loader.pixels
        for hosts in chunks([turn % len(self.photos) for turn in range(count)], scanner.batch_size):
            made = []
            for host in hosts:
                donor = int(torch.multinomial((showing != showing[host]).float(), 1, generator=generator))
                places = self.places[host if showing[host] else donor]
                region = F.interpolate(places[None, None].float(), scanner.model.img_size)[0] > 0
                made.append(pixels(self.photos[donor]).where(region, pixels(self.photos[host])))
            yield scanner.encode(scanner.inputs(torch.stack(made))), labels[list(hosts)]
