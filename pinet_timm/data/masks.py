"""Tells masks from photos, and gives each to its photo. A name only raises the suspicion, and the pixels decide."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pinet_timm.data.files import Name, Tree
from pinet_timm.data.names import Owners, only_stores, split_in, words
from pinet_timm.data.photos import Photo
from pinet_timm.data.pixels import UnreadablePhoto, read_pixels, reading
from pinet_timm.errors import PinetError, listing

_SURE_WORD = r"(mask|annotation|ground[ _-]?truth|gt|segmentation|seg|trimap)s?"
_WORD = rf"({_SURE_WORD}|(anno|ann|truth|segment|segm|label|lesion|roi)s?)"
_SAMPLE = 7


class _Look(NamedTuple):
    """How a picture looks. It is `flat` if nearly all of it is in a few shades, or in black and white."""

    shades: int = 0
    flat: bool = False
    grey: bool = False


def speaks_of_masks(name: str) -> bool:
    return any(re.fullmatch(_WORD, word) for word in words(name))


def _without_word(name: str) -> str:
    return re.sub(rf"(?i)^{_WORD}[_\-. ]?|[_\-. ]?{_WORD}$", "", name)


def _stems(name: Name) -> Iterator[str]:
    """Yield the stems that the photo of a mask may have: `x_mask_2` gives itself and then `x`."""
    stem = name.stem
    yield stem
    yield _without_word(stem)
    for match in reversed(list(re.finditer(r"[_\-. ]+(?=[A-Za-z])", stem))):
        yield stem[: match.start()]


def take_masks(tree: Tree) -> dict[Name, Path]:
    """Move the masks out of `tree.images`, and return them. Files that are named in one way are judged together."""
    kinds, masks, unused = _suspects(list(tree.images)), [], []
    owners = Owners(tree.images if kinds else ())
    for kind, names in kinds.items():
        verdict = "superpixels" if "superpixels" in kind else _verdict(names, tree.images, owners)
        if verdict == "unclear":
            raise PinetError(
                f"{listing(names, 3)} are named as masks, but look like photos. Move them away, name a folder of "
                "masks with --masks, or pass --masks none if they are photos."
            )
        masks += names if verdict == "mask" else []
        unused += names if verdict == "superpixels" else []  # ISIC has such a map beside each photo.
    tree.pass_over([tree.images.pop(name) for name in unused], "a map of superpixels")
    return {name: tree.images.pop(name) for name in masks}


def _suspects(names: list[Name]) -> dict[tuple[str, ...], list[Name]]:
    """Return the files that have a twin beside them or a mask's word in their path, by the way they are named."""
    folders = {parent: _mask_folder(parent) for parent in {name.parent for name in names}}
    siblings, kinds = Counter((name.parent, name.stem.casefold()) for name in names), defaultdict(list)
    for name in names:
        own, folder = name.stem.casefold(), name.parent
        twin = next((stem for stem in map(str.casefold, _stems(name)) if siblings[folder, stem] > (stem == own)), None)
        ending = words(own.replace(twin, "", 1)) if twin else list(filter(speaks_of_masks, words(name.stem)))
        if twin or ending or folders[folder]:
            kinds[folders[folder], *ending, name.suffix.lower()].append(name)
    return kinds


def _mask_folder(folder: Name) -> str:
    return next((" ".join(words(part)) for part in reversed(folder.parts) if speaks_of_masks(part)), "")


def _verdict(names: list[Name], images: Mapping[Name, Path], owners: Owners) -> str:
    """Say what most of a sample are, "mask", "photo" or "unclear", beside the photos that they would belong to."""
    alike, votes = set(names), []
    stranger = next((name for name in images if name not in alike), None)
    for name in names[:: -(-len(names) // _SAMPLE)] if stranger else ():
        partners = [one for stem in _stems(name) for one in owners.named(stem) if one not in alike]
        own, other = _look(images[name]), _look(images[partners[0] if partners else stranger or name])
        flatter = own.flat and (own.shades < 0.75 * other.shades or not other.flat)
        if flatter and (partners or own.shades <= 8):
            votes.append("mask")
        elif any(_is_named_after(name, one) for one in partners):  # A soft mask has many shades, but no colour.
            votes.append("mask" if own.grey or own.flat else "unclear")
        else:
            votes.append("photo")
    return max(("photo", "unclear", "mask"), key=votes.count)


def _is_named_after(mask: Name, photo: Name) -> bool:
    """Tell whether two paths differ only by a sure word for a mask, as `masks/a/1.png` and `train/a/1.jpg` do."""

    def pieces(name: Name) -> list[str]:
        return [*(part for part in name.parts[:-1] if not only_stores(part)), *re.split(r"[_\-. ]+", name.stem)]

    added = Counter(pieces(mask))
    added.subtract(pieces(photo))
    sure = [piece for piece in +added if re.fullmatch(rf"(?i){_SURE_WORD}\d*", piece)]
    return bool(sure) and not -added and all(piece in sure or piece.isdecimal() for piece in +added)


def _look(path: Path) -> _Look:
    with suppress(UnreadablePhoto), reading(path.name):
        pixels = read_pixels(path.read_bytes(), 256)
        image = pixels.image.resize((128, 128), Image.Resampling.NEAREST)
        values = np.asarray(image.convert("RGB") if pixels.deep is None else image, np.float32).reshape(128**2, -1)
        shades, grey = values.mean(1), bool(np.ptp(values, axis=1).max() < 16)
        counts = np.sort(np.unique(shades, return_counts=True)[1])
        # JPEG and soft edges scatter a mask's two shades. A dark photo has no white.
        stark = pixels.deep is None and grey and shades.max() > 224 and np.mean((shades < 24) | (shades > 231)) > 0.85
        return _Look(len(counts), bool(len(counts) <= 16 or counts[-4:].sum() > 0.9 * len(shades) or stark), grey)
    return _Look()


def attach_masks(photos: Sequence[Photo], masks: Mapping[Name, Path], tree: Tree) -> int:
    """Give each mask to its one photo, unless a table has named that photo's masks. Returns how many found one."""
    if not masks:
        return 0
    by_name = {Name(photo.name): photo for photo in photos}
    owners, found = Owners([*dict.fromkeys([*by_name, *tree.images])]), defaultdict(list)
    for name, path in masks.items():
        fits = owners.of(name, [*_stems(name), re.sub(r"[_-]\d\d?$", "", name.stem)])
        if len(fits) > 1:  # `cat_masks/1.png` goes with `cat/1.jpg`.
            fits = [one for one in fits if _without_word(name.parent.name) in one.parts] or fits
        if len(fits) > 1 and "ground_truth" in name.parts:  # MVTec numbers each split anew, and marks only test photos.
            fits = [one for one in fits if split_in(*one.parts[:-1]) == "test"]
        fits = [one for one in fits if one in by_name]
        if len(fits) == 1:
            found[by_name[fits[0]]].append(path)
        else:
            tree.pass_over([path], f"a mask whose name fits {'several photos' if fits else 'no labelled photo'}")
    for photo, paths in found.items():
        photo.masks = photo.masks or tuple(paths)
    return len(found)
