import itertools
import math
import random
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from helpers import SIZE, contents, pinet, same_weights
from test_editing import assert_prototypes_are_their_patches, sources_of
from test_ratings import rows_of, write_rows

import pinet_timm
from benchmarks.shortcut import accuracies
from pinet_timm.data.annotations import object_in_frame
from pinet_timm.models.heads import PINetHead, ProtoPNetHead
from pinet_timm.prototypes.highlights import GRID, reward
from pinet_timm.prototypes.scan import Scanner, as_patches
from pinet_timm.refinement.outcome import MOST_REPORTED, Stages, reported_on
from pinet_timm.refinement.ratings import Rating
from pinet_timm.refinement.repair import ClassView, reselect, reweighing_objective
from pinet_timm.refinement.reward import bradley_terry
from pinet_timm.refinement.verdicts import Verdicts
from pinet_timm.runs.patches import Patches


@pytest.fixture(scope="module")
def refined(run, creatures, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("refined"), contents(run)
    pinet_timm.simulate_ratings(run, creatures, folder / "ratings.csv", 200)
    report = pinet_timm.refine(run, creatures, folder / "run", folder / "ratings.csv", precision="fp32")
    assert contents(run) == before
    return folder, report


def test_refinement_moves_the_evidence_onto_the_object(refined, creatures):
    folder, report = refined
    before, *_, after = report["stages"].values()
    assert list(report["stages"]) == ["Before", "Reweighed", "Reselected", "Retrained"]
    assert report["reward"]["pair_accuracy"] > 85
    assert after["activation_precision"] > before["activation_precision"] + 10
    # Retraining seeks no reward beyond clear approval, but it must not give back what the repair gained.
    gain = report["stages"]["Reselected"]["mean_reward"] - before["mean_reward"]
    assert after["mean_reward"] - before["mean_reward"] > max(10, 0.95 * gain)
    figures = pinet_timm.evaluate(folder / "run", creatures, quick=True)
    assert figures["activation_precision"] == pytest.approx(after["activation_precision"], abs=0.01)


def test_refinement_keeps_the_accuracy(run, refined, tmp_path):
    """On 200 pictures, since one doubtful picture among the usual 20 is five points."""
    more = pinet_timm.draw_creatures(tmp_path / "more", train=20, test=50, size=SIZE)
    before, after = (pinet_timm.evaluate(model, more, quick=True)["accuracy"] for model in (run, refined[0] / "run"))
    assert after >= before - 1.5


def test_a_refined_models_prototypes_are_its_renewed_patches(refined):
    model = pinet_timm.load_model(refined[0] / "run")
    assert len({(name, *cell) for name, cell in sources_of(model)}) == len(model.bank())
    assert_prototypes_are_their_patches(model)


def test_the_reward_depends_on_the_photo(refined, creatures):
    judge = pinet_timm.RewardModel.load(refined[0] / "run/reward.safetensors")
    photos = pinet_timm.load_data(creatures).split("test")
    scanner = Scanner.for_data(judge.encoder, photos)
    x = scanner.inputs(next(scanner.loader.batches([photos])))
    assert all(object_in_frame(photo, scanner.loader.region(photo), 12)[6, 6] for photo in photos)
    middle = torch.zeros(len(x), 1, 12, 12)
    middle[:, :, 5:8, 5:8] = 1
    # One map, over the creature and, once that is rolled into the corners, over background.
    on, off = judge(x, middle), judge(x.roll((48, 48), (2, 3)), middle)
    assert 0 <= off.min() <= on.max() <= 1
    assert (on > off).all()
    assert on.mean() > off.mean() + 0.3


def test_annotations_reach_a_refinement_only_as_ratings_and_the_reward_is_reusable(refined, run, creatures, tmp_path):
    bare = shutil.copytree(creatures, tmp_path / "bare", ignore=shutil.ignore_patterns("parts", "segm*", "bounding*"))
    pinet_timm.refine(run, bare, tmp_path / "a", refined[0] / "ratings.csv", precision="fp32")
    assert same_weights(tmp_path / "a", refined[0] / "run")
    report = pinet_timm.refine(
        run, creatures, tmp_path / "b", reward=tmp_path / "a/reward.safetensors", retrain=False, precision="fp32"
    )
    assert report["stages"]["Before"] == pytest.approx(refined[1]["stages"]["Before"], abs=0.01)  # the same rewards
    assert report["stages"]["Reselected"]["mean_reward"] > report["stages"]["Before"]["mean_reward"]
    assert (
        pinet_timm.load_model(tmp_path / "b")
        .backbone.layer4[0]
        .conv1.weight.equal(pinet_timm.load_model(run).backbone.layer4[0].conv1.weight)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ratings: ratings[:6], "Too few ratings"),
        (lambda ratings: ["5"] * 60, "All 60 ratings are alike"),
        (lambda ratings: random.Random(0).choices("12345", k=60), "60 ratings are not enough"),
    ],
)
def test_ratings_that_predict_nothing_stop_a_refinement(change, message, refined, run, creatures, tmp_path):
    rows = rows_of(refined[0] / "ratings.csv")
    rows = [row | {"rating": new} for row, new in zip(rows, change([row["rating"] for row in rows]))]
    write_rows(tmp_path / "ratings.csv", rows)
    outcome = pinet("refine", run, creatures, "--ratings", tmp_path / "ratings.csv", "--output", tmp_path / "out")
    assert outcome.code == 1
    assert re.search(f"{message}.* Rate about \\d+0 more", outcome.err)
    assert not (tmp_path / "out").exists()


