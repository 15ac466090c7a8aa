"""`pinet inspect`, the lines that `train` prints, and inputs that are not square."""

import json
import logging
import shutil

import numpy as np
import pytest
from helpers import TINY, blobs, pinet, train_tiny
from PIL import Image

import pinet_timm

ODD = "<b>&amp;"


@pytest.fixture
def strips(tmp_path):
    """Two classes of 8 wide photos. In the first, the right half of each is marked."""
    mask = np.zeros((40, 160), np.uint8)
    mask[:, 80:] = 255
    for seed in range(16):
        label = ("dent", ODD)[seed // 8]
        for folder, image in (("", blobs(seed, (160, 40))), ("masks", Image.fromarray(mask * (seed < 8)))):
            (tmp_path / "data" / folder / label).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "data" / folder / label / f"{seed}.png")
    return tmp_path / "data"


def test_inspect_says_what_training_would_use(strips, tmp_path):
    shutil.copy(strips / "dent/0.png", strips / "dent/again.png")
    (strips / "dent/cut.jpg").write_bytes(b"\xff\xd8")
    (strips / "notes.txt").write_text("mine")
    outcome = pinet("inspect", strips, "--json", tmp_path / "found.json")
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["classes"] == {ODD: {"train": 8}, "dent": {"train": 9}}
    assert (found["masks"], found["boxes"], found["empty_annotations"]) == (16, 0, 8)
    assert (found["sizes"], found["bit_depths"]) == ({"160 x 40": 17}, {"8-bit": 17})
    assert found["copies"] == [["dent/0.png", "dent/again.png"]]
    assert [one["file"] for one in found["passed_over"]] == ["notes.txt", "dent/cut.jpg"]
    assert all(
        words in outcome.out for words in ("class folders", "cut.jpg", "--skip-unreadable", "--img-size 128 448")
    )
    used = train_tiny(strips, tmp_path / "run", skip_unreadable=True).record.data
    assert found["training"] == dict(used)


def test_inspect_replaces_only_its_own_file(strips, tmp_path):
    file = tmp_path / "found.json"
    assert [pinet("inspect", strips, "--json", file).code for _ in range(2)] == [0, 0]
    file.write_text("mine")
    assert pinet("inspect", strips, "--json", file).code == 1
    assert file.read_text() == "mine"


def test_small_marks_on_large_photos_call_for_a_larger_input(tmp_path):
    mask = np.zeros((600, 600), np.uint8)
    mask[:9, :9] = 1
    for seed in range(4):
        (tmp_path / str(seed % 2)).mkdir(exist_ok=True)
        blobs(seed, (600, 600)).save(tmp_path / f"{seed % 2}/{seed}.jpg")
    assert pinet_timm.inspect_data(tmp_path)["advice"] == []
    Image.fromarray(mask).save(tmp_path / "0/0_mask.png")
    assert "--img-size 448 448" in pinet_timm.inspect_data(tmp_path)["advice"][0]


def test_the_contact_sheet_shows_the_masks(strips, open_page):
    assert pinet("inspect", strips, "--output", strips / "sheet").code == 0
    page = open_page(strips / "sheet/index.html")
    assert page.locator("h2").all_inner_texts() == [f"{ODD} 8 train", "dent 8 train"]
    edges = page.evaluate(
        """() => [...document.images].map((image) => {
            const pen = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
            pen.drawImage(image, 0, 0);
            const [red, green, blue] = pen.getImageData(image.naturalWidth / 2 - 1, 20, 1, 1).data;
            return red > 190 && green > 170 && blue < 130;
        })"""
    )
    assert edges == [False] * 6 + [True] * 6


def test_a_wide_input_in_every_command(strips, tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.INFO):
        trained = pinet("train", "--img-size", 64, 192, strips, "--model", TINY, "--epochs", 1, "--output", "run")
    assert trained.code == 0, trained.err
    assert f"16 with masks, 0 with boxes.\nClasses: {ODD} (8), dent (8)" in caplog.text
    assert pinet_timm.load_model("run").img_size == (64, 192)
    for line in (
        "evaluate run data --quick",
        "predict run data",
        "explain run data/dent/0.png --output page",
        "prototypes run data --output atlas",
        "rate run data --ratings ratings.csv --simulate 20",
        "refine run data --ratings ratings.csv --output refined --no-retrain --force",
        "train data --model run --output tuned --epochs 1 --crop box",
    ):
        outcome = pinet(*line.split())
        assert outcome.code == 0, (line, outcome.err)
    assert pinet_timm.load_model("tuned").img_size == (64, 192)
    assert "a height and a width" in pinet("train", strips, "--output", "x", "--img-size", 1, 2, 3).err
