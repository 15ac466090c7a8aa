"""What runs is what was asked for, and what is recorded."""

import shutil

import pytest
import timm
import torch
from helpers import PINET, SIZE, TINY, pinet, process, train_tiny

import pinet_timm
from pinet_timm import PinetError, runtime


@pytest.fixture(scope="module")
def unflipped(creatures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unflipped") / "run"
    train_tiny(creatures, folder, flip=False, prototypes_per_class=3, denoise=0.0, lr_neck=1e-5)
    return folder


@pytest.mark.parametrize(("recipe", "lr_neck"), [(None, 1e-5), ("default", 1e-3)])
def test_fine_tuning_keeps_the_models_settings(recipe, lr_neck, unflipped, creatures, tmp_path):
    recorded = train_tiny(creatures, tmp_path / "run", unflipped, recipe=recipe).record.training["settings"]
    names = ("flip", "prototypes_per_class", "denoise", "lr_neck")
    assert [recorded[name] for name in names] == [False, 3, 0.0, lr_neck]


@pytest.mark.parametrize("change", [{"prototypes_per_class": 5}, {"denoise": 0.4}])
def test_a_setting_that_fine_tuning_would_ignore_is_refused_and_acts_on_new_classes(
    change, unflipped, folders, tmp_path
):
    with pytest.raises(PinetError, match=next(iter(change))):
        train_tiny(folders, tmp_path / "run", unflipped, **change)
    shutil.rmtree(folders / "Golden Fantail")
    model = train_tiny(folders, tmp_path / "run", unflipped, **change)
    assert model.prototypes_per_class == change.get("prototypes_per_class", 3)
    assert (model.denoiser is not None) == ("denoise" in change)


def test_a_setting_of_another_method_is_refused_unless_it_is_off():
    with pytest.raises(PinetError, match="protopnet method has no setting 'uncertainty'"):
        pinet_timm.get_recipe("protopnet", uncertainty=0.3)
    assert pinet_timm.get_recipe("protopnet", uncertainty=0) == pinet_timm.get_recipe("protopnet")
    assert pinet_timm.Recipe(head="protopnet", landmarks=False, uncertainty=0, sparsity=0.1).sparsity == 0.1
    assert pinet_timm.Recipe(epochs=3, sparsity=0) == pinet_timm.get_recipe(epochs=3)


@pytest.mark.parametrize(("launched", "precision"), [("no", "fp32"), ("bf16", "bf16")])
def test_auto_precision_follows_the_launcher(launched, precision, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched)
    assert runtime.resolve_precision("auto", torch.device("cpu")) == precision


@pytest.mark.parametrize(("launched", "asked", "advice"), [("bf16", "fp32", "conflicts"), ("fp16", "auto", "scaling")])
def test_a_precision_that_would_not_run_as_asked_is_refused(launched, asked, advice, creatures, tmp_path):
    arguments = ("train", creatures, "--model", TINY, "--precision", asked, "--output", tmp_path / "run")
    outcome = process(*PINET, *arguments, check=False, ACCELERATE_MIXED_PRECISION=launched, ACCELERATE_USE_CPU="true")
    assert (outcome.code, advice in outcome.err, (tmp_path / "run").exists()) == (1, True, False)


def test_fp16_without_loss_scaling_is_refused_from_python_too(creatures, tmp_path):
    with pytest.raises(PinetError, match="scaling"):
        train_tiny(creatures, tmp_path / "run", precision="fp16")


def test_a_callers_model_keeps_its_modes_and_statistics(run, creatures, tmp_path):
    model, photo = pinet_timm.load_model(run).train(), creatures / "images/Golden Fantail/018.png"
    model.backbone.bn1.eval()
    modes = [module.training for module in model.modules()]
    state = {name: value.clone() for name, value in model.state_dict().items()}
    assert pinet_timm.predict(model, photo) == pinet_timm.predict(run, photo)
    pinet_timm.explain(model, photo)
    pinet_timm.evaluate(model, creatures, quick=True)
    pinet_timm.atlas(model, creatures, tmp_path)
    assert [module.training for module in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_the_objective_takes_the_recipe_of_the_models_head():
    model = timm.create_model(f"pinet_{TINY}", num_classes=2, head="protopnet")
    assert "sparsity" in pinet_timm.Objective(model)(torch.randn(2, 3, SIZE, SIZE), torch.tensor([0, 1]))
    with pytest.raises(PinetError, match="pinet head"):
        pinet_timm.Objective(model, "default")


def test_help_opens_with_the_everyday_flags_and_groups_the_rest_by_method():
    first, *groups = pinet("train", "--help").out.split("options:")[1].split("\n\n")
    assert 8 <= first.count("\n  --") <= 12
    assert "--epochs" in first
    assert [group.split(":")[0] for group in groups if "--sparsity" in group] == [
        "settings of protopnet, protopool, protopshare, st_protopnet, tesnet"
    ]
