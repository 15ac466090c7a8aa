from pathlib import Path

import pytest
import timm
from helpers import ROOT, TINY, contents
from huggingface_hub import ModelCard, hf_hub_download

import pinet_timm
from pinet_timm.releases import BACKBONES


def test_every_release_backbone_has_weights():
    assert all(timm.get_pretrained_cfg(name).has_weights for name in BACKBONES)


def test_one_command_trains_evaluates_writes_the_card_and_pushes(creatures, hub, tmp_path):
    (folder,) = pinet_timm.release("cub", creatures, tmp_path, [TINY])
    before, name = contents(folder), f"pinet_{TINY}_cub4"
    weights = Path(hf_hub_download(f"timm/{TINY}", "model.safetensors")).read_bytes()
    hub.repos[f"timm/{TINY}"] = {"private": False, "files": {"model.safetensors": weights}}
    more = ("--backbones", TINY, "--cards", tmp_path / "cards", "--push-to", "org")
    hub.pinet("zoo", "cub", creatures, "--output", tmp_path, *more)
    assert contents(folder) == before
    assert hub.repos[f"org/{name}"]["private"]
    for card in (
        ModelCard.load(tmp_path / f"cards/{name}.md"),
        ModelCard(hub.repos[f"org/{name}"]["files"]["README.md"].decode()),
    ):
        assert "4 of the 200 classes" in card.text
        assert {"accuracy", "stability_jpeg"} < {result.metric_type for result in card.data.eval_results}


@pytest.mark.parametrize("path", sorted((ROOT / "model_cards").glob("*.md")), ids=lambda path: path.name)
def test_the_kept_cards_say_what_they_were_measured_on(path):
    card = ModelCard.load(path)
    assert card.data.library_name == "timm"
    assert {result.dataset_name for result in card.data.eval_results} == {path.stem.rpartition("_")[2]}
