"""The judgements that a split rests on: which photos are the same, which are copies, and in what order they come."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from pinet_timm.data.annotations import crop_box
from pinet_timm.data.copies import find_copies, signatures
from pinet_timm.data.decoding import to_image
from pinet_timm.data.identity import Identity, short_hash
from pinet_timm.data.loader import Loader, ahead
from pinet_timm.data.photos import Photo
from pinet_timm.data.split_record import SplitRecord


class Rules:
    """Photos are known by their pixels."""

    def __init__(self, identities: Mapping[Photo, Identity], loader: Loader) -> None:
        self.identities, self.loader = identities, loader

    def name(self, photo: Photo) -> str:
        """Return the hash that orders the photos and draws their lots."""
        return photo.digest

    def shown(self, photo: Photo) -> Hashable:
        """Return a value that is equal for photos that show the model the very same thing."""
        return photo.digest, crop_box(photo) if self.loader.crop else None

    def copies(self, photos: Sequence[Photo]) -> Iterable[Sequence[int]]:
        """Return the pairs of places in `photos` that are copies of each other."""
        thumbnails = [self.identities[photo].thumbnail for photo in photos]
        return find_copies(thumbnails, signatures(thumbnails), themselves=True)

    def seen_before(self, photos: Sequence[Photo], earlier: SplitRecord) -> set[Photo]:
        """Return the photos that the model being fine-tuned has seen."""
        return earlier.copies({photo: self.identities[photo] for photo in photos})

    def leaked(self, val: Sequence[Photo], train: Sequence[Photo]) -> set[Photo]:
        """Return the photos of a given `val` split that are too close to training photos to calibrate on."""
        groups = {photo.group for photo in train if photo.group}
        trained = SplitRecord().with_seen({photo: self.identities[photo] for photo in train if val})
        return self.seen_before(val, trained) | {photo for photo in val if photo.group in groups}


class Format1Rules(Rules):
    """Photos are known by their bytes. A run of format 1 can be resumed only on the split that this gives."""

    def name(self, photo: Photo) -> str:
        return photo.file_digest

    def shown(self, photo: Photo) -> Hashable:
        return short_hash(self.loader.pixels(photo).numpy().tobytes())

    def copies(self, photos: Sequence[Photo]) -> Iterable[Sequence[int]]:
        edges = torch.stack(list(ahead(self._edges, photos)))
        for start in range(0, len(photos), 512):
            yield from ((edges[start : start + 512] @ edges[start:].T > 0.95).nonzero() + start).tolist()

    def seen_before(self, photos: Sequence[Photo], earlier: SplitRecord) -> set[Photo]:
        return earlier.among(photos, earlier.seen)

    def leaked(self, val: Sequence[Photo], train: Sequence[Photo]) -> set[Photo]:
        trained = set(map(self.shown, train))
        return {photo for photo in val if self.shown(photo) in trained}

    def _edges(self, photo: Photo) -> torch.Tensor:
        grey = to_image(self.loader.pixels(photo)).convert("L")
        small = np.asarray(grey.resize((16, 16), Image.Resampling.BOX), dtype=np.float32)
        return F.normalize(torch.from_numpy(np.concatenate([np.diff(small, axis=i).ravel() for i in (0, 1)])), dim=0)
