"""The photos that `predict` and `explain` are asked about."""

import logging
from pathlib import Path

from pinet_timm.data.inputs import Images, gather_photos
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError
from pinet_timm.pages.report_files import is_own_figure

logger = logging.getLogger(__name__)


def new_photos(images: Images, boxes: str | Path | None) -> list[Photo]:
    """Gather the photos, without the earlier reports and saved figures that may lie among them."""
    photos = gather_photos(images, boxes)
    kept = [photo for photo in photos if not (isinstance(photo.source, Path) and is_own_figure(photo.source))]
    if not kept:
        raise PinetError("Found no photos there, only figures that pinet wrote.")
    if len(kept) < len(photos):
        logger.info("Passing over %d figures that pinet wrote.", len(photos) - len(kept))
    return kept
