import json
import sys
from collections import Counter

from helpers import ROOT, TINY, process

import pinet_timm
from benchmarks.finetune import baseline
from benchmarks.grid import paper_cells, thinned, with_changes
from benchmarks.tables import CNNS, VITS, tables


def test_the_grid_trains_each_cell_once_and_completes_quick_scores(creatures, tmp_path):
    def grid(*more):
        line = [creatures, "--output", tmp_path, "--backbones", TINY, "--epochs", 1, "--classes", 1, 2, "--photos", 4]
        return process(sys.executable, "-m", "benchmarks.grid", *line, *more, cwd=ROOT).out

    def weights():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("model.safetensors")}

    assert "stability_jpeg" not in grid("--quick", "--recipes", "default,schedule=step,flip=false")
    before = weights()
    (path,) = before
    settings = pinet_timm.load_model(path.parent).record.training["settings"]
    assert (settings["schedule"], settings["flip"], settings["epochs"]) == ("step", False, 1)

    text = grid("--recipes", "default,schedule=step,flip=false", "linear")
    assert weights() == before
    assert "stability_jpeg" in text
    assert text.strip() == (tmp_path / "tables.md").read_text().strip()
    results = [json.loads(file.read_text()) for file in tmp_path.glob("*/*/*.json")]
    assert len(results) == 2
    assert all(f"| {one['recipe']} (1 epochs) | 1 | {one['scores']['accuracy']:.1f} |" in text for one in results)


def test_thinning_keeps_every_test_photo(creatures):
    data = pinet_timm.load_data(creatures)
    thin = thinned(data, [9, 2])
    counts = Counter(photo.label for photo in thin.split("train"))
    assert [counts[name] for name in thin.classes] == [9, 2, 9, 2]
    assert thin.split("test") == data.split("test")


def test_the_linear_baseline_survives_a_run_of_ten_steps(creatures):
    data = pinet_timm.load_data(creatures)
    assert baseline(thinned(data.only(data.classes[:2]), [5]), TINY, "none", seed=0)["scores"]["accuracy"] >= 50


def test_tables_give_the_spread_and_pair_each_ablation_with_its_recipe():
    def run(recipe, value, **more):
        scores = dict.fromkeys(("accuracy", "consistency", "stability"), value)
        return {
            "data": "d",
            "crop": "box",
            "backbone": "vit_x",
            "recipe": recipe,
            "epochs": None,
            "scores": scores,
        } | more

    runs = [run("paper", 80, uncertain={"accuracy": 50}), run("paper", 84), run("paper,guidance=false", 60)]
    sections = dict(part.split("\n", 1) for part in tables(runs).split("### ")[1:])
    assert sections["Table 1: Stability"].split("\n")[1::2][:2] == ["| backbone | paper |", "| vit_x | 82.0 ± 2.8 |"]
    assert "| 60.0 / 82.0 ± 2.8 | 50.0 / 82.0 ± 2.8 |" in sections["Table 3: Guidance and prototypes"]
    assert "guidance" not in sections["Table 4: Vision transformers"]


def test_the_papers_cells_fill_its_four_tables():
    def sections(has_parts):
        names = ["accuracy", "accuracy_noisy", *["consistency", "consistency_noisy", "stability"] * has_parts]
        scores = dict.fromkeys(names, 50)
        common = {"data": "d", "crop": "box", "epochs": 40, "scores": scores}
        runs = [
            common
            | {"backbone": backbone, "recipe": with_changes(recipe, ["batch_size=16"])}
            | ({"uncertain": scores} if has_parts and recipe.startswith("paper") and backbone in CNNS else {})
            for backbone, recipe in sorted(paper_cells(CNNS + VITS, has_parts))
        ]
        parts = [part.strip().split("\n") for part in tables(runs).split("### ")[2:]]
        return {title: [line.strip("| ").split(" | ") for line in lines if line] for title, *lines in parts}

    birds, cars = sections(True), sections(False)
    assert [title[:7] for title in (*birds, *cars)] == ["Table 1"] * 3 + ["Table 3", "Table 4", "Table 2"]
    for title, (header, _, *rows) in (birds | cars).items():
        assert tuple(row[0] for row in rows) == (VITS if "4" in title else CNNS)
        assert not any("-" in text for row in rows for text in row)
        if title[6] in "12":
            methods = "protopnet tesnet protopshare protopool evalprotopnet st_protopnet paper"
            assert " ".join(name.split(",")[0] for name in header[1:]) == methods
