"""Tells masks from photos, and gives each to its photo. A name only raises the suspicion, and the pixels decide."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from pinet_timm.data.files import Name, Tree
from pinet_timm.data.names import Owners, split_in, words
from pinet_timm.data.photos import Photo
from pinet_timm.data.pixels import UnreadablePhoto, read_pixels, reading

_WORD = r"(mask|annotation|anno|ann|groundtruth|truth|gt|segmentation|segment|segm|seg|trimap|label|lesion|roi)s?"
_SAMPLE = 7


def speaks_of_masks(name: str) -> bool:
    return any(re.fullmatch(_WORD, word) for word in words(name))


def _stems(name: Name) -> Iterator[str]:
    """Yield the stems that the photo of a mask may have: `x_mask_2` gives itself and then `x`."""
    stem = name.stem
    yield stem
    yield re.sub(rf"(?i)^{_WORD}[_\-. ]?", "", stem)
    for match in reversed(list(re.finditer(r"[_\-. ]+(?=[A-Za-z])", stem))):
        yield stem[: match.start()]


def take_masks(tree: Tree) -> dict[Name, Path]:
    """Move the masks out of `tree.images`, and return them. Files that are named in one way are judged together."""
    owners, kinds = Owners(tree.images), defaultdict(list)
    folders = {parent: _mask_folder(parent) for parent in {name.parent for name in tree.images}}
    beside = {(name.parent, name.stem.casefold()): name for name in reversed(tree.images)}
    last = {(name.parent, name.stem.casefold()): name for name in tree.images}
    for name in tree.images:
        keys = [(name.parent, stem.casefold()) for stem in _stems(name)]
        twin = next((key[1] for key in keys if {beside.get(key, name), last.get(key, name)} != {name}), None)
        ending = words(name.stem.casefold().replace(twin, "", 1) if twin else name.stem)
        ending = ending if twin else [word for word in ending if re.fullmatch(_WORD, word)]
        if twin or ending or folders[name.parent]:
            kinds[folders[name.parent], *ending, name.suffix.lower()].append(name)

    masks = {}
    for kind, names in kinds.items():
        if "superpixels" in kind:  # ISIC has one beside each photo.
            tree.pass_over([tree.images[name] for name in names], "a map of superpixels")
            masks |= dict.fromkeys(names, False)
        elif _are_masks(names, tree.images, owners):
            masks |= dict.fromkeys(names, True)
    taken = {name: tree.images.pop(name) for name in masks}
    return {name: path for name, path in taken.items() if masks[name]}


def _mask_folder(folder: Name) -> str:
    return next((" ".join(words(part)) for part in reversed(folder.parts) if speaks_of_masks(part)), "")


def _are_masks(names: list[Name], images: Mapping[Name, Path], owners: Owners) -> bool:
    """Tell whether most of a sample are flat pictures, and flatter than the photos that they would belong to."""
    alike, votes = set(names), []
    stranger = next((name for name in images if name not in alike), None)
    for name in names[:: -(-len(names) // _SAMPLE)]:
        partner = next((one for stem in _stems(name) for one in owners.named(stem) if one not in alike), None)
        levels, flat = _levels(images[name])
        if (other := partner or stranger) and flat and (partner or levels <= 8):
            other_levels, other_flat = _levels(images[other])
            votes.append(levels < 0.75 * other_levels or not other_flat)
        else:
            votes.append(False)
    return sum(votes) > len(votes) / 2


def _levels(path: Path) -> tuple[int, bool]:
    """Count a picture's shades, and tell whether it is flat: nearly all in a few shades, or in black and white."""
    with suppress(UnreadablePhoto), reading(path.name):
        pixels = read_pixels(path.read_bytes(), 256)
        image = pixels.image.resize((128, 128), Image.Resampling.NEAREST)
        values = np.asarray(image.convert("RGB") if pixels.deep is None else image, np.float32).reshape(128**2, -1)
        shades = values.mean(1)
        counts = np.sort(np.unique(shades, return_counts=True)[1])
        # JPEG and soft edges scatter a mask's two shades. A dark photo has no white.
        extreme = pixels.deep is None and shades.max() > 224 and np.ptp(values, axis=1).max() < 16
        extreme = extreme and np.mean((shades < 24) | (shades > 231)) > 0.85
        return len(counts), bool(len(counts) <= 16 or counts[-4:].sum() > 0.9 * len(shades) or extreme)
    return 0, False


def attach_masks(photos: Sequence[Photo], masks: Mapping[Name, Path], tree: Tree) -> int:
    """Give each mask to its one photo, unless a table has named that photo's masks. Returns how many found one."""
    by_name = {Name(photo.name): photo for photo in photos}
    owners, found = Owners([*dict.fromkeys([*by_name, *tree.images])]), defaultdict(list)
    for name, path in masks.items():
        fits = owners.of(name, _stems(name))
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
