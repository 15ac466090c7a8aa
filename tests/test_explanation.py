import json
import shutil

import pytest
import timm
import torch
from helpers import contents, pinet, train_tiny
from PIL import Image, ImageDraw

import pinet_timm
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.survey import Survey
from pinet_timm.runs.patches import Patches

KINDS = pytest.mark.parametrize(("backbone", "head"), [(b, h) for b in ("cnn", "vit") for h in ("pinet", "protopnet")])


def timm_input(model, image):
    return timm.data.create_transform(**timm.data.resolve_data_config(model=model))(image.convert("RGB"))[None]


@KINDS
def test_contributions_sum_to_the_models_own_logit(backbone, head, runs, creatures, tmp_path):
    run, photo = runs(backbone, head), creatures / "images/Violet Pintail/017.png"
    assert pinet("explain", run, photo, "--output", tmp_path, "--figures").code == 0
    (found,) = json.loads((tmp_path / "explanations.json").read_text())
    model = timm.create_model(f"local-dir:{run}", pretrained=True).eval()
    logits = model(timm_input(model, Image.open(photo)))[0]
    for case, logit, index in zip((found, found["runner_up"]), *map(torch.Tensor.tolist, logits.topk(2))):
        assert case["label"] == model.label_names[index]
        assert case["logit"] == pytest.approx(logit, abs=2e-3)
        assert sum(piece["contribution"] for piece in case["evidence"]) == pytest.approx(case["logit"], abs=1e-4)
        assert all(piece["contribution"] == piece["similarity"] * piece["weight"] for piece in case["evidence"])
        assert len(case["evidence"]) == (10 if head == "pinet" else 40)
    assert Image.open(next((tmp_path / "figures").iterdir())).width > 1000


