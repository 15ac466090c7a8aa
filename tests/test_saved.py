"""Files as each format version wrote them, one folder a version. They are never made again: add a folder instead."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pinet_timm
from pinet_timm.runs.patches import Patches

X = torch.linspace(-2, 2, 3 * 48 * 48).view(1, 3, 48, 48).sin()


@pytest.fixture(params=sorted(Path(__file__).with_name("saved").iterdir()), ids=lambda path: path.name)
def saved(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "saved")


def expected(saved, name):
    return json.loads((saved / "expected.json").read_text())[name]


def test_a_model_opens_whole(saved):
    model = pinet_timm.load_model(saved / "model")
    assert model.label_names == expected(saved, "labels")
    assert model(X)[0].tolist() == pytest.approx(expected(saved, "logits"), abs=1e-3)
    assert model.record.projected
    assert len(Patches.of(model).sources) == len(model.prototype_classes)
    assert pinet_timm.evaluate(model, saved / "photos", quick=True)["photos"] == 2


def test_edits_open():
    saved = Path(__file__).parent / "saved/2"
    model = pinet_timm.load_model(saved / "model")
    assert (model.prototype_names, len(model.forbidden)) == (expected(saved, "names"), expected(saved, "forbidden"))


def test_a_checkpoint_resumes(saved, caplog):
    settings = {"epochs": 2, "batch_size": 4, "precision": "fp32"}
    with caplog.at_level("INFO", "pinet_timm"):
        model = pinet_timm.train(saved / "photos", saved / "model", saved / "stopped", resume=True, **settings)
    assert "Resuming at step 2" in caplog.text
    assert model(X)[0].tolist() == pytest.approx(expected(saved, "resumed_logits"), abs=0.02)


def test_an_earlier_releases_run_keeps_its_settings_however_often_it_is_resumed(saved, caplog):
    settings = {"epochs": 2, "batch_size": 4, "precision": "fp32", "resume": True}
    for _ in range(2):
        with caplog.at_level("INFO", "pinet_timm"):
            model = pinet_timm.train(saved / "photos", saved / "model", saved / "stopped", "default", **settings)
        assert model.record.training["settings"]["small_share"] == 0
    assert "already finished" in caplog.text


def test_a_reward_model_opens(saved):
    maps = pinet_timm.load_model(saved / "model").similarity_maps(X)
    rewards = pinet_timm.RewardModel.load(saved / "reward.safetensors")(X, maps)
    assert rewards[0].tolist() == pytest.approx(expected(saved, "rewards"), abs=1e-3)


def test_ratings_open(saved):
    given = {"ratings": saved / "ratings.csv", "retrain": False, "force": True}  # they are too few to pass the check
    report = pinet_timm.refine(saved / "model", saved / "photos", saved / "new", **given)
    assert report["reward"]["ratings"] == expected(saved, "ratings")
