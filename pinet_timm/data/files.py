"""Lists the files of a folder, and keeps account of those that are not used."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pinet_timm.data.formats import SUFFIXES, UNSUPPORTED, is_dicom, suffix_of
from pinet_timm.data.photos import printable
from pinet_timm.writer import peek_json

Name = PurePosixPath
NOT_A_PHOTO, OUR_OUTPUT = "neither a photo nor labels or annotations that are used", "written by pinet"
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "Thumbs.db", "desktop.ini", "DICOMDIR"}


def tidy(name: str) -> str:
    """Give a name one spelling. macOS stores accents apart from their letters, and Windows uses backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield every file below `folder`, in a fixed order, following links but not round in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: tidy(entry.name)):
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def _images_among(files: list[Path]) -> list[Path]:
    """Keep the photos. A format that cannot be read counts, so as to be reported, unless it has a readable twin."""
    readable = {path for path in files if path.suffix.lower() in SUFFIXES or _is_bare_dicom(path)}
    stems = {path.with_suffix("") for path in readable} if len(readable) < len(files) else set()
    return [p for p in files if p in readable or (suffix_of(p) in UNSUPPORTED and p.with_suffix("") not in stems)]


def _is_bare_dicom(path: Path) -> bool:
    """Scanners name their files by numbers, with no suffix."""
    if path.suffix.lower().strip(".0123456789") in ("", "ima") and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return is_dicom(file.read(132))
    return False


def list_images(folder: Path) -> list[Path]:
    return _images_among(list(_walk(folder)))


def _written_by_us(folder: Path) -> list[Path]:
    """Return the files of the runs and reports in `folder`. Those of release 0.1 have no manifest."""
    files = [folder / name for one in folder.glob(".pinet-*.json") for name in peek_json(one).get("files", ())]
    if str(peek_json(folder / "config.json").get("architecture")).startswith("pinet_"):
        files += folder.glob("patches/*")
    if (folder / "explanations.json").is_file():
        files += folder.glob("figures/[0-9][0-9][0-9][0-9]-*.png")
    return files


class Tree:
    """The files below `root`, by their names within it.

    Attributes:
        images: the files that may be photos. Masks are taken out as they are found.
        others: all other files, less our own outputs.
        used: those of the files that were read as something.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        paths = list(_walk(root))
        self._names = {path: Name(printable(tidy("/".join(path.parts[len(root.parts) :])))) for path in paths}
        folders = {root / parent for path in {path.parent for path in paths} for parent in _lineage(path, root)}
        ours = {file for folder in folders for file in _written_by_us(folder)}
        self._reasons = {path: OUR_OUTPUT for path in paths if path in ours}
        images = set(_images_among([path for path in paths if path not in ours]))
        self.images = {self._names[path]: path for path in paths if path in images}
        self.others = {self._names[path]: path for path in paths if path not in images and path not in ours}
        self.used: set[Path] = set()
        raw = [path for path in self.others.values() if suffix_of(path) in UNSUPPORTED]
        self.pass_over(raw, "a format that is not read, beside a photo of the same name")

    def with_suffix(self, *suffixes: str) -> dict[Name, Path]:
        return {name: path for name, path in self.others.items() if name.suffix.lower() in suffixes}

    def pass_over(self, paths: Iterable[Path], reason: str) -> None:
        """Give the reason why these files are left out, should nothing use them. The first reason stands."""
        for path in paths:
            self._reasons.setdefault(path, reason)

    def passed_over(self) -> dict[str, str]:
        """Return the name of each file that is not used, and why."""
        # A class whose files are all of some other kind must not vanish unnoticed, so they get a reason of their own.
        filled = {path.parent for path in self.used}
        filled |= {self.root, *(above for folder in filled for above in folder.parents)}
        return {
            str(name): self._reasons.get(path, NOT_A_PHOTO if path.parent in filled else "its folder holds no photo")
            for path, name in self._names.items()
            if path not in self.used
        }


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def by_reason(passed_over: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, reason in passed_over.items():
        names[reason].append(name)
    return names


def _lineage(folder: Path, root: Path) -> list[Path]:
    inner = folder.relative_to(root)
    return [inner, *inner.parents]
