"""The check before training or scoring, which decodes and identifies every photo once."""

import logging
from collections.abc import Sequence

from pinet_timm import runtime
from pinet_timm.data.decoding import UnreadablePhoto
from pinet_timm.data.identity import Identity
from pinet_timm.data.loader import Loader, ahead
from pinet_timm.data.photos import Photo
from pinet_timm.data.scale import PixelScale, choose_scale
from pinet_timm.progress import progress

logger = logging.getLogger(__name__)


def audit(photos: Sequence[Photo], loader: Loader) -> tuple[dict[Photo, Identity], dict[Photo, str]]:
    """Return the identity of each readable photo, and what is wrong with each other one. Processes share the work."""

    def examine(photo: Photo) -> tuple[Identity, str] | str:
        try:
            return loader.examine(photo)
        except UnreadablePhoto as error:
            return str(error)

    mine = runtime.my_share(photos)
    identities, unreadable = {}, {}
    for photo, result in zip(photos, runtime.from_all([*progress(ahead(examine, mine), "Checking photos", len(mine))])):
        if isinstance(result, str):
            unreadable[photo] = result
        else:
            identities[photo] = result[0]
            photo.remember(result[0].digest, result[1])
    return identities, unreadable


def fit_scale(photos: Sequence[Photo], loader: Loader) -> PixelScale:
    """Give a new `loader` the pixel scale of the training `photos`, where `make_splits` is not used. Returns it."""
    loader.scale = None
    loader.scale = choose_scale(identity.levels for identity in audit(photos, loader)[0].values())
    return loader.scale


def complaint_about(unreadable: Sequence[str], skip: bool) -> str:
    """Return an error message that names all unreadable photos. If they are to be skipped, warn instead."""
    lines = "".join(f"\n  {problem}" for problem in unreadable)
    if lines and skip:
        logger.warning("Skipping %d unreadable photos:%s", len(unreadable), lines)
    elif lines:
        return f"Cannot read {len(unreadable)} photos. Remove them, or pass --skip-unreadable:{lines}"
    return ""
