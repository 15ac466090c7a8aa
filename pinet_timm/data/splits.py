"""Decides which photos train a model, which calibrate it, and which are kept to score it."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from pinet_timm.data.annotations import crop_box
from pinet_timm.data.audit import audit, complaint_about
from pinet_timm.data.families import Family, find_families
from pinet_timm.data.identity import short_hash
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.scale import choose_scale
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.data.split_rules import Format1Rules, Rules
from pinet_timm.errors import PinetError, listing

logger = logging.getLogger(__name__)

MIN_CLASS_PHOTOS = 2
TEST_SHARE = 0.2
# Enough held-out photos to set a threshold, at a small cost to training.
_HELD_OUT_SHARE, _HELD_OUT_FEWEST, _HELD_OUT_MOST, _ALWAYS_TRAIN = 0.05, 20, 500, 4


@dataclass
class Splits:
    """A run's photos. `key` is a hash of all that training depends on: the photos, their order, labels and boxes."""

    train: list[Photo]
    val: list[Photo]
    test: list[Photo]
    record: SplitRecord
    key: str


def make_splits(
    data: Data,
    loader: Loader,
    seed: int,
    earlier: SplitRecord | None = None,
    skip_unreadable: bool = False,
    format_version: int = 2,
) -> Splits:
    """Keep the data's own split, and hold out what it lacks. One error names all that is wrong with the photos.

    Args:
        loader: it keeps the decoded photos, and its `scale` is set to that of the training photos.
        earlier: the record of a model being fine-tuned, or `SplitRecord(complete=False)` if that model has none.
        format_version: 1 gives the split, order and pixels that a run of that format had, so that it can be resumed.
    """
    inherited, loader.scale = loader.scale or {}, None
    identities, unreadable = audit(data.photos, loader)
    complaint = complaint_about(list(unreadable.values()), skip_unreadable)
    rules = (Format1Rules if format_version == 1 else Rules)(identities, loader)
    try:
        splits = split_photos(data, rules, seed, earlier or SplitRecord())
    except PinetError as error:
        raise PinetError(f"{complaint}\n{error}".strip()) from None
    if complaint:
        raise PinetError(complaint)
    if format_version > 1:
        loader.scale = inherited | choose_scale(identities[photo].levels for photo in splits.train)
    return splits


def split_photos(data: Data, rules: Rules, seed: int, earlier: SplitRecord) -> Splits:
    """Do the work of `make_splits` on photos that have been checked."""
    train, val, test = (
        [photo for photo in data.split(*names) if photo in rules.identities]
        for names in (("train", None), ("val",), ("test",))
    )
    if not train:
        raise PinetError(f"{data.name} has no training photos, only val or test ones. --ignore-splits uses them.")
    if not test:  # A lone val/ folder is how most people name their test photos.
        val, test = [], val
    train = _without_repeats(train, rules)
    _check_classes(data, train)
    val_leaks = rules.leaked(val, train)
    val = [photo for photo in val if photo not in val_leaks]
    if not (test and val):
        families = find_families(train, rules.identities, rules.copies(train))
        seen = rules.seen_before(train, earlier)
        tested, calibrated = (earlier.among(train, names) for names in (earlier.test, earlier.val))
        if not test:
            want = {label: round(count * TEST_SHARE) for label, count in Counter(p.label for p in train).items()}
            test, families = _hold_out(families, want, seed, rules.name, tested, seen, MIN_CLASS_PHOTOS)
        if not val:
            want = _calibration_quota(families)
            val, families = _hold_out(families, want, seed, rules.name, calibrated, seen - calibrated, _ALWAYS_TRAIN)
        kept = {photo for family in families for photo in family}
        train = [photo for photo in train if photo in kept]

    box = crop_box if rules.loader.crop else lambda photo: photo.box
    content = [[(rules.name(photo), photo.label, box(photo)) for photo in photos] for photos in (train, val)]
    record, test = _record(train, val, test, rules, earlier)
    return Splits(train, val, test, record, short_hash(repr(content).encode()))


