"""Sorts photos into families, which a split must not part."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from pinet_timm.data.identity import Identity
from pinet_timm.data.photos import Photo

BURST_SECONDS = 3
_LONGEST_BURST = 200  # A longer one comes from an unset clock or an export's time stamp.

Family = list[Photo]


def find_families(
    photos: Sequence[Photo], identities: Mapping[Photo, Identity], copies: Iterable[Sequence[int]]
) -> list[Family]:
    """Join the pairs of places in `copies`, the photos of each named group, and camera bursts within a class."""
    from scipy.cluster.hierarchy import DisjointSet

    families = DisjointSet(range(len(photos)))
    for pair in (*copies, *_in_one_burst(photos, identities)):
        families.merge(*pair)
    first_of: dict[str, int] = {}
    for place, photo in enumerate(photos):
        if photo.group:
            families.merge(first_of.setdefault(photo.group, place), place)
    return [[photos[place] for place in sorted(family)] for family in families.subsets()]


def _in_one_burst(photos: Sequence[Photo], identities: Mapping[Photo, Identity]) -> Iterator[tuple[int, int]]:
    timed = sorted((photo.label, taken, i) for i, photo in enumerate(photos) if (taken := identities[photo].taken))
    bursts = [[timed[0][2]]] if timed else []
    for (label, taken, _), (next_label, next_taken, place) in pairwise(timed):
        if label != next_label or (next_taken - taken).total_seconds() > BURST_SECONDS:
            bursts.append([])
        bursts[-1].append(place)
    for burst in bursts:
        if len(burst) <= _LONGEST_BURST:
            yield from pairwise(burst)
