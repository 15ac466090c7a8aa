"""The one pass that runs photos through a model for their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.loader import Loader, chunks, normalise
from pinet_timm.data.photos import Photo, label_indices
from pinet_timm.errors import PinetError
from pinet_timm.models.backbone import landmark_levels
from pinet_timm.models.network import PrototypeNet
from pinet_timm.progress import progress


@dataclass
class Memo:
    """Each photo's backbone maps at `levels`, for as many as fit. It holds only while the backbone is unchanged."""

    levels: list[int]
    room: int = 256 * 2**20
    maps: dict[tuple[Photo, str], list[Tensor]] = field(default_factory=dict)


@dataclass
class Scanner:
    """A model in evaluation mode, with its way of loading photos and its precision."""

    model: PrototypeNet
    loader: Loader
    precision: str = "fp32"
    memo: Memo | None = None

    @classmethod
    def for_data(
        cls, model: PrototypeNet, photos: Sequence[Photo], precision: str = "fp32", already_cropped: bool = False
    ) -> "Scanner":
        """Crops `photos` as the model was trained."""
        crop = model.record.crop == "box" and not already_cropped
        if crop and not all(photo.box for photo in photos):
            raise PinetError(
                "This model was trained on box crops, and these photos have no boxes. Pass --already-cropped if they "
                "are crops; predict and explain also take --boxes FILE."
            )
        return cls(model, Loader(model.img_size, crop), precision)

    @property
    def batch_size(self) -> int:
        # On a CPU, larger batches fall out of the cache and are slower.
        return 16 if self.model.device.type == "cpu" else 64

    def exact(self) -> "Scanner":
        return replace(self, precision="fp32")

    def remembering(self) -> "Scanner":
        """One that runs the backbone once on each photo, for this model and for any fused neck on that backbone."""
        return replace(self, memo=Memo([*{*self.model.levels, *landmark_levels(self.model.backbone)}]))

    def labels(self, photos: Sequence[Photo]) -> Tensor:
        return torch.tensor(label_indices(photos, self.model.label_names), dtype=torch.long)

    def by_class(self, photos: Sequence[Photo]) -> list[list[Photo]]:
        groups: list[list[Photo]] = [[] for _ in range(self.model.num_classes)]
        for photo, label in zip(photos, self.labels(photos).tolist()):
            groups[label].append(photo)
        return groups

    def inputs(self, pixels: Tensor) -> Tensor:
        return normalise(pixels.to(self.model.device, non_blocking=True), self.model.pretrained_cfg)

    @torch.no_grad()
    def backbone_maps(self, x: Tensor, levels: Sequence[int] = ()) -> list[Tensor]:
        self.model.eval()
        with runtime.autocast(self.precision, x.device):
            return self.model.backbone_maps(x, levels or self.model.levels)

    @torch.no_grad()
    def encode(self, x: Tensor) -> Tensor:
        """z for a normalised input."""
        return self.model.fuse(self.backbone_maps(x))

    def clean_maps(self, photos: Sequence[Photo], pixels: Tensor) -> list[Tensor]:
        """`backbone_maps` for unchanged photos."""
        if (memo := self.memo) is None:
            return self.backbone_maps(self.inputs(pixels))
        keys = [(photo, self.precision) for photo in photos]
        found = {key: memo.maps[key] for key in keys if key in memo.maps}
        if new := [index for index, key in enumerate(keys) if key not in found]:
            maps = self.backbone_maps(self.inputs(pixels[new]), memo.levels)
            found |= {keys[index]: [level[row : row + 1] for level in maps] for row, index in enumerate(new)}
            memo.room -= sum(level.nbytes for level in maps)
            if memo.room >= 0:
                memo.maps |= found
        return [torch.cat([found[key][memo.levels.index(level)] for key in keys]) for level in self.model.levels]

    @torch.no_grad()
    def clean_features(self, photos: Sequence[Photo], pixels: Tensor) -> Tensor:
        return self.model.fuse(self.clean_maps(photos, pixels))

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
        """(photos, prototypes): each peak similarity, with the work shared among processes."""
        mine = runtime.my_share(photos)
        # Allocated once: small results kept between large maps would stop the heap from reusing their room.
        scores = torch.empty(len(mine), len(self.model.prototype_classes))
        for (_, z), rows in zip(self.features(mine, what), scores.split(self.batch_size)):
            rows.copy_(self.model.compare(z).amax((2, 3)))
        return runtime.joined([scores]).to(self.model.device)


def as_patches(z: Tensor) -> Tensor:
    """(batch, channels, h, w) as (batch, cells, channels)."""
    return z.flatten(2).transpose(1, 2)