def _record(
    train: list[Photo], val: list[Photo], test: list[Photo], rules: Rules, earlier: SplitRecord
) -> tuple[SplitRecord, list[Photo]]:
    """Return the record of a split, and those of its test photos that may be scored."""
    identities = rules.identities
    inherited = earlier.seen | {photo.digest for photo in earlier.among(identities, earlier.seen)}
    record = SplitRecord(
        train=[photo.digest for photo in train],
        val=[photo.digest for photo in val],
        other_seen=sorted(inherited),
        files=earlier.files | {photo.file_digest: photo.digest for photo in identities},
        signatures=earlier.signatures,
        complete=earlier.complete,
    ).with_seen({photo: identities[photo] for photo in train + val})
    copies = record.copies({photo: identities[photo] for photo in test})
    groups = {photo.group for photo in train + val if photo.group}
    related = {photo for photo in test if photo.group in groups}
    for photos, why in ((copies, "are training photos or copies of them"), (related, "share a group with training")):
        if photos:
            names = listing(sorted(photo.name for photo in photos))
            logger.warning("%d test photos %s, and will not be scored: %s", len(photos), why, names)
    barred = {photo.digest for photo in copies | related}
    test = [photo for photo in test if photo.digest not in barred]
    record.other_seen = sorted({*record.other_seen, *barred} - {*record.train, *record.val})
    record.test = [photo.digest for photo in test]
    return record, test


def _without_repeats(photos: list[Photo], rules: Rules) -> list[Photo]:
    """Keep each photo once, in order of content, so that renaming files changes nothing."""
    first: dict[tuple[Hashable, str], Photo] = {}
    for photo in sorted(photos, key=rules.name):
        first.setdefault((rules.shown(photo), photo.label), photo)
    labels = Counter(shown for shown, _ in first)
    if torn := sorted(photo.name for (shown, _), photo in first.items() if labels[shown] > 1):
        logger.warning("The same photo is in several classes, so it is left out: %s", listing(torn))
    return [photo for (shown, _), photo in first.items() if labels[shown] == 1]


def _calibration_quota(families: list[Family]) -> dict[str, int]:
    """Decide how many photos each class gives up, in proportion and in whole photos that add up to the total."""
    sizes = Counter(photo.label for family in families for photo in family)
    total = sizes.total()
    wanted = min(max(total * _HELD_OUT_SHARE, _HELD_OUT_FEWEST), total * TEST_SHARE, _HELD_OUT_MOST)
    quota, passed = {}, 0
    for label, size in sorted(sizes.items()):
        quota[label] = round((passed + size) * wanted / total) - round(passed * wanted / total)
        passed += size
    return quota


def _hold_out(
    families: list[Family],
    want: dict[str, int],
    seed: int,
    name: Callable[[Photo], str],
    first: set[Photo],
    never: set[Photo],
    keep: int,
) -> tuple[list[Photo], list[Family]]:
    """Take whole families until each class has about what we `want`, leaving each at least `keep` photos.

    Families are tried in a seeded order, starting with those that have a photo in `first`. One that has a photo in
    `never` is not taken. Returns the photos taken and the families left.
    """

    def turn(family: Family) -> tuple[bool, bytes]:
        return first.isdisjoint(family), hashlib.sha256(f"{seed}{min(map(name, family))}".encode()).digest()

    left = Counter(photo.label for family in families for photo in family)
    taken: Counter[str] = Counter()
    held: list[Photo] = []
    rest = []
    for family in sorted(families, key=turn):
        adds = Counter(photo.label for photo in family)
        # A large family is worth overshooting for, as long as the class has nothing else and keeps the larger part.
        closer = sum(abs(want[c] - taken[c]) - abs(want[c] - taken[c] - n) for c, n in adds.items()) > 0
        needed = (
            all(want[c] and not taken[c] and 2 * n <= left[c] for c, n in adds.items()) and keep == MIN_CLASS_PHOTOS
        )
        spare = all(left[label] - count >= keep for label, count in adds.items())
        if (closer or needed) and spare and never.isdisjoint(family):
            held += family
            taken += adds
            left -= adds
        else:
            rest.append(family)
    return held, rest


def _check_classes(data: Data, train: Sequence[Photo]) -> None:
    sizes = Counter(photo.label for photo in train)
    if small := [name for name in data.classes if sizes[name] < MIN_CLASS_PHOTOS]:
        tested = {photo.label for photo in data.split("val", "test")}
        pool = " Some have only test photos: --ignore-splits pools the splits." if tested & {*small} - {*sizes} else ""
        raise PinetError(
            f"Each class needs at least {MIN_CLASS_PHOTOS} different training photos. These have fewer: "
            f"{listing(small, 50)}. Add photos, or remove the classes.{pool}"
        )
    if len(sizes) < 2:
        raise PinetError(f"Training needs at least 2 classes, and {data.name} has only {listing(sizes)}.")
