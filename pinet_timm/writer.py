"""The one way in which outputs reach the disk.

An output is locked before the work starts, written aside, and moved in once it is whole. Only a file that this
package can show that it wrote is replaced or deleted: by the folder's manifest of names and hashes, or by its content.
"""

import hashlib
import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pinet_timm.errors import PinetError

logger = logging.getLogger(__name__)

WORK = ".pinet-work"


@dataclass(frozen=True)
class Kind:
    """A kind of output folder. Outputs of different kinds may share a folder.

    Attributes:
        name: is used in messages and in the manifest's file name.
        needs: the files that may not be someone else's. The first is moved in last, and so marks a whole output.
        recognise: for a folder without a manifest, says of each file of ours whether it is surely unedited.
    """

    name: str
    needs: tuple[str, ...]
    recognise: Callable[[Path], dict[str, bool]] = lambda folder: {}

    @property
    def manifest(self) -> str:
        return f".pinet-{self.name}.json"

    def files_in(self, folder: Path) -> dict[str, str]:
        """The hash that each of our files had when we wrote it. It is empty for one that may hold a user's text."""
        listed = peek_json(folder / self.manifest).get("files")
        if not isinstance(listed, dict):
            listed = {name: _hash(folder / name) if plain else "" for name, plain in self.recognise(folder).items()}
        return {name: digest for name, digest in listed.items() if _is_inside(name) and (folder / name).is_file()}


@dataclass
class Folder:
    """A locked output folder. Write the new files under `stage`, and then call `commit`."""

    path: Path
    kind: Kind
    ours: dict[str, str]

    @property
    def stage(self) -> Path:
        return self.path / WORK / "new"

    def commit(self, update: bool = False, merged: Collection[str] = (), spent: Collection[str] = ()) -> None:
        """Move the staged files in, and delete the earlier output. A file that the user has edited is kept aside.

        Args:
            update: keep the earlier files for which there is no new version.
            merged: the staged files that already contain the user's edits of their earlier versions.
            spent: further files of ours that go with the earlier output, such as a checkpoint.
        """
        staged = [path for path in sorted(self.stage.rglob("*")) if path.is_file()]
        new = {path.relative_to(self.stage).as_posix(): _hash(_synced(path)) for path in staged}
        marker, leaving = self.kind.needs[0], []
        old = {} if update else self.ours
        in_the_way = {parent.as_posix() for name in new for parent in Path(name).parents}
        for name in dict.fromkeys([*new, *old, *filter(lambda name: (self.path / name).is_file(), in_the_way)]):
            if os.path.lexists(path := self.path / name):
                if name not in merged and _hash(path) not in (self.ours.get(name), new.get(name, "")):
                    leaving.append((name, _name_aside(path).relative_to(self.path).as_posix()))
                elif name not in new or (name == marker and not update):
                    leaving.append((name, f"{WORK}/old/{name}"))
        leaving += [(name, f"{WORK}/old/{name}") for name in spent]
        leaving.sort(key=lambda move: move[0] != marker)
        edited = [name for name in merged if _hash(self.path / name) != self.ours.get(name)]
        files = (self.ours if update else {}) | new | dict.fromkeys(edited, "")
        _write_json(self.stage / self.kind.manifest, {"files": files})
        arriving = sorted([*new, self.kind.manifest], key=lambda name: name == marker)
        # From here on the new output counts: if we are killed, `recover` makes the remaining moves.
        _write_json(self.path / WORK / "moves", {"leaving": leaving, "arriving": arriving})
        _finish_moves(self.path)


@contextmanager
def writing_folder(path: str | Path, kind: Kind, overwrite: bool, options: str = "--overwrite") -> Iterator[Folder]:
    """Lock the folder `path` for an output of `kind`. A block that does not commit leaves the folder as it was."""
    path = Path(path)
    if path.is_file():
        raise PinetError(f"{path} is a file. Choose a folder for the output.")
    with _locked(path / WORK / "lock", path):
        try:
            _finish_moves(path)
            folder = Folder(path, kind, kind.files_in(path))
            for name in kind.needs:
                if name not in folder.ours and os.path.lexists(path / name):
                    raise _not_ours(path / name)
            if folder.ours and not overwrite:
                raise PinetError(
                    f"{path} already holds a {kind.name}. Pass {options} to replace it, or choose another folder."
                )
            folder.stage.mkdir()
            yield folder
        finally:
            _finish_moves(path)


