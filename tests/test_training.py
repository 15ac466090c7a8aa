import json
import shutil
from dataclasses import fields

import pytest
import timm
import torch
from helpers import SIZE, TINY, contents, pinet, python, same_weights, train_tiny
from safetensors.torch import load_file

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.methods.schedule import phases
from pinet_timm.models.denoiser import Denoiser
from pinet_timm.runs.patches import Patches


@pytest.mark.parametrize("recipe", ["paper", "evalprotopnet", "protopnet"])
def test_the_published_recipes_learn_the_demo_data(recipe, creatures, tmp_path):
    model = train_tiny(creatures, tmp_path / "run", recipe=recipe, epochs=40)
    assert pinet_timm.evaluate(model, creatures, quick=True)["accuracy"] >= 70  # chance is 25
    assert model.record.projected == (recipe == "protopnet")


@pytest.mark.parametrize("recipe", ["tesnet", "protopshare", "protopool", "st_protopnet"])
def test_the_comparators_learn_the_demo_data(recipe, creatures, tmp_path):
    fewer_fits = {"merge_rounds": 2} if recipe == "protopshare" else {}
    model = train_tiny(creatures, tmp_path / "run", recipe=recipe, epochs=20, **fewer_fits)
    assert pinet_timm.evaluate(model, creatures, quick=True)["accuracy"] >= 70  # chance is 25


def test_the_default_recipe_learns_parts_and_logs_every_loss(run, creatures):
    figures = pinet_timm.evaluate(run, creatures, quick=True)
    assert figures["accuracy"] >= 90
    assert figures["on_part"] > 75
    assert figures["distinct"] > 4
    log = json.loads((run / "training.json").read_text())["epochs"]
    assert {"certain", "cluster", "separation", "orthogonality", "uncertain", "feature", "prototype"} < log[0].keys()
    assert log[-1]["total"] < log[0]["total"]


def test_each_prototype_ends_on_a_patch_of_its_own(run):
    model = pinet_timm.load_model(run)
    sources = Patches.of(model).sources
    assert len({(source.name, *source.cell) for source in sources}) == 40
    assert [source.name.split("/")[0] for source in sources] == [model.label_names[c] for c in model.prototype_classes]


def test_a_new_process_gets_the_same_logits(creatures, tmp_path):
    model = train_tiny(creatures, tmp_path / "run")
    code = """
import json, sys, pinet_timm, timm, torch
model = timm.create_model("local-dir:" + sys.argv[1], pretrained=True).eval()
x = torch.randn(2, 3, 96, 96, generator=torch.Generator().manual_seed(0))
print(json.dumps([model(x).tolist(), model.pretrained_cfg["label_names"]]))
"""
    logits, labels = json.loads(python(code, tmp_path / "run"))
    torch.testing.assert_close(
        torch.tensor(logits), model(torch.randn(2, 3, 96, 96, generator=torch.Generator().manual_seed(0)))
    )
    assert labels == pinet_timm.load_data(creatures).classes


def test_a_seed_repeats_and_neither_annotations_nor_test_photos_matter(creatures, tmp_path):
    bare = shutil.copytree(
        creatures, tmp_path / "bare", ignore=shutil.ignore_patterns("parts", "segmentations", "bounding*")
    )
    for photo in pinet_timm.load_data(bare).split("test"):
        shutil.copy(bare / "images/Golden Fantail/018.png", tmp_path / "one.png")
        shutil.copy(tmp_path / "one.png", photo.source)
    for name, data, seed in (("a", creatures, 0), ("b", bare, 0), ("c", creatures, 1)):
        train_tiny(data, tmp_path / name, seed=seed)
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("sizes", [(5, 5), (2, 19), (3, 19, 19, 4)])
def test_few_photos_and_uneven_classes(sizes, folders, creatures, tmp_path):
    for folder, size in zip(sorted(folders.iterdir()), (*sizes, 0, 0)):
        for photo in sorted(folder.iterdir())[size:]:
            photo.unlink()
    model = train_tiny(folders, tmp_path / "run", epochs=4)
    figures = pinet_timm.evaluate(model, pinet_timm.load_data(creatures).only(model.label_names), quick=True)
    assert figures["balanced_accuracy"] > 100 / len(sizes) + 20


def test_box_crops_need_boxes_afterwards(creatures, folders, tmp_path):
    with pytest.raises(PinetError, match="needs a box"):
        train_tiny(folders, tmp_path / "run", crop="box")
    model = train_tiny(creatures, tmp_path / "run", crop="box")
    photo = pinet_timm.load_data(creatures).split("test")[0]
    assert "--already-cropped" in pinet("predict", tmp_path / "run", photo.source).err
    (tmp_path / "boxes.csv").write_text("image,x0,y0,x1,y1\n" + ",".join(map(str, [photo.name, *photo.box])))
    pinet_timm.data.decoding.decode(photo, crop=True).image.save(tmp_path / "crop.png")
    (boxed,) = pinet_timm.predict(model, photo.source, boxes=tmp_path / "boxes.csv", precision="fp32")
    (cropped,) = pinet_timm.predict(model, tmp_path / "crop.png", already_cropped=True, precision="fp32")
    assert boxed.probability == cropped.probability


