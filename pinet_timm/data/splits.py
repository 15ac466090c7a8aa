"""Which photos train a model, which calibrate it, and which may score it."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pinet_timm.data.audit import Print, audit, kin
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

MIN_CLASS_PHOTOS = 2
TEST_SHARE = 0.2
# Enough held-out photos to set a threshold, at a small cost to training.
_HELD_OUT_SHARE, _HELD_OUT_FEWEST, _HELD_OUT_MOST, _ALWAYS_TRAIN = 0.05, 20, 500, 4


@dataclass
class SplitRecord:
    """Content hashes, saved with a model.

    Attributes:
        other_seen: copies of training photos, and photos that an earlier model in its line was trained on.
    """

    train: list[str] = field(default_factory=list)
    val: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    other_seen: list[str] = field(default_factory=list)

    @property
    def seen(self) -> set[str]:
        return {*self.train, *self.val, *self.other_seen}

    def also_seen(self, digests: set[str]) -> "SplitRecord":
        return replace(self, other_seen=sorted({*self.other_seen, *digests} - {*self.train, *self.val}))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), "utf-8")

    @classmethod
    def load(cls, path: Path) -> "SplitRecord":
        return cls(**json.loads(path.read_text("utf-8")))


@dataclass
class Splits:
    train: list[Photo]
    val: list[Photo]
    test: list[Photo]
    record: SplitRecord


def make_splits(
    data: Data, loader: Loader, seed: int, earlier: SplitRecord | None = None, skip_unreadable: bool = False
) -> Splits:
    """Keep the data's own split, and hold out what it lacks. One error names all that is wrong with the photos.

    `earlier` is the record of a model being fine-tuned.
    """
    prints, complaint = audit(data.photos, loader, skip_unreadable)
    try:
        splits = _split(data, prints, seed, earlier or SplitRecord())
    except PinetError as error:
        raise PinetError(f"{complaint}\n{error}".strip()) from None
    if complaint:
        raise PinetError(complaint)
    return splits


def _split(data: Data, prints: dict[Photo, Print], seed: int, earlier: SplitRecord) -> Splits:
    given = {name: [photo for photo in data.split(name) if photo in prints] for name in ("train", "val", "test", None)}
    train, val, test = given["train"] + given[None], given["val"], given["test"]
    if not train:
        raise PinetError(f"{data.name} has no training photos, only val or test ones.")
    if not test:  # a lone val/ folder is how most people name their test photos
        val, test = [], val
    train = _without_copies(train, prints)
    families = kin(train, prints)
    if not test:
        want = {label: round(count * TEST_SHARE) for label, count in Counter(p.label for p in train).items()}
        test, families = _hold_out(families, want, seed, set(earlier.test), earlier.seen, MIN_CLASS_PHOTOS)
    trained = {prints[photo].pixels for family in families for photo in family}
    val = [photo for photo in val if prints[photo].pixels not in trained]
    if not val:
        fitted = {*earlier.train, *earlier.other_seen}
        val, families = _hold_out(families, _calibration_quota(families), seed, set(earlier.val), fitted, _ALWAYS_TRAIN)
    # In order of content, so that renaming files changes nothing.
    train = sorted((photo for family in families for photo in family), key=lambda photo: photo.digest)
    _check_classes(data, train)

    used = {prints[photo].pixels for photo in train + val}
    seen = earlier.seen | {photo.digest for photo, mark in prints.items() if mark.pixels in used}
    if leaked := [photo.name for photo in test if photo.digest in seen]:
        logger.warning(
            "%d test photos are also training photos, and will not be scored: %s", len(leaked), listing(leaked)
        )
    test = [photo for photo in test if photo.digest not in seen]
    record = SplitRecord(*([photo.digest for photo in photos] for photos in (train, val, test)))
    return Splits(train, val, test, record.also_seen(seen))


def _without_copies(photos: list[Photo], prints: dict[Photo, Print]) -> list[Photo]:
    first: dict[tuple[bytes, str], Photo] = {}
    for photo in sorted(photos, key=lambda photo: photo.digest):
        first.setdefault((prints[photo].pixels, photo.label), photo)
    labels = Counter(pixels for pixels, _ in first)
    if torn := sorted(photo.name for (pixels, _), photo in first.items() if labels[pixels] > 1):
        logger.warning("The same photo is in several classes, so it is left out: %s", listing(torn))
    return [photo for (pixels, _), photo in first.items() if labels[pixels] == 1]


def _calibration_quota(families: list[list[Photo]]) -> dict[str, int]:
    """How many photos each class gives up: in proportion, and in whole photos that add up to the total."""
    sizes = Counter(photo.label for family in families for photo in family)
    total = sizes.total()
    wanted = min(max(total * _HELD_OUT_SHARE, _HELD_OUT_FEWEST), total * TEST_SHARE, _HELD_OUT_MOST)
    quota, passed = {}, 0
    for label, size in sorted(sizes.items()):
        quota[label] = round((passed + size) * wanted / total) - round(passed * wanted / total)
        passed += size
    return quota


def _hold_out(
    families: list[list[Photo]], want: dict[str, int], seed: int, first: set[str], never: set[str], keep: int
) -> tuple[list[Photo], list[list[Photo]]]:
    """Take whole families until each class has about what we `want`, leaving each at least `keep` photos."""

    def lot(family: list[Photo]) -> tuple[bool, bytes]:
        digests = {photo.digest for photo in family}
        return not digests & first, hashlib.sha256(f"{seed}{min(digests)}".encode()).digest()

    left = Counter(photo.label for family in families for photo in family)
    taken: Counter[str] = Counter()
    held: list[Photo] = []
    rest = []
    for family in sorted(families, key=lot):
        adds = Counter(photo.label for photo in family)
        # A large family is worth overshooting for, as long as the class has nothing else and keeps the larger part.
        closer = sum(abs(want[c] - taken[c]) - abs(want[c] - taken[c] - n) for c, n in adds.items()) > 0
        needed = (
            all(want[c] and not taken[c] and 2 * n <= left[c] for c, n in adds.items()) and keep == MIN_CLASS_PHOTOS
        )
        spare = all(left[label] - count >= keep for label, count in adds.items())
        if (closer or needed) and spare and not any(photo.digest in never for photo in family):
            held += family
            taken += adds
            left -= adds
        else:
            rest.append(family)
    return held, rest


def _check_classes(data: Data, train: Sequence[Photo]) -> None:
    sizes = Counter(photo.label for photo in train)
    if small := [name for name in data.classes if sizes[name] < MIN_CLASS_PHOTOS]:
        raise PinetError(
            f"Each class needs at least {MIN_CLASS_PHOTOS} different training photos. These have fewer: "
            f"{listing(small, 50)}. Add photos, or remove the classes."
        )
    if len(sizes) < 2:
        raise PinetError(f"Training needs at least 2 classes, and {data.name} has only {listing(sizes)}.")


def photos_to_score(data: Data, records: Sequence[SplitRecord | None], unseen: bool = False) -> list[Photo]:
    """The data's test photos, less any that a model with one of these `records` has trained on.

    With `unseen`, the user vouches that unsplit data is new to a model that has no record.
    """
    known = [record for record in records if record is not None]
    seen = set().union(*(record.seen for record in known))
    photos = data.split("test") or data.split("val")
    if not photos:
        if len(known) < len(records) and not unseen:
            raise PinetError(
                f"{data.name} has no test split, and the model has no record of its training photos. "
                "If it was trained on none of these, pass --unseen."
            )
        photos = data.photos
        digests = {digest_or_none(photo) for photo in photos}
        held_out = digests & {digest for record in known for digest in record.test}
        if digests & seen and held_out:
            # The training folder itself. Photos added since may be close kin of training photos.
            photos = list({photo.digest: photo for photo in photos if digest_or_none(photo) in held_out}.values())
    fresh = [photo for photo in photos if digest_or_none(photo) not in seen]
    if not fresh:
        raise PinetError(f"The model was trained on every photo in {data.name} that could be scored.")
    if len(fresh) < len(photos):
        logger.warning("Not scoring %d photos that the model was trained on.", len(photos) - len(fresh))
    return fresh


def photos_to_report_on(data: Data, record: SplitRecord | None) -> list[Photo]:
    """As `photos_to_score`, for work that can do without test photos."""
    try:
        return photos_to_score(data, [record])
    except PinetError:
        return []


def photos_to_learn_from(data: Data, record: SplitRecord | None) -> tuple[list[Photo], list[Photo]]:
    """A trained model's training and held-out photos within `data`; never test photos."""
    photos = data.split("train", "val", None)
    if record is not None:
        by_digest = {digest_or_none(photo): photo for photo in photos}
        train, val = ([by_digest[key] for key in keys if key in by_digest] for keys in (record.train, record.val))
        if train:
            return train, val
        tested = set(record.test)
        photos = [photo for photo in photos if digest_or_none(photo) not in tested]
    train = [photo for photo in photos if photo.split != "val"]
    if not train:
        raise PinetError(f"{data.name} has no training photos.")
    return train, [photo for photo in photos if photo.split == "val" and data.split("test")]


def digest_or_none(photo: Photo) -> str | None:
    """A missing file is reported later, with the other unreadable ones."""
    try:
        return photo.digest
    except OSError:
        return None
