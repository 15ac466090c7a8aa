"""A record is immutable, and its measurements hold only for the weights that they were made on."""

import copy
import dataclasses
import json
import shutil
import zlib

import pytest
import timm
import torch
from helpers import ROOT, contents

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.runs.patches import Patches

PHOTOS = ROOT / "tests/saved/1/photos"
PHOTO = PHOTOS / "test/fantail/004.png"


@pytest.fixture
def folder(tmp_path):
    """A run with patches, a threshold and figures."""
    model = pinet_timm.load_model(ROOT / "tests/saved/1/model")
    model.record = model.record.with_facts(crop="box")
    model.note_measured(familiar_above=0.25, results={"photos": 2, "accuracy": 50.0})
    pinet_timm.save_model(model, tmp_path / "run")
    return tmp_path / "run"


def measurements(record):
    return record.projected, record.familiar_above, record.results


def test_a_record_cannot_be_changed_in_place(folder):
    record = copy.deepcopy(pinet_timm.load_model(folder).record)
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.projected = False
    for mapping in (record.results, record.training["settings"]):
        with pytest.raises(TypeError):
            mapping["accuracy"] = 100


def test_an_unchanged_model_is_saved_whole(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = copy.deepcopy(timm.create_model("local-dir:run", pretrained=True)).double()
    monkeypatch.chdir(folder)
    pinet_timm.save_model(model.float().to(memory_format=torch.channels_last), tmp_path / "copy")
    saved = pinet_timm.load_model(tmp_path / "copy")
    assert measurements(saved.record) == (True, 0.25, {"photos": 2, "accuracy": 50.0})
    assert len(Patches.of(saved).sources) == 4
    assert (tmp_path / "copy/training.json").read_bytes() == (PHOTOS.parent / "model/training.json").read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.backbone.blocks[0].mlp.fc1.weight.detach()[3, 3].add_(0.5),
        lambda model: model.backbone.blocks[0].mlp.fc1.weight.data.neg_(),
        lambda model: model.head.prototypes.weight.data[3, 3].add_(0.5),
        lambda model: model.pretrained_cfg.update(mean=(0.1, 0.2, 0.3)),
    ],
    ids=["one weight", "a layer's data", "a prototype's data", "normalisation"],
)
def test_stale_measurements_are_neither_shown_nor_saved(change, folder, tmp_path, caplog):
    model = pinet_timm.load_model(folder)
    assert pinet_timm.predict(model, PHOTO, already_cropped=True)[0].unfamiliar is not None
    change(model)
    assert pinet_timm.predict(model, PHOTO, already_cropped=True)[0].unfamiliar is None
    assert pinet_timm.explain(model, PHOTO, already_cropped=True).patches is None
    timm.models.save_for_hf(model, tmp_path / "timm", safe_serialization=True)
    pinet_timm.save_model(model, tmp_path / "ours")
    assert "are dropped" in caplog.text
    for name in ("timm", "ours"):
        assert "accuracy" not in (tmp_path / name / "config.json").read_text()
        record = pinet_timm.load_model(tmp_path / name).record
        assert (*measurements(record), record.crop) == (False, None, {}, "box")


def test_weights_that_were_swapped_on_disk_lose_the_measurements(folder, tmp_path):
    model = pinet_timm.load_model(folder)
    model.neck.mix.weight.data.neg_()
    pinet_timm.save_model(model, tmp_path / "other")
    shutil.copy(tmp_path / "other/model.safetensors", folder)
    assert measurements(pinet_timm.load_model(folder).record) == (False, None, {})


def test_loading_and_predicting_do_not_hash_the_weights(folder, monkeypatch):
    hashed, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data, *more: hashed.append(len(bytes(data))) or crc32(data, *more))
    model = pinet_timm.load_model(folder)
    assert pinet_timm.predict(model, PHOTO, already_cropped=True)[0].unfamiliar is not None
    assert 0 < len(hashed) < len(model.state_dict())


def test_saving_through_timm_keeps_the_record_and_the_pruning(folder, tmp_path):
    model = pinet_timm.load_model(folder)
    model.keep_prototypes(torch.tensor([0, 2, 3]))
    model.note_measured(familiar_above=0.5)
    timm.models.save_for_hf(model, tmp_path / "timm", safe_serialization=True)
    saved = timm.create_model(f"local-dir:{tmp_path}/timm", pretrained=True)
    assert saved.record == model.record
    assert (saved.record.crop, saved.record.familiar_above) == ("box", 0.5)
    assert (saved.label_names, saved.prototype_classes.tolist()) == (["fantail", "pintail"], [0, 1, 1])


def test_figures_of_other_weights_or_another_size_are_refused(folder):
    def evaluate(model, **options):
        return pinet_timm.evaluate(model, PHOTOS, quick=True, already_cropped=True, **options)

    resized, changed, before = (
        pinet_timm.load_model(folder, img_size=64),
        pinet_timm.load_model(folder),
        contents(folder),
    )
    changed.neck.mix.weight.data.neg_()
    assert measurements(resized.record) == (False, None, {})
    for other in (resized, changed):
        for model, figures in ((other, dict(evaluate(other))), (folder, evaluate(other))):
            with pytest.raises(PinetError, match="weights"):
                pinet_timm.record_results(model, figures, "x")
    with pytest.raises(PinetError, match="usual figures"):
        pinet_timm.record_results(folder, evaluate(folder, uncertain=True), "x")
    assert contents(folder) == before
    pinet_timm.record_results(folder, figures := evaluate(folder), "x")
    assert json.loads((folder / "config.json").read_text())["pinet"]["results"]["accuracy"] == figures["accuracy"]
