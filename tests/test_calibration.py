import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

import pinet_timm
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.models.heads import HEADS
from pinet_timm.prototypes.confidence import fit_logit_scale, lowest_safe_probability, sure_above
from pinet_timm.prototypes.familiarity import calibrate, calibration_caveat, familiar_above, fit_look
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import split_record


@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_every_head_takes_a_scale_that_its_contributions_carry_and_pruning_keeps(head):
    model = timm.create_model("pinet_test_resnet", num_classes=3, img_size=32, head=head, prototypes_per_class=2)
    scores = torch.rand(5, 6)
    before = model.head(scores)
    model.head.scale_logits(0.4)
    model.keep_prototypes(torch.arange(6))
    assert torch.allclose(model.head(scores), 0.4 * before, atol=1e-5)
    assert torch.allclose(scores @ model.head.class_weights().T, 0.4 * before, atol=1e-5)


def test_many_photos_decide_the_scale_and_few_correct_ones_leave_it_finite():
    logits = torch.tensor([[4.0, 0]]).repeat(4000, 1)
    three_in_four = (torch.arange(4000) % 4 == 0).long()
    assert fit_logit_scale(logits, three_in_four, torch.ones(4000)) == pytest.approx(math.log(3) / 4, rel=0.01)
    assert 1 < fit_logit_scale(logits[:5], torch.zeros(5).long(), torch.ones(5)) < 1.2


@pytest.mark.parametrize(("count", "rank"), [(19, 1), (38, 1), (39, 2), (100, 5)])
def test_the_threshold_is_the_conformal_rank(count, rank):
    assert familiar_above(torch.arange(count, 0.0, -1), torch.ones(count).double()) == rank


@pytest.mark.parametrize(("cases", "shots"), [(10, 1), (19, 1), (60, 1), (4, 6), (20, 6)])
def test_the_threshold_keeps_its_rate_on_small_and_related_sets(cases, shots):
    random, alarms = torch.Generator().manual_seed(0), []
    for _ in range(400):
        matches = torch.randn(cases, 1, generator=random) + 0.1 * torch.randn(cases, shots, generator=random)
        threshold = familiar_above(matches.flatten(), torch.full((cases * shots,), 1 / shots, dtype=torch.double))
        alarms.append(float(torch.special.ndtr(torch.tensor(threshold))))
    assert 0.02 < np.mean(alarms) < 0.065


def test_a_look_is_measured_against_other_families_and_weighs_as_much_as_the_peaks():
    looks, peaks = torch.tensor([[0.0], [2], [3], [8]]).double(), torch.tensor([0.5, 0.6, 0.7, 0.6]).double()
    matches, look = fit_look(peaks, looks, torch.tensor([0, 0, 1, 2]))
    distances = torch.tensor([5.5, 3.5, 1.5, 6]).double()  # from 5.5, 5.5, 4.5 and 2
    assert (look["centre"], look["distance"]) == ([4], 4.125)
    assert torch.allclose(matches, peaks - (distances - 4.125) * peaks.std() / distances.std())


def test_the_probability_that_an_answer_needs():
    def needed(*groups):
        rows = [(probability, index < wrong) for probability, count, wrong in groups for index in range(count)]
        return lowest_safe_probability(*map(np.array, zip(*rows)), np.ones(len(rows)), 0.05)

    assert needed((0.99, 90, 1), (0.8, 10, 2), (0.6, 10, 4)) == pytest.approx(0.6)  # just above: 4 of 101, not 8 of 111
    assert needed((0.99, 90, 1), (0.8, 10, 2), (0.6, 10, 4)) > 0.6
    assert needed((0.99, 10, 0), (0.8, 2, 0)) == 0.95  # too few to go lower
    assert needed((0.99, 30, 0), (0.6, 30, 0)) == 0.95  # so many right at 60% is luck
    assert 0.96 < needed((0.99, 10, 0), (0.96, 10, 3)) < 0.961
    table = {"sure_above": {"0.01": 0.97, "0.05": 0.7}}
    assert [sure_above(table, limit) for limit in (0.001, 0.04, 0.05)] == [0.999, 0.97, 0.7]


def test_calibration_is_saved_repeats_itself_and_counts_a_group_once(run, creatures, caplog):
    model = pinet_timm.load_model(run)
    data = pinet_timm.load_data(creatures)
    _, held_out = photos_to_learn_from(data, split_record(model))
    assert model.record.logit_scale != 1
    assert model.record.calibration["photos"] == len(held_out)
    again = copy.deepcopy(model)
    calibrate(Scanner.for_data(again, held_out), held_out)
    assert torch.allclose(again.head.class_weights(), model.head.class_weights(), rtol=1e-3)
    assert again.record.projected

    photos = data.split("test")
    calibrate(Scanner.for_data(again, photos), photos)
    assert calibration_caveat(again.record) is None
    grouped = [replace(photo, group=photo.label) for photo in photos]
    calibrate(Scanner.for_data(again, grouped), grouped)
    assert "20 held-out photos, which are 4 separate cases, are too few to promise" in caplog.text
    calibrate(Scanner.for_data(again, photos), [])
    assert (again.record.familiar_above, again.record.calibration) == (None, {})


def test_the_ways_in_which_known_photos_differ_are_not_strange():
    """Classes that lie far apart must not make room for everything else."""
    noise = torch.randn(40, 30, generator=torch.Generator().manual_seed(0)).double()
    looks = 0.01 * noise + torch.eye(30)[torch.arange(40) % 4]
    _, look = fit_look(noise[:, 0], looks, torch.arange(40))
    assert look["distance"] < 0.1  # although each is 0.87 from the centre
    assert torch.tensor(look["axes"])[:3, :4].square().sum() == pytest.approx(3, abs=0.01)
