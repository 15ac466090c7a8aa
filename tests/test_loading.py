"""Saved models: in timm, in its neighbours, and as ONNX."""

import json
import logging
import shutil
import sys
from pathlib import Path

import pytest
import timm
import torch
from helpers import PINET, SIZE, TINY, process, python, train_tiny
from PIL import Image
from safetensors.torch import load_file, save_file

import pinet_timm
from pinet_timm import PinetError


def load(folder, **kwargs):
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **kwargs).eval()


def test_every_architecture_and_tag_has_a_twin():
    names = set(timm.list_models(include_tags=True))
    plain = {name for name in names if not name.startswith("pinet_")}
    assert names - plain == {f"pinet_{name}" for name in plain}


def test_pretrained_loads_the_backbone_and_says_that_the_head_is_new(caplog):
    with caplog.at_level(logging.WARNING):
        model = timm.create_model(f"pinet_{TINY}", pretrained=True, num_classes=3)
    assert torch.equal(
        model.backbone.layer1[0].conv1.weight, timm.create_model(TINY, pretrained=True).layer1[0].conv1.weight
    )
    assert "head is new" in caplog.text


def test_other_classes_keep_the_backbone_and_drop_the_labels(run):
    old, new = load(run), load(run, num_classes=7)
    x = torch.randn(1, 3, SIZE, SIZE)
    assert torch.equal(old.forward_features(x), new.forward_features(x))
    assert new(x).shape == (1, 7)
    assert "label_names" not in new.pretrained_cfg
    assert not new.record.projected


def test_a_trained_vit_loads_at_another_size(runs):
    model = load(runs("vit", "pinet"), img_size=(64, 128))
    assert model.similarity_maps(torch.randn(1, 3, 64, 128)).shape == (1, 40, 4, 8)
    assert timm.data.resolve_data_config(model=model)["input_size"] == (3, 64, 128)


def test_loading_never_silently_gives_random_or_partial_weights(run, tmp_path):
    with pytest.warns(UserWarning, match="random weights"):
        timm.create_model(f"local-dir:{run}")
    with pytest.raises(PinetError, match="do not fit"):
        load(run, prototypes_per_class=3)
    folder = shutil.copytree(run, tmp_path / "run")
    weights = load_file(run / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "layer2" not in key}, folder / "model.safetensors")
    for kwargs in ({}, {"num_classes": 7}):
        with pytest.raises(PinetError, match="layer2"):
            load(folder, **kwargs)
    config = json.loads((run / "config.json").read_text())
    config["pinet"]["format_version"] += 1
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(PinetError, match="Upgrade"):
        load(folder)


def test_the_steps_of_timms_validation_script_give_our_accuracy(folders, tmp_path):
    # timm orders class folders without regard to case, and numbers by their value.
    for old, new in zip(sorted(folders.iterdir()), ("BMW", "Bentley", "Audi 100", "Audi 80")):
        for number, photo in enumerate(sorted(old.iterdir())):
            (place := tmp_path / "data" / ("train", "test")[number % 2] / new).mkdir(parents=True, exist_ok=True)
            photo.rename(place / photo.name)
    train_tiny(tmp_path / "data", tmp_path / "run")
    model = timm.create_model(**timm.models.resolve_model_input_args(f"local-dir:{tmp_path}/run", {}, pretrained=True))
    config = timm.data.resolve_input_data_config(model, {}, use_test_size=True)
    dataset = timm.data.create_dataset("", str(tmp_path / "data/test"))
    loader = timm.data.create_loader(
        dataset, batch_size=64, use_prefetcher=False, num_workers=0, persistent_workers=False, **config
    )
    ((x, labels),) = loader
    ours = pinet_timm.evaluate(tmp_path / "run", tmp_path / "data", quick=True)["accuracy"]
    assert float(timm.utils.accuracy(model.eval()(x), labels)[0]) == pytest.approx(ours, abs=1e-3)
    assert ours > 60


def test_timms_own_transform_and_transformers_pipeline_agree_with_predict(run, creatures):
    from transformers import pipeline

    files = [photo.source for photo in pinet_timm.load_data(creatures).split("test")]
    images = [Image.open(file).resize((150, 110)) for file in files]
    ours, model = pinet_timm.predict(run, images, precision="fp32"), load(run)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    probabilities = model(torch.stack([transform(image) for image in images])).softmax(1).amax(1)
    assert probabilities.tolist() == pytest.approx([one.probability for one in ours], abs=1e-4)
    theirs = pipeline("image-classification", model=str(run), device="cpu")(images)
    assert [found[0]["label"] for found in theirs] == [one.label for one in ours]


def test_imports_are_light_and_work_in_either_order():
    python(
        "import sys, pinet_timm, timm; assert timm.is_model('pinet_resnet34')\n"
        "assert not {'accelerate', 'datasets', 'flask', 'pinet_timm.data', 'pinet_timm.runs'} & sys.modules.keys()"
    )
    python("import timm, pinet_timm; timm.create_model('pinet_test_resnet')")


@pytest.mark.parametrize("program", [PINET, [Path(sys.executable).with_name("pinet")]])
def test_help_loads_no_torch(program):
    outcome = process(*program, "train", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "--epochs" in outcome.out
    assert "argparse" in outcome.err
    assert "torch" not in outcome.err


def test_z_and_the_intermediate_maps_come_from_one_pass():
    model, passes = timm.create_model("pinet_test_vit", num_classes=2).eval(), []
    model.backbone.patch_embed.register_forward_hook(lambda *_: passes.append(1))
    x = torch.randn(1, *model.pretrained_cfg["input_size"])
    z, maps = model.forward_intermediates(x, indices=[0, -1])
    assert len(passes) == 1
    assert z.equal(model.forward_features(x))
    torch.testing.assert_close(maps, model.forward_intermediates(x, indices=[0, -1], intermediates_only=True))
