"""Finds the split that a data set's owner has made, where no column or tree of class folders gives it."""

import re
from collections.abc import Sequence

from pinet_timm.data.files import Name, Tree
from pinet_timm.data.names import NameFinder, only_stores, split_in
from pinet_timm.data.photos import Photo


def find_splits(photos: Sequence[Photo], tree: Tree) -> None:
    """Split photos that have no split yet by their folders, or else by lists of names."""
    if not any(photo.split for photo in photos):
        _by_folders(photos)
    if not any(photo.split for photo in photos):
        _by_lists(photos, tree)


def _by_folders(photos: Sequence[Photo]) -> None:
    """Use folders such as `images/val2017`. One that is named as its photos' class is says nothing."""
    splits = [
        split_in(*(part for part in Name(photo.name).parts[-2::-1] if only_stores(part) and part != photo.label))
        for photo in photos
    ]
    if "train" in splits and len(set(splits)) > 1:
        for photo, split in zip(photos, splits):
            photo.split = split


def _by_lists(photos: Sequence[Photo], tree: Tree) -> None:
    """Use `train.txt` and its like, whose lines start with a photo's name. `val.txt` takes its share of `trainval`."""
    lists = [name for name in tree.with_suffix(".txt") if re.fullmatch("[a-z]+", name.stem) and split_in(name.stem)]
    finder = NameFinder([photo.name for photo in photos] if lists else [])
    for name in sorted(lists, key=lambda name: name.stem != "trainval"):
        for line in tree.others[name].read_text("utf-8-sig", "replace").splitlines():
            if len(fits := finder.candidates(line.strip()) or finder.candidates(line.split(" ")[0])) == 1:
                photos[fits[0]].split = split_in(name.stem)
                tree.used.add(tree.others[name])
