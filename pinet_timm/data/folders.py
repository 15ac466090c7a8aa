"""Reads photos in class folders, with or without split folders above them."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from pinet_timm.data.files import Name, Tree
from pinet_timm.data.masks import speaks_of_masks
from pinet_timm.data.names import FILLERS, PHOTO_WORDS, split_in, words
from pinet_timm.data.photos import Photo, split_named
from pinet_timm.errors import PinetError, listing

_UNSORTED = ("unlabeled", "unlabelled", "unsorted")
_INSIST = "If the folders are the classes, pass --labels-from folder."


def read_class_folders(tree: Tree, group_by: str | None, insist: bool = False) -> list[Photo]:
    """Label each photo by its folder. Unless the user `insist`s, folders that only store photos are no classes."""
    top = inside_wrappers(list(tree.images))
    paths = {name: name.relative_to(top).parts for name in tree.images if name.is_relative_to(top)}
    splits = _split_folders(list(paths.values()), insist)
    inner = {name: parts[1:] if splits else parts for name, parts in paths.items() if len(parts) > 1}
    while True:
        inner = {name: parts for name, parts in inner.items() if len(parts) > 1}
        classes = {parts[0] for parts in inner.values()}
        if insist or not _only_store(classes):
            break
        if len(classes) > 1 and not splits and not all(map(split_in, classes)):
            raise PinetError(f"The folders {listing(sorted(classes))} look like stores of photos. {_INSIST}")
        inner = {name: parts[1:] for name, parts in inner.items()}  # as in train/images/CLASS/photo.jpg
    if not insist:
        _check_classes(list(inner.values()), tree.root / top)

    photos = []
    for name, parts in inner.items():
        group = parts[1] if group_by == "folder" and len(parts) > 2 else None
        label = _on_disk(tree.images[name], len(parts), parts[0])
        photos.append(Photo(str(name), tree.images[name], label, splits.get(paths[name][0]), group=group))
    if group_by == "folder" and photos and not any(photo.group for photo in photos):
        raise PinetError("--group-by folder needs folders inside the class folders, such as CLASS/SITE/photo.jpg.")
    return photos


def _on_disk(path: Path, depth: int, label: str) -> str:
    """Return a class folder's name with any bytes that are not UTF-8, for which the data set is then refused."""
    return path.parts[-depth] if "\\x" in label else label


def inside_wrappers(names: list[Name]) -> Name:
    """Step into folders that only wrap the data set, as unzipping leaves them. A stray picture does not hinder it."""
    top, inner = Name(), [name.parts for name in names]
    while inner := [parts for parts in inner if len(parts) > 1]:
        first, deeper = inner[0][0], [parts[1] for parts in inner if len(parts) > 2]
        wraps = len(deeper) == len(inner) or (len(set(deeper)) > 1 and len(deeper) > 0.9 * len(inner))
        if split_named(first) or not wraps or any(parts[0] != first for parts in inner):
            break
        top, inner = top / first, [parts[1:] for parts in inner]
    return top


def _only_store(folders: Collection[str]) -> bool:
    """Tell whether folders differ only as `train_images` and `test_images`, or `images_1` and `images_2`, do."""
    said = [words(folder) for folder in folders]
    general = {word for some in said for word in some if word in PHOTO_WORDS or split_named(word)}
    rests = {tuple(word for word in some if word not in general | FILLERS) for some in said}
    return len(rests) == 1 and all(set(some) & (general | {"pred"}) for some in said) and list(folders) != ["train"]


def _split_folders(paths: list[tuple[str, ...]], insist: bool) -> dict[str, str]:
    """Find the top folders that are splits. One called `train` that holds photos itself is a class."""
    tops = {parts[0] for parts in paths if len(parts) > 1}
    nested = {parts[0] for parts in paths if len(parts) > 2}
    named = {top: split for top in tops if (split := split_named(top))}
    if len(tops) > 1 and not insist and _only_store(tops) and any(map(split_in, tops)):
        named = {top: split_in(top) or "" for top in tops}
    if not nested & named.keys():
        if len(named) > 1 and named.keys() == tops and not insist:
            raise PinetError(f"{listing(sorted(named))} look like splits, but hold no class folders or labels.csv.")
        return {}
    if others := sorted(tops - named.keys()):
        raise PinetError(
            f"{listing(sorted(named))} look like splits, but {listing(others)} beside them do not. Move those away, "
            "name masks with --masks, or if all are classes, put them together inside a folder called train."
        )
    return {top: split or "train" for top, split in named.items()}


def _check_classes(paths: list[tuple[str, ...]], base: Path) -> None:
    """Refuse folders that are plainly something else than classes."""
    classes = sorted({parts[0] for parts in paths})
    if len(classes) < 2:
        return
    if unsorted := [name for name in classes if name.lower() in _UNSORTED]:
        raise PinetError(f"{listing(unsorted)} is beside the class folders, and looks like none. Move it. {_INSIST}")
    rest = [name for name in classes if name.lower() not in ("images", "imgs", "jpegimages")]
    if len(rest) < len(classes) and all(map(speaks_of_masks, rest)):
        raise PinetError(
            f"{listing(classes)} look like photos and their annotations: name masks with --masks. {_INSIST}"
        )
    inside: dict[str, set[str]] = defaultdict(set)
    for parts in paths:
        inside[parts[0]].update(parts[1:-1][:1])
    if mirrors := [name for name, some in inside.items() if len(some) > 1 and some == inside.keys() - {name}]:
        raise PinetError(f"{listing(mirrors)} has a folder for each class. Move it, or name it with --masks. {_INSIST}")
    below = {(parts[0], split_named(parts[1])) for parts in paths if len(parts) > 3}
    if all((name, split) in below for name in classes for split in ("train", "test")):
        raise PinetError(f"Each of {listing(classes, 3)} is a data set. Give one, as in {base / classes[0]}. {_INSIST}")
    if len(paths) == len(classes) and all(Name(parts[-1]).stem == parts[0] and len(parts) > 2 for parts in paths):
        raise PinetError(f"Each of the folders {listing(classes, 3)} holds one photo, so they are cases, not classes.")
