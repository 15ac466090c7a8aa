"""Unlabelled photos, as `predict` and `explain` are given them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from pinet_timm.data.decoding import UnreadablePhoto, from_image
from pinet_timm.data.files import Tree
from pinet_timm.data.loader import ahead
from pinet_timm.data.masks import take_masks
from pinet_timm.data.names import NameFinder
from pinet_timm.data.photos import Box, Photo
from pinet_timm.data.tables import CORNERS, IMAGE_COLUMN, read_table
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

ImageLike = str | Path | Image.Image | Photo
Images = ImageLike | Iterable[ImageLike]
OnError = Callable[[UnreadablePhoto], None] | None


def gather_photos(images: Images, boxes: str | Path | None = None) -> list[Photo]:
    """Collect files, whole folders and Pillow images, with their boxes from the table `boxes`."""
    photos: list[Photo] = []
    for item in [images] if isinstance(images, ImageLike) else images:
        if isinstance(item, Photo):
            photos.append(item)
        elif isinstance(item, Image.Image):
            photos.append(from_image(item))
        else:
            path = Path(item).expanduser()
            photos += [Photo(str(file), file) for file in (_photos_in(path) if path.is_dir() else [path])]
    if not photos:
        raise PinetError("Found no photos there.")
    return _with_boxes(photos, Path(boxes)) if boxes else photos


def _photos_in(folder: Path) -> list[Path]:
    """Return the photos below `folder`, without their masks or our own outputs."""
    tree = Tree(folder)
    with suppress(PinetError):  # Where it is unclear, one prediction too many does no harm.
        if masks := take_masks(tree):
            logger.warning("Left out the masks %s.", listing(masks, 3))
    return list(tree.images.values())


def _with_boxes(photos: list[Photo], table: Path) -> list[Photo]:
    names = [str(photo.source.absolute()) if isinstance(photo.source, Path) else photo.name for photo in photos]
    unique = list(dict.fromkeys(names))
    finder = NameFinder(unique)
    found: dict[str, Box] = {}
    for row in read_table(table, {"image": IMAGE_COLUMN, **CORNERS}):
        x0, y0, x1, y1 = map(row.number, CORNERS)
        if x1 - x0 < 1 or y1 - y0 < 1:
            raise row.error("x1 and y1 must be greater than x0 and y0. They are the far corner in pixels, not a size.")
        typed = row.cells["image"]
        index = finder.find(typed)
        index = finder.find(str(Path(typed).absolute())) if index is None else index
        if index is not None and found.setdefault(unique[index], (x0, y0, x1, y1)) != (x0, y0, x1, y1):
            raise row.error(f"{typed} has another box further up.")
    # A photo with no box is reported with the unreadable ones, so that the others are still done.
    return [replace(photo, box=found.get(name, (0, 0, 0, 0))) for photo, name in zip(photos, names)]


def readable_batches[T](
    photos: Sequence[Photo], load: Callable[[Photo], T], size: int, on_error: OnError
) -> Iterator[list[tuple[Photo, T]]]:
    """Yield batches of photos with what `load` gives. Unreadable ones go to `on_error`, or raise without it."""

    def attempt(photo: Photo) -> T | UnreadablePhoto:
        try:
            return load(photo)
        except UnreadablePhoto as error:
            return error

    batch = []
    for photo, result in zip(photos, ahead(attempt, photos, 2 * size)):
        if not isinstance(result, UnreadablePhoto):
            batch.append((photo, result))
        elif on_error:
            on_error(result)
        else:
            raise result
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