@KINDS
def test_a_source_photo_gives_its_prototype_at_the_place_shown(backbone, head, runs):
    model = timm.create_model(f"local-dir:{runs(backbone, head)}", pretrained=True).eval()
    patches = Patches.of(model)
    for prototype, source in zip(model.bank(), patches.sources):
        picture = patches.open(source.file)
        z = model.forward_features(timm_input(model, picture))[0]
        column, row = (place * cells // 224 for place, cells in zip(source.point, z.shape[:0:-1]))
        torch.testing.assert_close(z[:, row, column], prototype, atol=1e-4, rtol=0)
        assert not picture.getexif()


def marked(size, x, y):
    image = Image.new("RGB", size, "grey")
    ImageDraw.Draw(image).rectangle((x - size[0] / 16, y - size[1] / 16, x + size[0] / 16, y + size[1] / 16), "red")
    return image


@pytest.mark.parametrize(("name", "head"), [(n, h) for n in ("resnet10t", "test_vit") for h in ("pinet", "protopnet")])
@pytest.mark.parametrize(
    ("size", "orientation"), [((1800, 1000), 1), ((200, 700), 1), ((1000, 1500), 6), ((500, 300), 3)]
)
def test_a_marker_lands_in_the_reported_box(name, head, size, orientation, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(f"pinet_{name}", num_classes=2, img_size=224, head=head, prototypes_per_class=1).eval()
    # Each prototype becomes the patch that a marker changes most.
    plain, shown = (
        model.forward_features(timm_input(model, marked((224, 224), at, at)))[0].flatten(1) for at in (-99, 100)
    )
    model.head.prototypes.weight.data[:] = shown[:, (shown - plain).norm(dim=0).argmax()]

    x, y = size[0] * (100 + 64) / 224, size[1] * (100 - 64) / 224
    exif = Image.Exif()
    exif[274] = orientation
    marked(size, x, y).rotate({1: 0, 6: 90, 3: 180}[orientation], expand=True).save(
        tmp_path / "photo.jpg", exif=exif, quality=95
    )
    x0, y0, x1, y1 = pinet_timm.explain(model, tmp_path / "photo.jpg").evidence[0].box
    assert 0 <= x0 < x < x1 <= size[0]
    assert 0 <= y0 < y < y1 <= size[1]
    assert (x1 - x0) * (y1 - y0) < size[0] * size[1] * (0.15 if head == "pinet" else 1 / 8)


def test_boxes_of_a_crop_are_in_the_originals_pixels(run, creatures):
    model, image = pinet_timm.load_model(run), Image.open(creatures / "images/Violet Pintail/017.png")
    whole = pinet_timm.explain(model, image)
    model.record = model.record.with_facts(crop="box")
    canvas = Image.new("RGB", (400, 300))
    canvas.paste(image, (200, 50))
    inset = pinet_timm.explain(model, canvas, box=(200, 50, 296, 146))
    assert inset.evidence[0].box == [value + shift for value, shift in zip(whole.evidence[0].box, (200, 50) * 2)]


def test_patches_are_not_shown_for_prototypes_that_have_changed(run):
    model = pinet_timm.load_model(run)
    model.head.prototypes.weight.data[0] += 0.1
    assert Patches.of(model) is None


def test_explain_keeps_an_earlier_report_and_finishes_the_good_files(run, creatures, tmp_path):
    (tmp_path / "empty.png").touch()
    arguments = (
        "explain",
        run,
        creatures / "images/Golden Fantail/000.png",
        tmp_path / "empty.png",
        "--output",
        tmp_path / "out",
    )
    outcome = pinet(*arguments)
    assert outcome.code == 1
    assert "empty.png" in outcome.err
    assert len(json.loads((tmp_path / "out/explanations.json").read_text())) == 1
    assert "--overwrite" in pinet(*arguments).err


def test_duplicates_and_strays_are_found_and_duplicates_pruned(run, creatures, tmp_path):
    model = pinet_timm.load_model(run)
    bank = model.head.prototypes.weight.data
    bank[3], bank[15] = bank[1], bank[25]
    photos = pinet_timm.load_data(creatures).split("train")
    survey = Survey.of(Scanner.for_data(model, photos), photos)
    assert 3 in survey.twins()
    assert 15 in survey.strays()
    assert len(survey.strays()) < 10
    pinet_timm.prune(model, creatures, tmp_path / "pruned")
    assert torch.pdist(pinet_timm.load_model(tmp_path / "pruned").bank()[:5]).min() > 0


@pytest.mark.parametrize("head", ["pinet", "protopnet"])
def test_a_pruned_model_is_a_model_like_any_other(head, runs, creatures, tmp_path):
    run = runs("cnn", head)
    before = contents(run)
    report = pinet_timm.prune(run, creatures, tmp_path / "pruned", keep=0.45)
    assert contents(run) == before
    assert (report["prototypes_before"], report["prototypes_after"]) == (40, 18)
    model = timm.create_model(f"local-dir:{tmp_path / 'pruned'}", pretrained=True).eval()
    counts = model.prototype_classes.bincount().tolist()
    assert len(set(counts)) > 1
    assert pinet_timm.evaluate(model, creatures)["accuracy"] == report["accuracy_after"]
    assert head == "protopnet" or report["accuracy_after"] >= report["accuracy_before"] - 5

    explanation = pinet_timm.explain(model, creatures / "images/Golden Fantail/018.png")
    assert sum(piece.contribution for piece in explanation.evidence) == pytest.approx(explanation.logit, abs=1e-4)
    assert len(explanation.patches.sources) == 18
    assert (
        train_tiny(creatures, tmp_path / "tuned", tmp_path / "pruned").prototype_classes.bincount().tolist() == counts
    )
    assert timm.create_model(f"local-dir:{tmp_path / 'pruned'}", pretrained=True, num_classes=7).num_classes == 7


def test_a_model_folder_explains_on_its_own(run, creatures, tmp_path):
    moved = shutil.copytree(run, tmp_path / "elsewhere")
    explanation = pinet_timm.explain(moved, creatures / "images/Golden Fantail/018.png")
    for suffix in ("html", "json", "png"):
        explanation.save(tmp_path / f"one.{suffix}")
    assert json.loads((tmp_path / "one.json").read_text())["logit"] == explanation.logit
    assert str(creatures) not in (tmp_path / "one.html").read_text()
    assert explanation.patches.open(explanation.patches.sources[0].file).size == (96, 96)
