"""Runs whose prototypes are merged, settled or rescaled on the way, and what resuming makes of them."""

from dataclasses import asdict

import pytest
import torch
from helpers import same_weights, train_tiny

import pinet_timm
from pinet_timm.methods.dense import last_layer
from pinet_timm.training.checkpoint import Checkpoint
from pinet_timm.training.loop import Loop
from pinet_timm.training.resuming import as_begun

SETTINGS = {
    "protopshare": {"merge_rounds": 2, "merge_share": 0.3, "last_layer": 0.15},
    "protopool": {"pool_size": 16, "prototypes_per_class": 5, "last_layer": 0.3},
}


class Stopped(Exception):
    pass


@pytest.mark.parametrize("recipe", SETTINGS)
def test_a_run_resumes_in_every_phase_and_its_new_tensors_learn(recipe, creatures, tmp_path, monkeypatch):
    monkeypatch.setattr(last_layer, "_FEWEST", 1)
    settings, heads, save = (
        {"recipe": recipe, "epochs": 2, "checkpoint_seconds": 0} | SETTINGS[recipe],
        {},
        Checkpoint.save,
    )

    def note(self, model, optimizer, progress):
        save(self, model, optimizer, progress)
        heads[progress.step] = {name: value.clone() for name, value in model.head.state_dict().items()}

    monkeypatch.setattr(Checkpoint, "save", note)
    model = train_tiny(creatures, tmp_path / "unbroken", **settings)
    phases = pinet_timm.get_recipe(recipe, **SETTINGS[recipe]).method().phases(12)
    for phase in phases:
        before, after = heads[phase.start], heads[phase.start + 1]
        moved = {name for name in before if not torch.equal(before[name], after[name])}
        slots = {"slot_logits"} & before.keys()
        assert moved == ({"last_layer.weight"} if phase.mode == "last layer" else {"prototypes.weight"} | slots)
    assert model.head.membership().sum(0).max() > 1
    if recipe == "protopool":  # the four classes take turns to fill the pool, and their slots start on their share
        assert heads[0]["slot_logits"].argmax(2)[:, :4].T.flatten().tolist() == list(range(16))

    stops, step = {phases[1].start + 1, phases[2].start, 11}, Loop._step

    def stop_once(self, *args):
        if self.state.step in stops:
            stops.remove(self.state.step)
            raise Stopped
        step(self, *args)

    monkeypatch.setattr(Loop, "_step", stop_once)
    for _ in range(3):
        with pytest.raises(Stopped):
            train_tiny(creatures, tmp_path / "broken", resume=True, **settings)
    train_tiny(creatures, tmp_path / "broken", resume=True, **settings)
    assert same_weights(tmp_path / "broken", tmp_path / "unbroken")

    with pytest.raises(pinet_timm.PinetError, match="Classes share"):
        pinet_timm.prune(tmp_path / "broken", creatures, tmp_path / "pruned", keep=0.01)
    tuned = train_tiny(creatures, tmp_path / "tuned", tmp_path / "broken")
    assert tuned.head.members == model.head.members


def test_the_paper_recipe_keeps_both_banks_at_length_1(creatures, tmp_path):
    head = train_tiny(creatures, tmp_path, recipe="paper").head
    for bank in (head.prototypes, head.uncertain):
        assert bank.weight.norm(dim=1).tolist() == pytest.approx([1] * 40, abs=1e-5)


def test_a_setting_that_a_checkpoint_lacks_takes_its_former_value():
    recipe = pinet_timm.get_recipe("paper")
    newer = ("unit_prototypes", "first_cut", "cut_every", "cut_factor")
    begun = as_begun(recipe, {}, {name: value for name, value in asdict(recipe).items() if name not in newer})
    assert not begun.unit_prototypes
    factors = [begun.method().rate_factor("joint", step, 12) for step in range(5, 12)]
    assert factors == pytest.approx([1, 1, 1, 0.2, 0.2, 0.2, 0.04])
    assert as_begun(recipe, {}, asdict(recipe)) == recipe