def recover(path: Path) -> None:
    """Complete an output whose command was killed while it moved the new files in."""
    if (path / WORK / "moves").exists():
        with _locked(path / WORK / "lock", path, wait=5):
            _finish_moves(path)


@contextmanager
def writing_file(path: str | Path, is_ours: Callable[[Path], object], wait: float = 0) -> Iterator[Path]:
    """Lock the file `path`, and yield a draft that takes its place when the block succeeds.

    An existing file is refused unless it is empty or `is_ours(path)` holds. `wait` is the patience for the lock.
    """
    path = Path(path)
    if path.is_dir():
        raise PinetError(f"{path} is a directory. Choose a file for the output.")
    if str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file()):  # a stream
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".pinet-draft-{target.name}")

    def check() -> None:
        if target.exists() and target.stat().st_size and not is_ours(target):
            raise _not_ours(path)

    with _locked(target.with_name(f".pinet-lock-{target.name}"), path, wait):
        try:
            check()
            yield draft
            check()
            _synced(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def on_first_process[T](output: AbstractContextManager[T]) -> Iterator[T | None]:
    """For work that all processes share: the first opens `output`, the others get None, and a refusal stops all."""
    from pinet_timm import runtime  # which loads torch

    with ExitStack() as stack:
        opened, refusals = None, []
        try:
            opened = stack.enter_context(output) if runtime.processes().is_main_process else None
        except PinetError as error:
            refusals.append(str(error))
        if refusals := runtime.from_all(refusals):
            raise PinetError(refusals[0])
        yield opened
    runtime.processes().wait_for_everyone()


def peek_json(path: Path, shape: type = dict) -> Any:
    """The file's JSON if it is of the type `shape`, and otherwise an empty one. It serves to recognise our files."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), shape):
            return content
    return shape()


def keep_aside(path: Path) -> None:
    """Rename a file that may hold a user's work, to make room for one of ours."""
    _move_aside(path, _name_aside(path))


def _name_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _move_aside(path: Path, aside: Path) -> None:
    path.rename(aside)
    logger.warning("%s was not as pinet wrote it, so it is kept as %s.", path, aside.name)


def _finish_moves(folder: Path) -> None:
    """Make the planned moves that are still to be made, and empty the work folder. It is safe to repeat."""
    work = folder / WORK
    plan = peek_json(work / "moves")
    leaving = [move for move in plan.get("leaving", []) if all(map(_is_inside, move))]
    for name, place in leaving:
        if os.path.lexists(folder / name) and not os.path.lexists(folder / place):
            if place.startswith(WORK):
                _move(folder / name, folder / place)
            else:
                _move_aside(folder / name, folder / place)
    for name in filter(_is_inside, plan.get("arriving", [])):
        if (work / "new" / name).exists():
            _move(work / "new" / name, folder / name)
    for name, _ in leaving:
        _remove_empty([folder / parent for parent in Path(name).parents[:-1]])
    (work / "moves").unlink(missing_ok=True)
    for name in ("new", "old"):
        shutil.rmtree(work / name, ignore_errors=True)


@contextmanager
def _locked(file: Path, output: Path, wait: float = 0) -> Iterator[None]:
    """Hold the lock `file`. It goes afterwards, and so do the folders that were made for it, if they are empty."""
    made = [folder for folder in file.parents if folder.name == WORK or not folder.exists()]
    lock = FileLock(file)
    try:
        for attempts_left in reversed(range(100)):
            # The last holder deletes the file, and a lock on a deleted file keeps nobody out.
            with suppress(FileNotFoundError) if attempts_left else nullcontext():
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("a") as seen:
                    lock.acquire(timeout=wait)
                    if os.fstat(seen.fileno()).st_nlink:
                        break
                    lock.release()
        else:
            raise Timeout(str(file))
        yield
    except Timeout as error:
        raise PinetError(f"Another run is writing to {output} right now.") from error
    finally:
        if lock.is_locked:
            with suppress(OSError):
                file.unlink()
            lock.release()
        _remove_empty(made)


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _not_ours(path: Path) -> PinetError:
    return PinetError(f"{path} exists, and is not an earlier output of this kind. Move it, or choose another place.")


def _is_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _hash(path: Path) -> str:
    if not path.is_file():
        return "no file"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _synced(path: Path) -> Path:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    return path


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1), "utf-8")
    _synced(path)