def test_fine_tuning_on_new_classes_keeps_the_backbone_and_remembers_what_it_saw(run, folders, tmp_path):
    shutil.rmtree(folders / "Golden Fantail")
    before = contents(run)
    model = train_tiny(folders, tmp_path / "new", run, lr_backbone=0.0)
    assert model.label_names == sorted(path.name for path in folders.iterdir())
    assert torch.equal(
        model.backbone.layer4[0].conv1.weight, load_file(run / "model.safetensors")["backbone.layer4.0.conv1.weight"]
    )
    old, new = (json.loads((folder / "split.json").read_text()) for folder in (run, tmp_path / "new"))
    assert new["test"]
    assert not set(new["test"]) & set(old["train"] + old["val"])
    assert contents(run) == before


def test_an_existing_run_or_folder_is_never_overwritten_unasked(creatures, folders, tmp_path):
    train_tiny(creatures, tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine")
    before = contents(tmp_path / "run")
    for changes, message in (
        ({}, "already holds"),
        ({"resume": True, "epochs": 2}, "epochs"),
        ({"model": tmp_path / "run"}, "input model"),
    ):
        with pytest.raises(PinetError, match=message):
            train_tiny(creatures, tmp_path / "run", **changes)
    train_tiny(creatures, tmp_path / "run", resume=True)
    assert contents(tmp_path / "run") == before
    with pytest.raises(PinetError, match="other files"):
        train_tiny(creatures, folders, overwrite=True)
    train_tiny(creatures, tmp_path / "run", recipe="paper", overwrite=True)
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        *("README.md", "config.json", "model.safetensors", "split.json", "training.json", "notes.txt"),
        *("class_map.txt", ".pinet-run.json"),
    }


def test_a_diverging_run_stops_and_keeps_a_good_state(creatures, tmp_path):
    with pytest.raises(PinetError, match="finite"):
        train_tiny(creatures, tmp_path / "run", lr_backbone=1e30, checkpoint_seconds=0)
    assert all(
        value.isfinite().all() for value in load_file(tmp_path / "run/unfinished/checkpoint.safetensors").values()
    )
    assert "--resume" in pinet("predict", tmp_path / "run", creatures).err


def test_accumulation_gives_the_whole_batchs_step(creatures, tmp_path):
    # A ViT has no BatchNorm, and with no empty pass every loss is a mean over photos.
    settings = {"model": "test_vit", "pretrained": False, "uncertainty": 0.0, "project": False, "batch_size": 64}
    whole, pieces = (train_tiny(creatures, tmp_path / str(count), accumulate=count, **settings) for count in (1, 3))
    torch.testing.assert_close(whole.head.prototypes.weight, pieces.head.prototypes.weight, atol=1e-4, rtol=0)


def test_tensorboard_gets_the_losses(creatures, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert (
        pinet(
            "train",
            creatures,
            "--model",
            TINY,
            "--img-size",
            SIZE,
            "--epochs",
            2,
            "--output",
            tmp_path / "run",
            "--log-with",
            "tensorboard",
        ).code
        == 0
    )
    assert len(EventAccumulator(str(tmp_path / "run/logs/pinet_timm")).Reload().Scalars("loss/feature")) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"epochs": 0},
        {"epochs": 1.5},
        {"uncertainty": 2},
        {"lr_neck": float("nan")},
        {"head": "x"},
        {"neck": "sigmoid"},
        {"epoch": 1},
    ],
)
def test_recipes_are_validated(change):
    with pytest.raises(PinetError):
        pinet_timm.get_recipe(**change)


def test_every_setting_is_a_flag_and_is_saved(run):
    saved, flags = json.loads((run / "config.json").read_text())["pinet"]["training"], pinet("train", "--help").out
    assert pinet_timm.Recipe(**saved["settings"]) == pinet_timm.get_recipe(batch_size=8, epochs=10)
    assert all("--" + setting.name.replace("_", "-") in flags for setting in fields(pinet_timm.get_recipe()))


def test_protopnets_phases():
    found = [(p.mode, p.stop, p.then_project) for p in phases(pinet_timm.get_recipe("protopnet"), 120)]
    assert found == [("warm-up", 50, False), ("joint", 100, True), ("joint", 108, True), ("last layer", 120, False)]


def test_the_denoiser_starts_as_the_identity_and_learns_to_remove_noise(creatures):
    loader = pinet_timm.data.loader.Loader((64, 64))
    clean = torch.stack([loader.pixels(photo) for photo in pinet_timm.load_data(creatures).photos[::4]]) / 64 - 2
    denoiser, noisy = Denoiser(3), clean + 0.4 * torch.randn_like(clean)
    torch.testing.assert_close(denoiser(clean), clean)
    denoiser.fit(clean, 0.4**2, 0, torch.Generator())
    assert (denoiser(noisy) - clean).square().mean() < 0.3 * 0.4**2


def test_landmarks_alone_classify(creatures):
    model = timm.create_model(f"pinet_{TINY}", pretrained=True, num_classes=4, img_size=SIZE)
    assert pinet_timm.start_from_landmarks(model, creatures).shape == (56, 10, 2)
    assert pinet_timm.evaluate(model, creatures, quick=True)["accuracy"] >= 70
