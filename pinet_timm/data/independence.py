"""Which photos count as separate cases in a statistic."""

from collections.abc import Sequence

from pinet_timm.data.audit import audit
from pinet_timm.data.families import find_families
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Photo
from pinet_timm.data.split_rules import Rules


def family_numbers(photos: Sequence[Photo], loader: Loader) -> list[int]:
    """Number each photo's family from 0: a named group, copies and a camera burst are each one case, not several.

    The numbers depend on the photos' content, and not on their order.
    """
    identities, _ = audit(photos, loader)
    readable = sorted(identities, key=lambda photo: photo.digest)
    families = find_families(readable, identities, Rules(identities, loader).copies(readable)) if readable else []
    families += [[photo] for photo in photos if photo not in identities]
    numbers = {photo: number for number, family in enumerate(families) for photo in family}
    return [numbers[photo] for photo in photos]
