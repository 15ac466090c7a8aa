import csv
import json
import shutil
from collections import Counter

import pytest
from helpers import TINY, pinet
from PIL import Image
from playwright.sync_api import expect

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.data.photos import Photo
from pinet_timm.evaluation.folds import deal
from pinet_timm.runs.store import split_record
from pinet_timm.workflows import crossval


def listed(labels):
    photos = [Photo(str(number), None, label) for number, label in enumerate(labels)]
    for photo in photos:
        photo.remember(photo.name, photo.name)
    return photos


def test_folds_are_balanced_keep_families_whole_and_follow_the_seed():
    labels, families = "a" * 24 + "b" * 6, [number // 2 for number in range(30)]
    dealt = deal(listed(labels), families, 3, 0)
    assert Counter(zip(labels, dealt)) == {(label, fold): n for label, n in (("a", 8), ("b", 2)) for fold in range(3)}
    assert dealt[::2] == dealt[1::2]
    assert dealt == deal(listed(labels), families, 3, 0) != deal(listed(labels), families, 3, 1)
    with pytest.raises(PinetError, match="15 folds at most"):
        deal(listed(labels), families, 16, 0)
    with pytest.raises(PinetError, match="to train on for 'b'"):
        deal(listed(labels), [*range(24), *[24] * 6], 3, 0)


def test_a_stopped_run_resumes_and_scores_each_photo_once_unseen(folders, tmp_path, monkeypatch, open_page):
    for name in sorted(folders.iterdir())[2:]:
        shutil.rmtree(name)
    original = min(folders.glob("*/000.png"))
    Image.open(original).convert("RGB").save(original.with_name("copy.jpg"), quality=90)
    original.with_name("torn.png").write_text("no photo")
    output, train = tmp_path / "cv", crossval.train
    command = ["crossval", folders, "--folds", 2, "--output", output, "--model", TINY, "--quick", "--img-size", 64]
    command += ["--epochs", 1, "--precision", "fp32", "--prototypes-per-class", 3]
    assert "torn.png" in pinet(*command).err
    command.append("--skip-unreadable")

    def stop_at_the_second(data, model, run, *args, **options):
        if run.name == "fold-2":
            raise KeyboardInterrupt
        return train(data, model, run, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(crossval, "train", stop_at_the_second)
        assert "--resume" in pinet(*command).err
    first = (output / "fold-1/model.safetensors").stat().st_mtime_ns
    assert "--resume" in pinet(*command).err
    outcome = pinet(*command, "--resume")
    assert outcome.code == 0, outcome.err
    assert (output / "fold-1/model.safetensors").stat().st_mtime_ns == first

    rows = {row["image"]: row for row in csv.DictReader((output / "predictions.csv").open())}
    results = json.loads((output / "results.json").read_text())
    assert (len(rows), results["photos"], results["cases"]) == (39, 39, 38)
    assert results["accuracy"] == pytest.approx(100 * sum(row["correct"] == "true" for row in rows.values()) / 39)
    assert rows[f"{original.parent.name}/copy.jpg"]["fold"] == rows[f"{original.parent.name}/000.png"]["fold"]
    for fold in "12":
        model = pinet_timm.load_model(output / f"fold-{fold}")
        own = [row for row in rows.values() if row["fold"] == fold]
        assert len(model.prototype_classes) <= 6
        assert not split_record(model).seen & {Photo("", folders / row["image"]).digest for row in own}
        again = pinet_timm.predict(model, [folders / row["image"] for row in own], precision="fp32")
        assert [one.probability for one in again] == pytest.approx([float(row["probability"]) for row in own], abs=1e-3)
    assert pinet_timm.evaluate(output / "fold-1", folders, quick=True, skip_unreadable=True).keys() <= results.keys()
    assert "differ" in pinet(*command, "--resume", "--seed", 1).err

    page = open_page(output / "index.html")
    expect(page.locator("h2")).to_contain_text("of 39 photos")
    data = json.loads(page.locator("#data").text_content())
    for photo in data["photos"]:  # each fold's evidence shows that fold's own training patches
        source = data["prototypes"][photo["cases"][0]["rows"][0]["key"]]["source"]
        assert rows[source["name"]]["fold"] != str(photo["fold"])
