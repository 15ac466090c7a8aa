"""One contract for every registered method, and for one that comes from outside the package."""

import json
from unittest import mock

import onnxruntime
import pytest
import timm
import torch
import toy_method
from helpers import SIZE, pinet, train_tiny
from test_ratings import rows_of, write_rows

import pinet_timm
from pinet_timm.methods.recipe import METHODS, RECIPES
from pinet_timm.models.heads import HEADS
from pinet_timm.runs.patches import Patches


@pytest.fixture(scope="module")
def with_toy():
    toy_method.register()
    yield
    for table in (METHODS, RECIPES, HEADS):
        del table["gaussian"]


@pytest.fixture(scope="module", params=[*RECIPES, "gaussian"])
def trained(request, with_toy, creatures, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "run"
    quicker = {"merge_rounds": 2, "merge_share": 0.3} if request.param == "protopshare" else {}
    with mock.patch("pinet_timm.methods.dense.last_layer._FEWEST", 1):
        return train_tiny(creatures, folder, recipe=request.param, epochs=3, **quicker), folder


def test_it_reloads_with_the_same_answers(trained):
    model, folder = trained
    again, x = timm.create_model(f"local-dir:{folder}", pretrained=True).eval(), torch.randn(2, 3, SIZE, SIZE)
    torch.testing.assert_close(again(x), model(x.to(model.device)).cpu(), atol=1e-3, rtol=1e-3)
    assert again.head.members == model.head.members
    assert f"with {model.head.title} head" in (folder / "README.md").read_text()
    assert pinet_timm.Objective(again.train())(x, torch.tensor([0, 3]))["total"].isfinite()


def test_its_contributions_sum_to_the_logit(trained, creatures):
    explanation = pinet_timm.explain(trained[1], creatures / "images/Golden Fantail/018.png")
    for case in (explanation, explanation.runner_up):
        assert sum(piece.contribution for piece in case.evidence) == pytest.approx(case.logit, abs=1e-3)
        for piece in case.evidence:
            assert piece.contribution == pytest.approx(piece.similarity * piece.weight)
            users = zip(trained[0].label_names, trained[0].head.members)
            assert piece.classes == [name for name, own in users if piece.prototype in own]
    (prediction,) = pinet_timm.predict(trained[1], creatures / "images/Golden Fantail/018.png")
    assert (prediction.label, prediction.probability) == (
        explanation.label,
        pytest.approx(explanation.probability, abs=0.02),
    )


def test_its_prototypes_end_on_patches_of_their_class_if_it_projects(trained):
    model = pinet_timm.load_model(trained[1])
    assert model.record.projected == model.record.training["settings"]["project"]
    if model.record.projected:
        for index, source in enumerate(Patches.of(model).sources):
            assert index in model.head.members[model.label_names.index(source.name.split("/")[0])]


def test_it_is_scored_shown_pruned_and_refined(trained, creatures, tmp_path):
    model, folder = trained
    assert pinet_timm.evaluate(folder, creatures, quick=True)["photos"] == 20
    assert pinet_timm.atlas(folder, creatures, tmp_path / "atlas").exists()
    report = pinet_timm.prune(folder, creatures, tmp_path / "pruned", keep=0.6)
    assert len(pinet_timm.load_model(tmp_path / "pruned").bank()) == report["prototypes_after"] < len(model.bank())
    pinet_timm.simulate_ratings(folder, creatures, tmp_path / "ratings.csv", 40)
    # After so few steps, all of a model's highlights may deserve one rating, from which nothing can be learnt.
    rows = rows_of(tmp_path / "ratings.csv")
    rows[0]["rating"], rows[1]["rating"] = 1, 5
    write_rows(tmp_path / "ratings.csv", rows)
    pinet_timm.refine(folder, creatures, tmp_path / "refined", tmp_path / "ratings.csv", epochs=1, force=True)
    refined = pinet_timm.load_model(tmp_path / "refined")
    assert len(Patches.of(refined).sources) == len(model.bank())
    assert refined.head.branches(refined.bank()).tolist() == model.head.branches(model.bank()).tolist()


@pytest.mark.parametrize("trained", ["tesnet", "protopshare", "protopool", "st_protopnet"], indirect=True)
def test_it_exports_to_onnx(trained, tmp_path):
    model, x = pinet_timm.load_model(trained[1]).cpu(), torch.randn(3, 3, SIZE, SIZE)
    session = onnxruntime.InferenceSession(pinet_timm.export_onnx(model, tmp_path / "model.onnx"))
    logits = session.run(["logits"], {"image": x.numpy()})[0]
    torch.testing.assert_close(torch.from_numpy(logits), model(x), atol=2e-3, rtol=1e-3)


def test_an_outside_method_learns_and_its_setting_is_a_flag(with_toy, run, creatures, tmp_path):
    flags = ("--model", "test_resnet.r160_in1k", "--img-size", SIZE, "--batch-size", 8, "--quiet", 0.2)
    assert pinet("train", creatures, "--recipe", "gaussian", *flags, "--output", tmp_path / "run").code == 0
    assert "quiet" in json.loads((tmp_path / "run/training.json").read_text())["epochs"][0]
    assert pinet_timm.evaluate(tmp_path / "run", creatures, quick=True)["accuracy"] >= 70  # chance is 25


def test_classes_can_share_a_prototype():
    members = [[0, 1], [1, 2], [3]]
    model = timm.create_model("pinet_test_resnet", num_classes=3, head="protopnet", members=members)
    assert model.head.membership().int().tolist() == [[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]]
    assert model.prototype_classes.tolist() == [0, 0, 1, 2]
    assert model.head.class_match(torch.tensor([[1.0, 2, 4, 8]])).tolist() == [[1.5, 3, 8]]
    model.keep_prototypes(torch.tensor([1, 2, 3]))
    assert model.model_args()["members"] == [[0], [0, 1], [2]]