def test_own_ratings_outweigh_the_guess_and_a_class_that_was_passed_over_is_left_alone(run, creatures):
    model, photo = pinet_timm.load_model(run), pinet_timm.load_data(creatures).split("train")[0]
    ratings = [Rating(photo, 0, 5), Rating(photo, 1, 1), *[Rating(photo, 3, 3)] * 40]
    verdicts = Verdicts.of(Scanner.for_data(model, []), ratings, support=0.5)
    found = verdicts.rewards(torch.tensor([0, 1, 2, model.head.members[1][0]]), torch.tensor([0.0, 1, 0.2, 0]))
    assert found.tolist() == pytest.approx([(0.95 + 0.25 * 0.5) / 1.25, 0.25 / 1.25, 0.6, 1])


@pytest.mark.parametrize(
    ("accuracies", "openings"),
    [
        ((90, 89, 90), []),
        ((90, 86, 90), ["Nudging weak prototypes cost 4.0 points of held-out accuracy, from 90.0% to 86.0% (4 of 100"]),
        ((90, 89, 88), ["The repair cost 2.0 points"]),
        ((90, 90, 80), ["The repair cost 10.0 points", "Retraining cost 10.0 points"]),
    ],
)
def test_more_than_a_point_of_held_out_accuracy_is_warned_of(accuracies, openings):
    stages = zip(("Before", "Reweighed", "Retrained"), accuracies)
    figures = {stage: {"held_out_accuracy": accuracy, "mean_reward": 50} for stage, accuracy in stages}
    for warning, opening in zip(Stages([], None, range(100), figures).warnings(), openings, strict=True):
        assert warning.startswith(opening)


def test_a_report_on_many_photos_draws_the_same_ones_in_any_order_and_says_so():
    photos = [SimpleNamespace(digest=f"{n:05}") for n in range(MOST_REPORTED + 500)]
    drawn, called = reported_on(photos, photos[:5], photos[:9])
    assert len(drawn) == MOST_REPORTED
    assert called == f"{MOST_REPORTED} of the {len(photos)} test photos"
    assert reported_on(photos[::-1], [], [])[0] == drawn
    assert reported_on([], photos[:5], photos[:9]) == (photos[:5], "5 held-out photos")


def test_protopnets_head_is_refined_too(runs, creatures, tmp_path):
    model = runs("cnn", "protopnet")
    pinet_timm.simulate_ratings(model, creatures, tmp_path / "ratings.csv", 200)
    stages = pinet_timm.refine(model, creatures, tmp_path / "run", tmp_path / "ratings.csv", epochs=8)["stages"]
    assert stages["Retrained"]["activation_precision"] > stages["Before"]["activation_precision"] + 10
    assert Patches.of(pinet_timm.load_model(tmp_path / "run"))


def test_bradley_terry_against_a_plain_loop():
    rewards, ratings = torch.rand(9, generator=torch.Generator().manual_seed(0)), torch.arange(9) % 4
    pairs = [(i, j) for i, j in itertools.permutations(range(9), 2) if ratings[i] > ratings[j]]
    plain = [-math.log(math.exp(rewards[i]) / (math.exp(rewards[i]) + math.exp(rewards[j]))) for i, j in pairs]
    assert float(bradley_terry(rewards, ratings)) == pytest.approx(sum(plain) / len(plain))


def view_of(head, approval=None):
    torch.manual_seed(0)
    z = head.as_prototypes(torch.randn(1, 7, 7, 16) + 0.1 * torch.randn(3, 7, 7, 16)).permute(0, 3, 1, 2)
    return ClassView(head, z, torch.rand(3, GRID, GRID) if approval is None else approval)


@pytest.mark.parametrize("head", [PINetHead([[0, 1]], 16), ProtoPNetHead([[0, 1]], 16)])
def test_the_reweighing_objective_against_a_plain_loop(head):
    view, bank = view_of(head), head.bank().detach()
    for prototype, found in zip(bank, reweighing_objective(view, bank)):
        plain = 0.0
        for z, approval in zip(view.z, view.approval):
            nearest = min(float((patch - prototype).square().sum()) for patch in z.flatten(1).T)
            plain += float(reward(approval[None], head.similarity(z[None], prototype[None]))) / (100 * nearest + 1)
        assert float(found) == pytest.approx(plain, rel=1e-3)


def test_reselection_takes_unique_patches_and_a_failed_search_keeps_the_old():
    head, approval = PINetHead([range(4)], 16), torch.zeros(3, GRID, GRID)
    view = view_of(head, approval)
    bank = as_patches(view.z)[0, [0, 1, 2, 3]]
    kept, replaced = reselect(view, bank, torch.ones(4, dtype=torch.bool), torch.Generator())
    assert kept.equal(bank)
    assert not replaced.any()
    approval[:, GRID // 2 :] = 1
    new, replaced = reselect(view, bank, torch.ones(4, dtype=torch.bool), torch.Generator())
    assert replaced.all()
    assert (view.rewards(new).mean(0) > view.rewards(bank).mean(0)).all()
    assert len(view.regions(new)[0].unique()) == 4


@pytest.mark.sweep
def test_a_planted_shortcut_is_unlearnt(tmp_path):
    found = accuracies(tmp_path, model="resnet18.a1_in1k", recipe="evalprotopnet", epochs=24, batch_size=16)
    assert found["misled"] < found["innocent"] - 15
    assert found["repaired"] >= found["innocent"] - 3
