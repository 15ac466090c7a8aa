"""Says what a data set holds and what training would make of it. No model is involved."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from pinet_timm.data.annotations import target_in_frame
from pinet_timm.data.audit import audit, complaint_about
from pinet_timm.data.files import Name, by_reason, counted
from pinet_timm.data.identity import Identity
from pinet_timm.data.loader import Loader, ahead
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.pixels import UnreadablePhoto
from pinet_timm.data.scale import choose_scale
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.data.split_rules import Rules
from pinet_timm.data.splits import split_photos
from pinet_timm.errors import PinetError, listing
from pinet_timm.progress import progress

SPLITS = ("train", "val", "test")
_SIDE = 224
_SMALL_MARK = 8  # pixels of the input, a quarter of a ResNet's cell


def counts(data: Data, photos: Sequence[Photo]) -> dict[str, Any]:
    """Count what can be counted without opening a photo. Photos in no split count as `train`."""
    sizes = Counter((photo.label, photo.split or "train") for photo in photos)
    splits = [split for split in SPLITS if any(split == own for _, own in sizes)]
    return {
        "layout": data.layout,
        "photos": len(photos),
        "classes": {name: {split: sizes[name, split] for split in splits} for name in data.classes},
        "masks": sum(bool(photo.masks) for photo in photos),
        "boxes": sum(bool(photo.box or (photo.boxes and photo.boxes.corners)) for photo in photos),
        "groups": len({photo.group for photo in photos if photo.group}),
    }


def in_brief(data: Data) -> str:
    """Return the few lines that are shown before training."""
    found = counts(data, data.photos)
    classes = [f"{name} ({sum(sizes.values())})" for name, sizes in found["classes"].items()]
    lines = [
        "{photos} photos, labelled by {layout}; {masks} with masks, {boxes} with boxes.".format(**found),
        "Classes: " + ", ".join(classes[:20]) + (f" and {len(classes) - 20} more" if len(classes) > 20 else ""),
    ]
    if kinds := Counter(Name(name).suffix.lower() or "other" for name in data.passed_over):
        named = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(6))
        lines.append(f"Passed over {counted(kinds.total(), 'file')} ({named}). `pinet inspect` says why.")
    return "\n".join(lines)


def examine(data: Data, loader: Loader, seed: int = 0) -> tuple[dict[str, Any], dict[Photo, float | None]]:
    """Read every photo and mask. Returns the findings, and the marked share of each readable photo, if it has one."""
    identities, unreadable = audit(data.photos, loader)
    photos, rules = list(identities), Rules(identities, loader)
    loader.scale = choose_scale(one.levels for one in identities.values())
    problems = [complaint_about(list(unreadable.values()), skip=False)] if unreadable else []

    def marked(photo: Photo) -> float | None:
        try:
            mask = target_in_frame(photo, (0, 0, *identities[photo].size), _SIDE)
        except UnreadablePhoto as error:
            problems.append(f"Cannot read the mask {error}")
            return None
        return None if mask is None else float(mask.float().mean())

    shares = dict(zip(photos, progress(ahead(marked, photos), "Checking masks", len(photos))))
    training = None
    try:
        splits = split_photos(data, rules, seed, SplitRecord())
        training = {split: len(getattr(splits, split)) for split in SPLITS}
    except PinetError as error:
        problems.append(str(error))
    passed_over = data.passed_over | {p.name: why.removeprefix(f"{p.name}: ") for p, why in unreadable.items()}
    copies = {tuple(sorted(pair)) for pair in rules.copies(photos)} if len(photos) > 1 else set()
    return counts(data, photos) | {
        "empty_annotations": sum(share == 0 for share in shares.values()),
        "sizes": dict(Counter("{} x {}".format(*one.size) for one in identities.values()).most_common()),
        "bit_depths": dict(Counter(map(_depth, identities.values())).most_common()),
        "copies": [[photos[first].name, photos[second].name] for first, second in sorted(copies) if first != second],
        "training": training,
        "passed_over": [{"file": name, "reason": reason} for name, reason in passed_over.items()],
        "advice": _advice(identities, shares),
        "problems": problems,
    }, shares


def _depth(identity: Identity) -> str:
    if identity.levels is None:
        return "8-bit"
    return "float" if identity.levels.kind == "float" else "signed" if identity.levels.low < 0 else "16-bit"


def _advice(identities: Mapping[Photo, Identity], shares: Mapping[Photo, float | None]) -> list[str]:
    """Suggest an input size where the usual square would squash the photos, or shrink what is marked to a speck."""
    if not identities:
        return []
    aspect = median(one.size[0] / one.size[1] for one in identities.values())
    side = median(math.sqrt(math.prod(one.size)) for one in identities.values())
    mark = _SIDE * math.sqrt(median([share for share in shares.values() if share] or [math.nan]))
    causes, wanted = [], _SIDE
    if not 0.5 < aspect < 2:
        causes.append(
            f"the photos are {max(aspect, 1 / aspect):.1f} times as {'wide as high' if aspect > 1 else 'high as wide'}"
        )
    if mark < _SMALL_MARK and side > 1.5 * _SIDE:
        causes.append(f"a typical mark shrinks to {mark:.0f} pixels")
        wanted = min(round(side), 2 * _SIDE)
    elif math.isnan(mark) and side > 6 * _SIDE:
        causes.append(f"the photos shrink {side / _SIDE:.0f} times, and small features with them")
        wanted = 2 * _SIDE
    height, width = (min(max(32 * round(wanted * aspect**power / 32), 64), 2048) for power in (-0.5, 0.5))
    return [f"At {_SIDE} x {_SIDE}, {' and '.join(causes)}. Try --img-size {height} {width}."] if causes else []


def in_words(found: Mapping[str, Any]) -> list[str]:
    """Return the findings of `examine`, other than the classes, as sentences."""

    def commonest(sizes: Mapping[str, int]) -> str:
        more = f" and {len(sizes) - 3} others" if len(sizes) > 3 else ""
        return ", ".join(f"{name} ({count})" for name, count in list(sizes.items())[:3]) + more

    lines = [
        f"Annotations: {counted(found['masks'], 'photo')} with masks, {found['boxes']} with boxes"
        + f"; on {found['empty_annotations']}, nothing is marked" * bool(found["empty_annotations"]),
        f"Groups: {found['groups'] or 'none'}",
        f"Sizes: {commonest(found['sizes'])}",
        f"Bit depths: {commonest(found['bit_depths'])}",
        f"Copies: {counted(len(found['copies']), 'pair')}"
        + "".join(f", such as {listing(one)}" for one in found["copies"][:1]),
    ]
    if found["training"]:
        lines.append(
            "Training would use {train} photos, calibrate on {val} and test on {test}.".format(**found["training"])
        )
    for reason, names in by_reason({one["file"]: one["reason"] for one in found["passed_over"]}).items():
        lines.append(f"Passed over {counted(len(names), 'file')} ({reason}): {listing(names, 3)}")
    return lines + found["advice"] + [f"Problem: {problem}" for problem in found["problems"]]
