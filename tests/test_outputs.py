"""No command loses a user's file or text. The runs here are copies of the one that release 0.1 saved."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from helpers import ROOT, blobs, contents, pinet
from huggingface_hub import ModelCard
from PIL import Image

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.writer import Kind, writing_folder

TRAIN = ("train", "photos", "--model", "model", "--epochs", 1, "--output")
UPDATE = ("evaluate", "model", "photos", "--quick", "--update-card")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/saved/1", tmp_path / "here"))


def ok(*args):
    outcome = pinet(*args)
    assert outcome.code == 0, outcome.err


def add_files(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("mine")
    return {Path(folder, name): b"mine" for name in names}


@pytest.mark.parametrize("edited", [False, True])
def test_overwriting_a_released_run_spares_the_users_files(edited):
    run = shutil.copytree("model", Path("run"))
    mine = add_files(run, "notes.txt", "patches/99999.png", "unfinished/plan.txt", "logs/old.txt")
    if edited:
        (run / "README.md").write_text(card := (run / "README.md").read_text() + "\nMine.\n")
        mine[run / "README.kept-1.md"] = card.encode()
    for _ in range(2):  # by content, and then by the manifest
        ok(*TRAIN, run, "--overwrite", "--no-project")
        ours = ("config.json", "model.safetensors", "README.md", "split.json", "training.json", "class_map.txt")
        assert contents(run).keys() == mine.keys() | {run / name for name in (*ours, ".pinet-run.json")}
        assert mine.items() <= contents(run).items()


@pytest.mark.parametrize(
    "command",
    [
        (*TRAIN, "bert", "--overwrite"),
        (*TRAIN, "bert", "--resume"),
        ("prune", "model", "photos", "--output", "bert", "--overwrite"),
        ("explain", "model", "photos/test", "--output", "bert", "--overwrite"),
        ("prototypes", "model", "photos", "--output", "bert", "--overwrite"),
        ("demo", "--output", "bert", "--overwrite"),
        ("demo", "--output", "new/demo", "--model", "nothing"),
        ("evaluate", "model", "photos", "--quick", "--json", "model/config.json"),
        ("evaluate", "model", "photos", "--quick", "--json", "expected.json"),
        ("export", "model", "--onnx", "model/model.safetensors", "--overwrite"),
        ("rate", "model", "nowhere", "--ratings", "new/ratings.csv", "--simulate", 3),
    ],
    ids=lambda command: " ".join(map(str, command)),
)
def test_a_refused_command_changes_nothing(command):
    add_files("bert", "config.json", "model.safetensors", "index.html", "report/index.html")
    before = contents(Path()), set(Path().rglob("*"))
    assert pinet(*command).code == 1
    assert (contents(Path()), set(Path().rglob("*"))) == before


@pytest.mark.parametrize(
    "command",
    [
        ("refine", "model", "photos", "--ratings", "missing.csv", "--output", "out"),
        ("explain", "model", "missing.png", "--output", "out"),
        ("train", "photos", "--model", "model", "--img-size", 5, "--output", "out"),
    ],
    ids=lambda command: command[0],
)
def test_the_lock_comes_before_the_work(command):
    with writing_folder("out", Kind("other", ("file",)), False):
        assert "Another run" in pinet(*command).err


def test_a_failed_export_keeps_the_older_file(monkeypatch):
    def save(self, path, **options):
        Path(path).write_text("half")
        raise OSError(28, "No space left on device")

    ok("export", "model", "--onnx", "model.onnx")
    before = contents(Path())
    monkeypatch.setattr(torch.onnx.ONNXProgram, "save", save)
    assert "No space" in pinet("export", "model", "--onnx", "model.onnx", "--overwrite").err
    assert contents(Path()) == before


@pytest.mark.parametrize("released", [False, True])
def test_a_report_written_again_has_only_the_new_figures_and_the_users_files(released):
    ok("explain", "model", "photos/train/fantail", "--output", "report", "--figures")
    if released:
        Path("report/.pinet-report.json").unlink()
        for path in Path("report/figures").iterdir():
            Image.open(path).copy().save(path, dpi=(300, 300))
    blobs(0).save("report/figures/0009-mine.png")
    ok("explain", "model", "photos/test/pintail", "--output", "report", "--figures", "--overwrite")
    assert {path.name for path in Path("report/figures").iterdir()} == {"0001-004.png", "0009-mine.png"}
    assert len(json.loads(Path("report/explanations.json").read_text())) == 1


def test_single_files_replace_only_their_own_kind():
    explanation = pinet_timm.explain("model", "photos/test/fantail/004.png")
    add_files(".", "mine.html", "mine.json")
    for _ in range(2):
        ok("evaluate", "model", "photos", "--quick", "--json", "same.json")
        for suffix in ("html", "json", "png"):
            explanation.save(f"again.{suffix}")
    assert json.loads(Path("same.json").read_text())["photos"] == 2
    before = contents(Path())
    for path in ("mine.html", "mine.json", "same.json", "photos/test/fantail/004.png"):
        with pytest.raises(PinetError, match="not an earlier output"):
            explanation.save(path)
    assert contents(Path()) == before


@pytest.mark.parametrize("released", [False, True])
def test_the_users_part_of_a_card_survives(released):
    card = Path("model/README.md")
    if not released:
        ok(*UPDATE, "--data-name", "first")
    own = "## Terms\n\nNot for commercial use.\n\n```\n| Accuracy | 1.0 |\n```"
    text = card.read_text().replace("license: apache-2.0", "license: cc-by-nc-4.0\nlanguage: en")
    card.write_text(text.replace("## Training\n", "Taken in 2020.\n\n## Training\n") + f"\n{own}\n")
    ok(*UPDATE)
    once = card.read_text()
    ok(*UPDATE)
    assert card.read_text() == once
    loaded = ModelCard.load(card)
    assert (loaded.data.license, loaded.data.language) == ("cc-by-nc-4.0", "en")
    # Without those two additions, it is the card of a run that nobody edited.
    plain = shutil.copytree(ROOT / "tests/saved/1/model", Path("plain"))
    ok("evaluate", plain, "photos", "--quick", "--update-card")
    rest = loaded.text.replace(f"{own}\n\n", "").replace("Taken in 2020.\n\n## Training", "## Training")
    assert rest == ModelCard.load(plain / "README.md").text != loaded.text
    assert own in loaded.text
    ok("prune", plain, "photos", "--output", "model", "--overwrite")
    assert Path("model/README.kept-1.md").read_text() == once


def test_a_folders_name_is_recorded_only_on_request():
    def mentions(run, name):
        return [name in Path(run, file).read_text() for file in ("config.json", "README.md")]

    config = Path("model/config.json")
    config.write_text(config.read_text().replace('"name": "photos"', '"name": "clinic7"'))
    Path("photos").rename("clinic7")
    ok("train", "clinic7", "--model", "model", "--epochs", 1, "--output", "tuned")
    ok("evaluate", "tuned", "clinic7", "--quick", "--update-card")
    ok("prune", "model", "clinic7", "--output", "pruned")
    assert mentions("tuned", "clinic7") == mentions("pruned", "clinic7") == [False, False]
    ok("evaluate", "tuned", "clinic7", "--quick", "--update-card", "--data-name", "Moles 2/3")
    assert mentions("tuned", "Moles 2/3") == [True, True]
    assert {one.dataset_type for one in ModelCard.load("tuned/README.md").data.eval_results} == {"imagefolder"}
    pinet_timm.record_results("tuned", {"photos": 2, "accuracy": 50.0}, hub_id="org/moles@v2")
    (result,) = ModelCard.load("tuned/README.md").data.eval_results
    assert (result.dataset_type, result.dataset_revision) == ("org/moles", "v2")


@pytest.mark.parametrize("names", [["b", "鳥 10", "a"], ["b ", "b", "a\u2028x"]])
def test_the_class_map_gives_timm_the_models_order(names):
    model = timm.create_model("pinet_test_resnet", num_classes=3)
    model.pretrained_cfg["label_names"] = names
    pinet_timm.save_model(model, "run")
    for name in names[::2]:  # the test folder lacks a class, and sorts otherwise
        Path("test", name).mkdir(parents=True)
        blobs(0).save(f"test/{name}/0.png")
    (class_map,) = Path("run").glob("class_map.*")
    samples = timm.data.create_dataset("", "test", class_map=str(class_map)).reader.samples
    assert {Path(path).parent.name: label for path, label in samples} == {names[0]: 0, names[2]: 2}
