"""The default recipe's evidence tells classes apart, comes from its box, and can be guided by masks."""

import copy
import json

import numpy as np
import pytest
import timm
import torch
from helpers import SIZE, TINY, pinet, train_tiny
from PIL import Image, ImageDraw

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.methods.batch import Batch
from pinet_timm.methods.locality import locality
from pinet_timm.methods.losses import off_marks
from pinet_timm.models.heads.dot_product import dot_products, peak_products
from pinet_timm.prototypes import settling
from pinet_timm.prototypes.projection import patches_at, project
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.training.backbone_rate import rate_for

COLOURS = {"red": (220, 40, 40), "green": (40, 190, 60), "blue": (50, 70, 230)}


def draw_parts(root, with_decoy=False):
    """Classes that differ in one small dot at a random place, beside large shapes that all of them have.

    The masks mark the dot. A decoy is a larger square in the dot's colour, which tells the class as well.
    """
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for index in range(30):
            photo = Image.fromarray(rng.integers(110, 140, (SIZE, SIZE, 3), dtype=np.uint8))
            pen, mask = ImageDraw.Draw(photo), Image.new("L", photo.size)
            for shape, fill in ((pen.ellipse, (235, 220, 150)), (pen.rectangle, (40, 40, 40))):
                x, y = rng.integers(4, 56, 2).tolist()
                shape([x, y, x + 36, y + 28], fill=fill)
            x, y = rng.integers(10, 74, 2).tolist()
            if with_decoy:
                across, down = (x + 24) % 64 + 6, (y + 24) % 64 + 6
                pen.rectangle([across, down, across + 17, down + 17], fill=colour, outline="white", width=2)
            pen.ellipse([x, y, x + 12, y + 12], fill=colour)
            ImageDraw.Draw(mask).ellipse([x, y, x + 12, y + 12], fill=255)
            files = {"train" if index < 20 else "test": photo} | ({} if 10 <= index < 20 else {"masks": mask})
            for folder, image in files.items():
                (root / folder / name).mkdir(parents=True, exist_ok=True)
                image.save(root / folder / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return draw_parts(tmp_path_factory.mktemp("parts"))


def test_the_evidence_falls_on_the_small_part_that_tells_classes_apart(parts, tmp_path):
    figures = pinet_timm.evaluate(train_tiny(parts, tmp_path / "run", epochs=7, img_size=160), parts)
    assert figures["accuracy"] >= 90
    assert figures["on_target"] >= 85 > 10 > figures["on_target_chance"]
    assert figures["inside"] >= 85
    assert abs(figures["outside"]) <= 15
    assert figures["box_area"] <= 15


def test_frozen_leaves_the_backbone_alone_and_ends_on_real_patches(parts, tmp_path):
    model = pinet_timm.train(parts, TINY, tmp_path / "run", "frozen", img_size=SIZE, precision="fp32")
    pretrained = timm.create_model(TINY, pretrained=True).state_dict()
    assert all(torch.equal(value, pretrained[name]) for name, value in model.backbone.state_dict().items())
    photos = pinet_timm.load_data(parts).split("train")
    peaks = Scanner.for_data(model, photos).scores(photos) + model.head.usual
    torch.testing.assert_close(peaks.amax(0), torch.ones(peaks.shape[1]))
    assert model.record.projected
    assert pinet_timm.evaluate(model, parts, quick=True)["accuracy"] >= 80


def test_a_prototype_adds_about_nothing_on_other_classes(run, creatures):
    model, photos = pinet_timm.load_model(run), pinet_timm.load_data(creatures).split("train")
    scanner = Scanner.for_data(model, photos)
    scores, own = scanner.scores(photos), scanner.labels(photos)[:, None] == model.prototype_classes
    assert ((scores * ~own).sum(0) / (~own).sum(0)).abs().max() < 0.03
    assert ((scores * own).sum(0) / own.sum(0)).mean() > 0.15
    torch.testing.assert_close(scores @ model.head.class_weights().T, model.head(scores))


def test_masks_steer_the_evidence_only_when_asked_and_the_card_says_so(tmp_path):
    data, found = draw_parts(tmp_path / "data", with_decoy=True), {}
    for guide in (False, True):
        model = train_tiny(data, tmp_path / str(guide), epochs=5, guide=guide)
        found[guide] = pinet_timm.evaluate(model, data, quick=True)["on_target"]
        assert ("--guide" in (tmp_path / str(guide) / "README.md").read_text()) == guide
    assert 100 - found[True] < (100 - found[False]) / 2


def test_guiding_with_no_masks_is_refused(folders, tmp_path):
    outcome = pinet("train", folders, "--model", TINY, "--img-size", SIZE, "--guide", "--output", tmp_path / "run")
    assert outcome.code
    assert "needs training photos with a mask or a box" in outcome.err


def test_the_loss_on_marks_is_the_log_share_on_them():
    maps = 0.1 * torch.tensor([1.0, 1, 2, 4]).log().expand(2, 1, 4).view(2, 1, 2, 2)
    marked = torch.tensor([[True, True, False, False], [False] * 4])
    loss = off_marks(maps, marked, torch.ones(2, 1, dtype=torch.bool))
    assert float(loss) == pytest.approx(-np.log(2 / 8) / 2)


def test_peaks_without_maps_have_the_same_values_and_gradients():
    z, bank = torch.randn(3, 8, 4, 5, requires_grad=True), torch.randn(6, 8, requires_grad=True)
    (sparse, cells), dense = peak_products(z, bank), dot_products(z, bank).flatten(2).max(2)
    assert torch.equal(cells, dense.indices)
    gradients = (torch.autograd.grad(peaks.square().sum(), (z, bank)) for peaks in (sparse, dense.values))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("global_share", "is_local"), [(0, True), (20, False)])
