"""`pinet edit`, and how names and forbidden looks last through whatever is done to a model afterwards."""

import json
import shutil

import pytest
import timm
import torch
from helpers import contents, pinet, python, same_weights, train_tiny

import pinet_timm
from benchmarks.shortcut import edits_for, plant_tag
from pinet_timm.data.decoding import to_tensor
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.patches import Patches

NAME = "wing <b>bar</b> | 鳥"
KIND = "Red-crested Spotwing"


def sources_of(model):
    return [(source.name, source.cell) for source in Patches.of(model).sources]


def assert_prototypes_are_their_patches(model):
    patches, scanner = Patches.of(model), Scanner.for_data(model, [])
    for prototype, source in zip(model.bank(), patches.sources, strict=True):
        z = scanner.encode(scanner.inputs(to_tensor(patches.open(source.file))[None]))
        torch.testing.assert_close(z[0, :, source.cell[0], source.cell[1]], prototype, atol=1e-4, rtol=0)


def training_photo(run, label=KIND):
    return next(name for name, _ in sources_of(pinet_timm.load_model(run)) if name.startswith(label))


@pytest.fixture(scope="module")
def named(run, creatures, tmp_path_factory):
    """Every prototype is named after its number, and the first has an awkward name."""
    folder, count = tmp_path_factory.mktemp("named") / "run", len(pinet_timm.load_model(run).bank())
    pinet_timm.edit(run, creatures, folder, name={index: f"part {index}" for index in range(count)} | {0: NAME})
    return folder


def test_a_name_changes_nothing_else_and_shows_in_explanations_and_the_card(named, run, creatures):
    model, photo = timm.create_model(f"local-dir:{named}", pretrained=True), creatures / "images" / training_photo(run)
    assert same_weights(named, run)
    assert model.record.familiar_above == pinet_timm.load_model(run).record.familiar_above
    assert sources_of(model) == sources_of(pinet_timm.load_model(run))
    assert {piece.prototype: piece.name for piece in pinet_timm.explain(named, photo).evidence}[0] == NAME
    assert {piece.name for piece in pinet_timm.explain(run, photo).evidence} == {None}
    assert f"| 0 | {KIND} | wing &#60;b&#62;bar&#60;/b&#62; &#124; 鳥 |" in (named / "README.md").read_text()
    assert not any(timm.create_model(f"local-dir:{named}", pretrained=True, num_classes=2).prototype_names)


def test_names_survive_pruning_and_fine_tuning(named, creatures, tmp_path):
    old = pinet_timm.load_model(named)
    pinet_timm.prune(named, creatures, tmp_path / "pruned", keep=0.6)
    pruned = pinet_timm.load_model(tmp_path / "pruned")
    assert pruned.prototype_names == [old.prototype_names[sources_of(old).index(one)] for one in sources_of(pruned)]
    train_tiny(creatures, tmp_path / "tuned", model=tmp_path / "pruned")
    assert pinet_timm.load_model(tmp_path / "tuned").prototype_names == pruned.prototype_names


@pytest.mark.parametrize("head", ["pinet", "protopnet"])
def test_dropping_pinning_and_naming_at_once(head, runs, creatures, tmp_path):
    run = runs("cnn", head)
    old, before, photo = pinet_timm.load_model(run), contents(run), training_photo(run)
    own, last = len(old.head.members[0]), len(old.bank()) - 1
    edits = ("--drop", 0, "--name", f"{last}=tail", "--pin", f"{KIND}={photo}:70,40")
    outcome = pinet("edit", run, creatures, *edits, "--output", tmp_path / "new")
    assert outcome.code == 0, outcome.err
    assert f"have the numbers {own - 1}." in outcome.out
    assert contents(run) == before

    new = pinet_timm.load_model(tmp_path / "new")
    assert sources_of(new)[: own - 1] + sources_of(new)[own:] == sources_of(old)[1:]
    assert new.prototype_names == [""] * last + ["tail"]
    side = new.forward_features(torch.zeros(1, 3, 96, 96)).shape[2]
    assert sources_of(new)[own - 1] == (photo, [40 * side // 96, 70 * side // 96])
    assert_prototypes_are_their_patches(new)
    assert new.record.history[-2:] == ("edited: dropped prototype 0", f"edited: pinned a prototype of {KIND}")
    assert photo not in (tmp_path / "new/config.json").read_text()
    figures = dict(line.split() for line in outcome.out.splitlines() if line.startswith("held_out"))
    assert float(figures["held_out_accuracy_after"]) >= float(figures["held_out_accuracy_before"]) - 15


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([], "nothing to edit"),
        (["--drop", 400], "no prototype 400"),
        (["--drop", -1], "no prototype -1"),
        (["--drop", *range(10)], "with no prototype"),
        (["--name", "1=a", "--forbid"], "needs prototypes to drop"),
        (["--name", "wing"], "is not N=TEXT"),
        (["--name", "1=" + "x" * 81], "more than 80"),
        (["--pin", "PHOTO:1,1"], "A pin is CLASS=PHOTO:X,Y"),
        (["--pin", "Dodo=PHOTO:1,1"], "no class 'Dodo'"),
        (["--pin", "Golden Fantail=PHOTO:1,1"], "not one training photo"),
        (["--pin", f"{KIND}={KIND}/018.png:1,1"], "not one training photo"),
        (["--pin", f"{KIND}=PHOTO:96,1"], "96,1 is outside"),
        (["--edits", {"model": "m0123", "drop": [1]}], "for another model"),
        (["--edits", {"drop": ["1"]}], "no prototype '1'"),
        (["--edits", {"names": {"1": 7}}], "must be text"),
        (["--edits", {"drops": [1]}], "not a file of edits"),
        (["--edits", [1]], "is damaged"),
    ],
)
def test_a_wrong_edit_is_refused_and_writes_nothing(edits, message, run, creatures, tmp_path):
    if edits[:1] == ["--edits"]:
        (tmp_path / "edits.json").write_text(json.dumps(edits[1]))
        edits = ["--edits", tmp_path / "edits.json"]
    elif edits[:1] == ["--pin"]:
        edits = ["--pin", edits[1].replace("PHOTO", training_photo(run))]
    outcome = pinet("edit", run, creatures, *edits, "--output", tmp_path / "new")
    assert outcome.code != 0
    assert message in outcome.err
    assert not (tmp_path / "new").exists()


