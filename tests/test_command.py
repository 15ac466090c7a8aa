"""No mistake ends in a traceback: `pinet()` would raise it here."""

import io
import json
import os
import shutil
from contextlib import redirect_stdout

import pytest
import torch
from helpers import PINET, ROOT, TINY, pinet, process

import pinet_timm
from pinet_timm.cli import main


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train DATA --model resnet43 --output OUT", "Did you mean 'pinet_resnet34'"),
        ("train DATA --model resnet34.tv --output OUT", "tv_in1k"),
        ("train DATA --model ./nowhere --output OUT", "not a trained model"),
        ("train nowhere --model TINY --output OUT", "no folder nowhere"),
        ("train PHOTO --model TINY --output OUT", "Give the folder"),
        ("train DATA --model TINY --output PHOTO", "is a file"),
        ("train DATA --model TINY --output OUT --epoch 3", "did you mean --epochs"),
        ("train DATA --model TINY --output OUT --epochs 0", "at least 1"),
        ("train DATA --model TINY --output OUT --epochs many", "invalid int"),
        ("train DATA --model TINY --output OUT --img-size 5", "from 32"),
        ("train DATA --model TINY --output OUT --log-with nothing", "tracker"),
        ("train DATA --model TINY --output OUT --seed 99999999999999999999999", "seed"),
        ("train DATA --model TINY --output OUT --group-by site", "--group-by"),
        ("train DATA --model RUN --output OUT --recipe paper", "--recipe default"),
        ("trian DATA", "train"),
        ("evaluate DATA RUN", "not a trained model"),
        ("evaluate RUN DATA --sigmas -1", "sigmas"),
        ("evaluate RUN DATA --quick --json DATA", "directory"),
        ("predict RUN nothing.jpg", "No such file"),
        ("predict RUN PHOTO --boxes nothing.csv", "No such file"),
        ("explain RUN nothing.jpg --output OUT", "nothing.jpg"),
        ("explain RUN PHOTO --output PHOTO", "is a file"),
        ("prune RUN DATA --output OUT --keep 50", "share"),
        ("prune RUN DATA --output RUN --overwrite", "input model"),
        ("rate RUN DATA --ratings OUT --simulate 0", "1 or more"),
        ("refine RUN DATA --ratings nothing.csv --output OUT", "No such file"),
        ("refine RUN DATA --reward PHOTO --output OUT", "not a reward model"),
        ("push RUN name", "ORG/NAME"),
    ],
)
def test_a_mistake_gets_advice_and_leaves_nothing_behind(command, advice, run, creatures, tmp_path):
    photo = creatures / "images/Golden Fantail/000.png"
    words = {"DATA": creatures, "RUN": run, "TINY": TINY, "OUT": tmp_path / "out", "PHOTO": photo}
    outcome = pinet(*(words.get(word, word) for word in command.split()))
    assert outcome.code != 0
    assert advice in outcome.err
    assert not (tmp_path / "out").exists()


SAVED = ROOT / "tests/saved/1"


@pytest.mark.parametrize(
    ("encoding", "name", "shown"),
    [("cp1252", "é猫.png", b"\xe9\\u732b.png"), ("utf-8", os.fsdecode(b"ros\xe9.png"), b"ros\\xe9.png")],
    ids=["windows", "latin-1 name"],
)
def test_any_name_can_be_printed_and_still_identifies_its_file(encoding, name, shown, tmp_path):
    shutil.copy(SAVED / "photos/test/fantail/004.png", tmp_path / name)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)) as console:
        main(["predict", str(SAVED / "model"), str(tmp_path)])
    assert console.buffer.getvalue().splitlines()[1].split(b",")[0].endswith(shown)


def damaged_versions(content):
    """The file cut off, as other kinds of JSON, and with a wrong value in each place of its first two levels."""
    yield from (json.dumps(content)[:40], "[]", "{}", "null")
    for key, value in content.items():
        yield json.dumps(content | {key: [None]})
        for inner in value if key == "pinet" else ():
            yield json.dumps(content | {key: value | {inner: [[1]] if inner != "history" else 3}})
        for inner in value[0] if key == "sources" else ():
            yield json.dumps(content | {key: [one | {inner: None} for one in value]})


@pytest.mark.parametrize("name", ["config.json", "patches/index.json", "training.json", ".pinet-run.json"])
def test_a_damaged_file_in_a_run_is_named_or_does_no_harm(name, tmp_path):
    run, photos = tmp_path / "run", SAVED / "photos"
    train = ("train", photos, "--model", SAVED / "model", "--output", run, "--epochs", 1, "--resume")
    explain = ("explain", run, photos / "test/fantail", "--output", tmp_path / "report", "--overwrite")
    command = train if name in ("training.json", ".pinet-run.json") else explain
    assert pinet(*train).code == 0
    for number, text in enumerate(damaged_versions(json.loads((run / name).read_text()))):
        (run / name).write_text(text)
        outcome = pinet(*command)
        assert outcome.code == 0 or name in outcome.err, (text, outcome.err)
        if number < 4:  # a run is recognised without its manifest, but needs the other files
            assert outcome.code == (name != ".pinet-run.json")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: bytearray(2**60),
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory"),
    ],
    ids=["torch", "python", "cuda", "mps"],
)
def test_running_out_of_memory_gets_advice(allocate, monkeypatch):
    def train(*args, **kwargs):
        raise allocate if isinstance(allocate, Exception) else allocate()

    monkeypatch.setattr(pinet_timm, "train", train)
    outcome = pinet("train", SAVED / "photos", "--output", "unused")
    assert (outcome.code, "out of memory" in outcome.err, "--accumulate" in outcome.err) == (1, True, True)


def test_no_network_gets_a_line_that_says_so(creatures, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hf")}
    outcome = process(*PINET, "train", creatures, "--output", tmp_path / "run", check=False, **offline)
    assert (outcome.code, "Traceback" in outcome.err) == (1, False)
    assert "Check your connection" in outcome.err.splitlines()[-1]


def test_a_mistyped_run_folder_is_named_even_with_no_network(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hf")}
    outcome = process(*PINET, "predict", "runs/mien", SAVED / "photos", check=False, cwd=tmp_path, **offline)
    assert (outcome.code, "There is no folder runs/mien" in outcome.err) == (1, True)


def test_the_demo_ends_by_naming_a_page(open_page, tmp_path):
    outcome = pinet("demo", "--output", tmp_path, "--model", TINY)
    assert outcome.out.splitlines()[-1] == f"Open {tmp_path / 'report/index.html'}"
    assert open_page(tmp_path / "report/index.html").locator(".cards a").count() == 40
    assert pinet_timm.load_model(tmp_path / "model").record.results["accuracy"] >= 90
