"""The one pass that runs photos through a model for their features."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.loader import Loader, chunks, normalise
from pinet_timm.data.photos import Photo, label_indices
from pinet_timm.devices import exact_convolutions, send
from pinet_timm.errors import PinetError
from pinet_timm.models.backbone import landmark_levels
from pinet_timm.models.network import PrototypeNet
from pinet_timm.progress import progress


@dataclass
class MapCache:
    """Each photo's backbone maps at `levels`, for as many as fit. It holds only while the backbone is unchanged."""

    levels: list[int]
    room: int = 768 * 2**20
    maps: dict[tuple[Photo, str], list[Tensor]] = field(default_factory=dict)


@dataclass
class Scanner:
    """A model with its way of loading photos and its precision. It runs the model in evaluation mode."""

    model: PrototypeNet
    loader: Loader
    precision: str = "fp32"
    cache: MapCache | None = None

    @classmethod
    def for_data(
        cls, model: PrototypeNet, photos: Sequence[Photo], precision: str = "fp32", already_cropped: bool = False
    ) -> Scanner:
        """Crops `photos` as the model was trained."""
        crop = model.record.crop == "box" and not already_cropped
        if crop and not all(photo.annotated for photo in photos):
            raise PinetError(
                "This model was trained on box crops, and these photos have no boxes. Pass --already-cropped if they "
                "are crops; predict and explain also take --boxes FILE."
            )
        return cls(model, Loader(model.img_size, crop, scale=model.record.pixel_scale), precision)

    @property
    def batch_size(self) -> int:
        # On a CPU, larger batches fall out of the cache and are slower. Larger inputs get smaller batches.
        most = 16 if self.model.device.type == "cpu" else 64
        return max(1, min(most, most * 224**2 // math.prod(self.model.img_size)))

    def exact(self) -> Scanner:
        return replace(self, precision="fp32")

    def with_cache(self) -> Scanner:
        """A scanner that runs the backbone only once a photo, for this model and any fused neck on its backbone."""
        return replace(self, cache=MapCache([*{*self.model.levels, *landmark_levels(self.model.backbone)}]))

    def labels(self, photos: Sequence[Photo]) -> Tensor:
        return torch.tensor(label_indices(photos, self.model.label_names), dtype=torch.long)

    def by_class(self, photos: Sequence[Photo]) -> list[list[Photo]]:
        groups: list[list[Photo]] = [[] for _ in range(self.model.num_classes)]
        for photo, label in zip(photos, self.labels(photos).tolist()):
            groups[label].append(photo)
        return groups

    def sample(self, photos: Sequence[Photo], count: int, seed: int = 0) -> list[Photo]:
        """Up to `count` of `photos` at random, with the classes taking turns."""
        order = torch.randperm(len(photos), generator=runtime.seeded(seed, "sample")).tolist()
        turns = {label: itertools.count() for label in {photo.label for photo in photos}}
        return sorted((photos[index] for index in order), key=lambda photo: next(turns[photo.label]))[:count]

    def inputs(self, pixels: Tensor) -> Tensor:
        return normalise(send(pixels, self.model.device), self.model.pretrained_cfg)

    @torch.no_grad()
    def backbone_maps(self, x: Tensor, levels: Sequence[int] = ()) -> list[Tensor]:
        """The backbone's maps for a normalised input, in smaller batches if the device runs out of memory."""
        try:
            with evaluation_mode(self.model), runtime.autocast(self.precision, x.device), exact_convolutions():
                return self.model.backbone_maps(x, levels or self.model.levels)
        except torch.OutOfMemoryError:
            if len(x) == 1:
                raise
        return [torch.cat(level) for level in zip(*(self.backbone_maps(half, levels) for half in x.chunk(2)))]

    @torch.no_grad()
    @exact_convolutions()
    def fuse(self, maps: Sequence[Tensor]) -> Tensor:
        return self.model.fuse(maps)

    def encode(self, x: Tensor) -> Tensor:
        """z for a normalised input."""
        return self.fuse(self.backbone_maps(x))

    def clean_maps(self, photos: Sequence[Photo], pixels: Tensor) -> list[Tensor]:
        """`backbone_maps` for unchanged photos."""
        if (cache := self.cache) is None:
            return self.backbone_maps(self.inputs(pixels))
        keys = [(photo, self.precision) for photo in photos]
        found = {key: cache.maps[key] for key in keys if key in cache.maps}
        if new := [index for index, key in enumerate(keys) if key not in found]:
            maps = self.backbone_maps(self.inputs(pixels[new]), cache.levels)
            found |= {keys[index]: [level[row : row + 1] for level in maps] for row, index in enumerate(new)}
            cache.room -= sum(level.nbytes for level in maps)
            if cache.room >= 0:
                cache.maps |= found
        return [torch.cat([found[key][cache.levels.index(level)] for key in keys]) for level in self.model.levels]

    def clean_features(self, photos: Sequence[Photo], pixels: Tensor) -> Tensor:
        return self.fuse(self.clean_maps(photos, pixels))

    def batches(self, photos: Sequence[Photo], what: str | None = None) -> Iterator[tuple[Sequence[Photo], Tensor]]:
        """Each batch's photos and uint8 pixels, with a progress bar if `what` names one."""
        groups = chunks(photos, self.batch_size)
        stream = zip(groups, self.loader.batches(groups))
        yield from progress(stream, what, len(groups)) if what else stream

    def features(self, photos: Sequence[Photo], what: str | None = None) -> Iterator[tuple[Sequence[Photo], Tensor]]:
        """Each batch's photos and z, (batch, channels, h, w)."""
        for group, pixels in self.batches(photos, what):
            yield group, self.clean_features(group, pixels)

    @torch.no_grad()
    def scores(self, photos: Sequence[Photo], what: str | None = None) -> Tensor:
        """(photos, prototypes): every score, with the work shared among processes."""
        mine = runtime.my_share(photos)
        # Allocated once: small results kept between large maps would stop the heap from reusing their room.
        scores = torch.empty(len(mine), len(self.model.prototype_classes))
        for (_, z), rows in zip(self.features(mine, what), scores.split(self.batch_size)):
            rows.copy_(self.model.scores(z))
        return runtime.joined([scores]).to(self.model.device)


@contextmanager
def evaluation_mode(model: PrototypeNet) -> Iterator[None]:
    """Afterwards, each module is in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def as_patches(z: Tensor) -> Tensor:
    """(batch, channels, h, w) as (batch, cells, channels)."""
    return z.flatten(2).transpose(1, 2)