@pytest.fixture(scope="module")
def misled(creatures, tmp_path_factory):
    """Data with a tag on one class, and a folder with a model that relies on it and that model's edited copy."""
    folder = tmp_path_factory.mktemp("misled")
    data = pinet_timm.load_data(shutil.copytree(creatures, folder / "tagged"))
    plant_tag(data, KIND)
    train_tiny(data, folder / "misled", epochs=4)
    pinet_timm.edit(folder / "misled", data, folder / "edited", **edits_for(folder / "misled", data))
    return data, folder


def test_an_edit_undoes_a_shortcut(misled):
    data, folder = misled
    before, after = (pinet_timm.evaluate(folder / name, data, quick=True)["accuracy"] for name in ("misled", "edited"))
    assert before <= 50
    assert after >= 85


def test_a_forbidden_look_stays_out_even_of_a_new_head(misled, tmp_path):
    data, folder = misled
    fewer = data.only(data.classes[:3])  # other classes, so every prototype starts anew and the tag beckons
    for name in ("misled", "edited"):
        train_tiny(fewer, tmp_path / name, model=folder / name, epochs=2)
    assert edits_for(tmp_path / "misled", fewer)["drop"]
    assert not edits_for(tmp_path / "edited", fewer)["drop"]
    train_tiny(fewer, tmp_path / "again", model=tmp_path / "edited", epochs=2)
    assert not edits_for(tmp_path / "again", fewer)["drop"]
    assert_prototypes_are_their_patches(pinet_timm.load_model(tmp_path / "again"))


def test_names_and_forbidden_looks_survive_the_hub(misled, hub, tmp_path):
    data, folder = misled
    pinet_timm.edit(folder / "edited", data, tmp_path / "named", name={1: NAME})
    hub.pinet("push", tmp_path / "named", "org/edited")
    code = "import pinet_timm; m = pinet_timm.load_model('org/edited')\n"
    code += "print(ascii(m.prototype_names[1]), len(m.forbidden))"
    with hub.environment():
        assert python(code).strip() == f"{NAME!a} {len(pinet_timm.load_model(folder / 'edited').forbidden)}"


@pytest.mark.parametrize("recipe", ["default", "protopnet", "evalprotopnet"])
def test_one_more_class_keeps_the_old_prototypes_names_and_patches(recipe, creatures, tmp_path):
    data = pinet_timm.load_data(creatures)
    known = data.only(data.classes[1:])
    train_tiny(known, tmp_path / "first", recipe=recipe, epochs=4)
    pinet_timm.edit(tmp_path / "first", known, tmp_path / "old", name={1: NAME})
    pinet_timm.train(data, tmp_path / "old", tmp_path / "new", precision="fp32")
    old, new = (pinet_timm.load_model(tmp_path / name) for name in ("old", "new"))
    count = len(old.bank())
    assert new.label_names == [*old.label_names, KIND]
    assert new.prototype_names[:count] == old.prototype_names
    assert torch.cosine_similarity(new.bank()[:count], old.bank()).min() > 0.99
    assert new.record.projected == old.record.projected
    if old.record.projected:
        assert sources_of(new)[:count] == sources_of(old)
        assert_prototypes_are_their_patches(new)
    if recipe == "default":  # the others learn too little in so few steps
        before, after = (pinet_timm.evaluate(model, known, quick=True)["accuracy"] for model in (old, new))
        assert after >= before - 1
        assert pinet_timm.evaluate(new, data.only([KIND]), quick=True)["accuracy"] >= 80