def test_the_locality_loss_is_zero_just_for_local_features(global_share, is_local):
    torch.manual_seed(0)
    model = timm.create_model(f"pinet_{TINY}", num_classes=2, prototype_dim=3)
    x = torch.randn(4, 3, 64, 64) + torch.randn(4, 3, 1, 1)
    model.forward_features = lambda x: torch.nn.functional.avg_pool2d(x, 4) + global_share * x.mean((2, 3), True)
    batch = Batch(model.head, {"z": model.forward_features(x)}, torch.tensor([0, 1, 0, 1]), torch.zeros(2))
    loss = float(locality(model, x, batch))
    assert loss < 1e-5 if is_local else loss > 0.1


def test_the_backbones_rate_follows_the_size_of_its_weights(run, creatures):
    # Before BatchNorm, weights ten times as large give the same features, and need ten times the rate.
    model, photos = pinet_timm.load_model(run), pinet_timm.load_data(creatures).split("train")
    scanner, block = Scanner.for_data(model, photos), model.backbone.layer4[0]
    before = block.conv1.weight.clone()
    rate = rate_for(scanner, photos, [block.conv1.weight], 0.01)
    assert torch.equal(block.conv1.weight, before)
    with torch.no_grad():
        block.conv1.weight /= 10
        block.bn1.running_mean /= 10
        block.bn1.running_var /= 100
        block.bn1.eps /= 100
    assert rate_for(scanner, photos, [block.conv1.weight], 0.01) == pytest.approx(rate / 10, rel=0.1)


def test_a_given_rate_is_used_as_it_is(creatures, tmp_path):
    train_tiny(creatures, tmp_path / "run", lr_backbone=1e-5)
    settings = json.loads((tmp_path / "run/config.json").read_text())["pinet"]["training"]["settings"]
    assert (settings["movement"], settings["lr_backbone"]) == (0, 1e-5)
    with pytest.raises(PinetError, match="frozen"):
        pinet_timm.get_recipe(epochs=0)


def test_more_prototypes_than_bending_can_place_are_settled_on_their_patches(creatures, tmp_path, monkeypatch):
    many = {"recipe": "frozen", "epochs": 0, "prototypes_per_class": 80, "least_merit": 0.0, "img_size": 48}
    free = train_tiny(creatures, tmp_path / "run", project=False, **many)
    photos = pinet_timm.load_data(creatures).split("train")

    def logits(model):
        return model.head(Scanner.for_data(model, photos).scores(photos)).detach()

    def change(close_enough):
        monkeypatch.setattr(settling, "_CLOSE_ENOUGH", close_enough)
        scanner = Scanner.for_data(copy.deepcopy(free), photos).with_cache()
        origins = project(scanner, photos)
        torch.testing.assert_close(patches_at(scanner, photos, origins), scanner.model.bank(), atol=1e-4, rtol=0)
        return (logits(scanner.model) - logits(free)).square().mean()

    assert change(close_enough=1.0) < 0.5 * change(close_enough=-1.0)
