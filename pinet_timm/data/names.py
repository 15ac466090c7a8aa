"""What the names of files and folders say, and which photo a name means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from pinet_timm.data.files import Name, tidy
from pinet_timm.data.photos import printable, split_named
from pinet_timm.errors import PinetError

PHOTO_WORDS = {"images", "image", "imgs", "img", "photos", "jpegimages", "input", "data"}
FILLERS = {"part", "set", "jpg", "jpeg", "png", "pred", "unlabeled", "unlabelled"}
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)(?=[^/]*$)")  # Label Studio puts it before a file's name.


def words(name: str) -> list[str]:
    """Return the words of `TrainImages_2019` as `train` and `images`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def split_in(*names: str) -> str | None:
    """Return the split of the first of `names` that speaks of just one, as `train_images` and `val2017` do."""
    for name in names:
        if len(splits := {split_named(word.replace("trainval", "train")) for word in words(name)} - {None}) == 1:
            return splits.pop()
    return None


def only_stores(folder: str) -> bool:
    """Tell whether a folder's name says nothing of what its photos show, as with `images`, `val2017` or `test_set`."""
    return bool(said := words(folder)) and all(word in PHOTO_WORDS | FILLERS or split_in(word) for word in said)


def places(folders: Iterable[str]) -> set[str]:
    """Return what these folders say of where a file belongs: their own names, and the splits that they speak of."""
    return {place for folder in folders for place in (folder.casefold(), split_in(folder)) if place}


def captured(pattern: str, name: str, flag: str) -> str | None:
    """Return the first group of `pattern` in a file's stem or name, or in its path if the pattern holds a slash."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise PinetError(f"{flag} {pattern} is not a regular expression: {error}.") from error
    for text in (Name(name).stem, Name(name).name, *((name, f"/{name}") if "/" in pattern else ())):
        if match := compiled.search(text):
            return next(filter(None, match.groups() or [match[0]]), None)
    return None


class NameFinder:
    """Finds a photo by a name typed in a table: as it is, or else in another case or without folders or suffix."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {tidy(printable(name)): index for index, name in enumerate(names)}
        self._loose: dict[str, set[int]] = defaultdict(set)
        self._folders: set[str] = set()
        for name, index in self._exact.items():
            parts = name.casefold().split("/")
            self._folders.update(parts[-2:-1])
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                for key in (tail, tail.rpartition(".")[0]):
                    self._loose[key].add(index)

    def find(self, typed: str) -> int | None:
        matches = self._matches(tidy(typed).removeprefix("./"))
        return matches[0] if len(matches) == 1 else None

    def _matches(self, name: str) -> list[int]:
        if name in self._exact:
            return [self._exact[name]]
        return sorted(self._loose.get(name.casefold(), ())) if name else []

    def candidates(self, typed: str) -> list[int]:
        """Return the photos that fit the longest end of a path or URL, which may come from another machine."""
        name = tidy(typed).removeprefix("./")
        url = unquote(name.rpartition("?d=")[2].partition("?")[0])
        for spelling in dict.fromkeys((name, url, _UPLOAD_PREFIX.sub("", url), re.sub(r"\.[A-Za-z]\w+$", "", url))):
            parts = spelling.split("/")
            for start in range(len(parts)):
                if matches := self._matches("/".join(parts[start:])):
                    return matches
                if start == len(parts) - 2 and parts[start].casefold() in self._folders:
                    break  # The folder is here and the photo is not, so one of that name elsewhere is another photo.
        return []


class Owners:
    """Finds the photo that a mask or a file of boxes belongs to, by its stem and the folders that both lie in."""

    def __init__(self, names: Iterable[Name]) -> None:
        self._by_stem: dict[str, list[Name]] = defaultdict(list)
        self._places: dict[Name, set[str]] = {}
        for name in names:
            self._by_stem[name.stem.casefold()].append(name)
            if name.parent not in self._places:
                self._places[name.parent] = places(name.parent.parts)
        for stem, found in list(self._by_stem.items()):  # `img_7.jpg` goes with `mask_7.png`.
            self._by_stem.setdefault(re.sub(r"^(image|img)[_-]?|[_-](image|img)$", "", stem), found)
        self._known = set().union(*self._places.values())

    def named(self, stem: str) -> list[Name]:
        return self._by_stem.get(stem.casefold(), [])

    def of(self, name: Name, stems: Iterable[str]) -> list[Name]:
        """Return the photos with the first of `stems` that any has, less those in other classes or splits."""
        needed = places(name.parent.parts) & self._known
        for stem in stems:
            if found := [one for one in self.named(stem) if needed <= self._places[one.parent]]:
                return [one for one in found if one.parent == name.parent] or found
        return []
