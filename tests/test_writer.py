"""The writer by itself, with real processes for its locks and for kills."""

import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from pinet_timm import PinetError
from pinet_timm.writer import Kind, recover, writing_file, writing_folder

KIND = Kind("thing", ("main",))
OLD, NEW = {"main": "1", "sub/a": "1", "gone/b": "1"}, {"main": "2", "sub/a": "2", "sub/c": "2"}


def write(path, files):
    with writing_folder(path, KIND, overwrite=True) as folder:
        for name, text in files.items():
            (folder.stage / name).parent.mkdir(exist_ok=True)
            (folder.stage / name).write_text(text)
        folder.commit()


def read(path):
    files = [file for file in path.rglob("*") if file.is_file() and ".pinet-" not in str(file)]
    return {file.relative_to(path).as_posix(): file.read_text() for file in files}


def fork(job):
    if not (child := os.fork()):
        try:
            job()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_only_our_own_unedited_files_are_replaced_or_deleted(tmp_path):
    write(tmp_path, OLD | {"edited": "1"})
    for name in ("sub/mine", "sub/c", "sub/a", "edited"):
        (tmp_path / name).write_text(f"my {name}")
    write(tmp_path, NEW)
    kept = {f"{name}.kept-1": f"my {name}" for name in ("sub/c", "sub/a", "edited")}
    assert read(tmp_path) == NEW | kept | {"sub/mine": "my sub/mine"}
    assert not (tmp_path / "gone").exists()


def test_a_manifest_reaches_nothing_outside_its_folder(tmp_path):
    write(tmp_path / "out", OLD)
    (tmp_path / "mine").write_text("1")
    manifest = tmp_path / "out" / KIND.manifest
    files = json.loads(manifest.read_text())["files"]
    manifest.write_text(json.dumps({"files": files | dict.fromkeys(["../mine", f"{tmp_path}/mine"], files["main"])}))
    write(tmp_path / "out", NEW)
    assert (tmp_path / "mine").read_text() == "1"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_output(how, tmp_path):
    def write_until_killed(path, step):
        calls = itertools.count()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def deadly(real):
            return lambda *args, **kwargs: os.kill(os.getpid(), how) if next(calls) == step else real(*args, **kwargs)

        for name in ("replace", "rename", "fsync", "unlink", "rmdir", "mkdir"):
            setattr(os, name, deadly(getattr(os, name)))
        write(path, NEW)

    outcomes = []
    for step in itertools.count():
        write(path := tmp_path / str(step), OLD)
        code = exit_code(fork(lambda path=path, step=step: write_until_killed(path, step)))
        assert read(path) in (OLD, NEW) or not (path / "main").exists()
        recover(path)
        outcomes.append([OLD, NEW].index(read(path)))
        write(path, OLD)
        assert {file.name for file in path.iterdir()} == {"main", "sub", "gone", KIND.manifest}
        if code == 0:
            break
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_a_failure_leaves_nothing_behind(tmp_path):
    for output in (writing_folder(tmp_path / "a/b", KIND, False), writing_file(tmp_path / "a/b", bool)):
        with pytest.raises(ZeroDivisionError), output as place:
            (place if isinstance(place, Path) else place.stage / "main").write_text("half")
            raise ZeroDivisionError
        assert not any(tmp_path.iterdir())


def test_a_second_process_is_refused(tmp_path):
    def second():
        with pytest.raises(PinetError, match="Another run"):
            write(tmp_path / "out", NEW)

    with writing_folder(tmp_path / "out", KIND, False) as folder:
        assert exit_code(fork(second)) == 0
        assert folder.stage.is_dir()


def test_processes_that_wait_for_a_file_lose_no_update(tmp_path):
    def add():
        for _ in range(30):
            with writing_file(tmp_path / "count", bool, wait=60) as draft:
                draft.write_text(str(int((tmp_path / "count").read_text()) + 1))

    (tmp_path / "count").write_text("0")
    assert [exit_code(child) for child in [fork(add) for _ in range(3)]] == [0, 0, 0]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"count": "90"}
