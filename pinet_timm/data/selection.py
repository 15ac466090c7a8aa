"""Picks from a data set the photos that a trained model may be scored on, or may learn more from."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from pinet_timm.data.audit import audit, complaint_about
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.errors import PinetError

logger = logging.getLogger(__name__)


def photos_to_score(
    data: Data,
    records: Sequence[SplitRecord | None],
    unseen: bool = False,
    loader: Loader | None = None,
    skip_unreadable: bool = False,
) -> list[Photo]:
    """Return the data's readable test photos, less any that a model with one of these `records` has seen.

    Args:
        unseen: the user vouches that unsplit data is new to a model whose training photos are not all known.
        loader: the model's own, which then need not decode the photos again.
    """
    known = [record for record in records if record is not None]
    given = data.split("test") or data.split("val")
    if not given and not unseen and not all(record and record.complete for record in records):
        raise PinetError(
            f"{data.name} has no test split, and there is no record of the photos that the model, or the one that it "
            "was fine-tuned from, was trained on. If none of them is here, pass --unseen."
        )
    photos = given or data.photos
    trained: set[Photo] = set()
    held_out: set[Photo] = set()
    for record in known:
        trained |= _unchanged(data.photos if any(photo.group for photo in photos) else photos, record, record.seen)
    identities, unreadable = audit([photo for photo in photos if photo not in trained], loader or _any_loader())
    for record in known:
        trained |= record.among(identities, record.seen)
        held_out |= record.among(identities, record.test)
    if not given and trained and held_out:
        # This is the training folder itself. Photos that were added since may be from the same bursts or groups.
        photos = list({photo.digest: photo for photo in photos if photo in held_out}.values())
    if complaint := complaint_about([unreadable[photo] for photo in photos if photo in unreadable], skip_unreadable):
        raise PinetError(complaint)
    if not (photos := [photo for photo in photos if photo not in unreadable]):
        raise PinetError("None of the test photos can be read.")

    groups = {photo.group for photo in trained if photo.group and not (given and photo.split == given[0].split)}
    fresh = [photo for photo in photos if photo not in trained and photo.group not in groups]
    for record in known:
        copies = record.copies({photo: identities[photo] for photo in fresh})
        fresh = [photo for photo in fresh if photo not in copies]
    if not fresh:
        raise PinetError(
            f"The model was trained on every photo in {data.name} that could be scored, or on its copy or its group."
        )
    if left_out := len(photos) - len(fresh):
        logger.warning("Not scoring %d photos: the model was trained on them, their copies or their groups.", left_out)
    return fresh


def photos_to_report_on(data: Data, record: SplitRecord | None, loader: Loader | None = None) -> list[Photo]:
    """Return what `photos_to_score` does, or no photos where it would refuse. Some work can do without them."""
    try:
        return photos_to_score(data, [record], loader=loader, skip_unreadable=True)
    except PinetError:
        return []


def photos_to_learn_from(data: Data, record: SplitRecord | None) -> tuple[list[Photo], list[Photo]]:
    """Return a trained model's training and held-out photos within `data`. Its test photos are never among them."""
    photos = data.split("train", "val", None)
    if record is not None:
        unchanged = _unchanged(photos, record, set(record.files.values()))
        changed, _ = audit([photo for photo in photos if photo not in unchanged], _any_loader())
        names = {photo: record.files[photo.file_digest] for photo in unchanged} | {p: p.digest for p in changed}
        by_name = {names[photo]: photo for photo in photos if photo in names}
        train, val = ([by_name[name] for name in side if name in by_name] for side in (record.train, record.val))
        if train:
            return train, val
        tested = set(record.test)
        photos = [photo for photo in photos if names.get(photo) not in tested]
    train = [photo for photo in photos if photo.split != "val"]
    if not train:
        raise PinetError(f"{data.name} has no training photos.")
    return train, data.split("test") and [photo for photo in photos if photo.split == "val"]


def _unchanged(photos: Sequence[Photo], record: SplitRecord, names: set[str]) -> set[Photo]:
    """Return the photos whose very files the record lists under `names`. This decodes none of them."""
    found = set()
    for photo in photos:
        with suppress(OSError):  # A missing file is reported later, with the other unreadable ones.
            if (name := record.files.get(photo.file_digest, "")) in names:
                found.add(photo)
                if name != photo.file_digest:  # A record of format 1 does not know the hash of the pixels.
                    photo.remember(name, photo.file_digest)
    return found


def _any_loader() -> Loader:
    return Loader((224, 224), cache_mb=0)
