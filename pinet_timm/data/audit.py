"""The check before training: reads every photo once, and finds the unreadable, the repeated and the near-identical."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pinet_timm.data.decoding import UnreadablePhoto, to_image
from pinet_timm.data.loader import Loader, ahead
from pinet_timm.data.photos import Photo
from pinet_timm.progress import progress

logger = logging.getLogger(__name__)

BURST_SECONDS = 3
_ALIKE = 0.95
_LONGEST_BURST = 200


@dataclass
class Print:
    """What tells a photo from others.

    Attributes:
        pixels: a hash of what the model sees, so the same for a copy with other metadata.
        edges: the unit-length gradients of a thumbnail, which survive resizing and recompression.
    """

    pixels: bytes
    edges: Tensor
    taken: datetime | None


def audit(photos: Sequence[Photo], loader: Loader, skip_unreadable: bool = False) -> tuple[dict[Photo, Print], str]:
    """The print of each readable photo, and a complaint that names all the others, unless they are to be skipped."""

    def examine(photo: Photo) -> Print | UnreadablePhoto:
        try:
            view, pixels = loader.load(photo)
        except UnreadablePhoto as error:
            return error
        _ = photo.digest  # computed here, in a thread, while the file is fresh in the disk cache
        image = to_image(pixels)
        small = np.asarray(image.convert("L").resize((16, 16), Image.Resampling.BOX), dtype=np.float32)
        edges = torch.from_numpy(np.concatenate([np.diff(small, axis=0).ravel(), np.diff(small, axis=1).ravel()]))
        return Print(hashlib.sha256(image.tobytes()).digest(), F.normalize(edges, dim=0), view.taken)

    results = list(progress(ahead(examine, photos), "Checking photos", len(photos)))
    prints = {photo: result for photo, result in zip(photos, results) if isinstance(result, Print)}
    if bad := [f"\n  {result}" for result in results if isinstance(result, UnreadablePhoto)]:
        if not skip_unreadable:
            return prints, f"Cannot read {len(bad)} photos. Remove them, or pass --skip-unreadable:{''.join(bad)}"
        logger.warning("Skipping %d unreadable photos:%s", len(bad), "".join(bad))
    return prints, ""


def kin(photos: Sequence[Photo], prints: dict[Photo, Print]) -> list[list[Photo]]:
    """Families that a split must not part: near-duplicates, camera bursts within a class, and named groups."""
    from scipy.cluster.hierarchy import DisjointSet

    families = DisjointSet(range(len(photos)))
    edges = torch.stack([prints[photo].edges for photo in photos])
    for start in range(0, len(photos), 512):
        for first, second in (edges[start : start + 512] @ edges[start:].T > _ALIKE).nonzero().tolist():
            families.merge(start + first, start + second)

    first_of: dict[str, int] = {}
    for index, photo in enumerate(photos):
        if photo.group:
            families.merge(first_of.setdefault(photo.group, index), index)

    timed = sorted((photo.label, taken, i) for i, photo in enumerate(photos) if (taken := prints[photo].taken))
    bursts = [[timed[0][2]]] if timed else []
    for (label, taken, _), (next_label, next_taken, index) in pairwise(timed):
        if label != next_label or (next_taken - taken).total_seconds() > BURST_SECONDS:
            bursts.append([])
        bursts[-1].append(index)
    for burst in bursts:
        if len(burst) <= _LONGEST_BURST:  # any longer, and it is an unset clock or an export's time stamp
            for index in burst:
                families.merge(burst[0], index)
    return [[photos[index] for index in sorted(family)] for family in families.subsets()]
