import csv
import io
import json
import shutil
from dataclasses import replace

import pytest
import torch
from helpers import SIZE, blobs, pinet, train_tiny, write_photos
from PIL import Image

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.data.photos import Data
from pinet_timm.prototypes.scan import Scanner


def flat(figures):
    return {name: value for name, value in figures.items() if not isinstance(value, dict | list)}


def test_the_command_reports_every_figure(run, creatures, tmp_path):
    outcome = pinet("evaluate", run, creatures, "--json", tmp_path / "figures.json", "--sigmas", 0.2, 0, 2, "--all")
    figures = json.loads((tmp_path / "figures.json").read_text())
    wanted = [
        "accuracy",
        "accuracy_noisy",
        "balanced_accuracy",
        "consistency",
        "consistency_noisy",
        "stability",
        "stability_jpeg",
        "stability_blur",
        "stability_brightness",
        "peak_stability",
        "activation_precision",
        "on_part",
        "distinct",
        "distinctiveness",
        "outside_shift",
    ]
    assert all(name in outcome.out and 0 <= figures[name] <= 100 for name in wanted)
    assert len(figures["accuracy_by_class"]) == 4
    assert 100 == figures["by_sigma"]["0"]["stability"] > figures["stability"] > figures["by_sigma"]["2"]["stability"]
    assert figures["similarity_drop"] > 1.5 * figures["similarity_drop_random"]


def test_the_terminal_leads_with_what_matters(run, creatures):
    figures, lines = pinet_timm.evaluate(run, creatures, quick=True), pinet("evaluate", run, creatures, "--quick").out
    accuracy, worst, on_target = (" ".join(line.split()) for line in lines.splitlines()[1:4])
    low, high = figures["intervals"]["accuracy"]
    right = round(figures["accuracy"] / 5)
    assert accuracy == f"accuracy {figures['accuracy']:.1f} {low:.1f} to {high:.1f} {right} of 20 photos"
    assert worst.startswith(f"worst_class {min(figures['accuracy_by_class'].values()):.1f}")
    assert on_target.endswith(f"{figures['on_target_chance']:.1f} by chance")
    assert len(lines.splitlines()) < 24


def test_a_peak_that_lies_on_nothing_earns_no_stability(run, creatures):
    model = pinet_timm.load_model(run)
    honest, similarity = pinet_timm.evaluate(model, creatures, quick=True), model.head.similarity

    def in_the_corner(z, bank):
        maps = similarity(z, bank)
        maps[..., 0, 0] = maps.amax((2, 3)) + 1
        return maps

    model.head.similarity = in_the_corner
    stuck = pinet_timm.evaluate(model, creatures, quick=True)
    assert (stuck["parked"], stuck["peak_stability"], stuck["on_target_stability"]) == (100, 0, 0)
    assert stuck["stability"] > 95  # as the published figure has it
    assert stuck["on_part_stability"] <= stuck["on_part"] < 10
    assert honest["parked"] < 10
    assert honest["peak_stability"] > 10 * honest["peak_stability_chance"] > 0


def test_photos_with_an_empty_mask_are_not_counted(run, creatures, tmp_path):
    photos = pinet_timm.load_data(creatures).split("test")
    Image.new("L", (SIZE, SIZE)).save(tmp_path / "empty.png")
    blank = [replace(photo, masks=(tmp_path / "empty.png",)) for photo in photos[:10]]
    mixed, marked = (pinet_timm.evaluate(run, Data("", some + photos[10:]), quick=True) for some in (blank, []))
    for name in ("on_object", "on_object_chance", "activation_precision", "on_target"):
        assert mixed[name] == pytest.approx(marked[name], abs=1e-3)


def test_predict_gives_every_probability_and_asks_for_review_as_explain_does(run, folders, tmp_path):
    photos = [*sorted(folders.glob("*/00[0-3].png")), write_photos(tmp_path, ["stranger.png"]) / "stranger.png"]
    names, counts = pinet_timm.load_model(run).label_names, []
    for rate in ("0.1%", "50"):
        outcome = pinet("predict", run, *photos, "--probabilities", "--max-error", rate)
        rows = list(csv.DictReader(io.StringIO(outcome.out)))
        counts.append(sum(row["needs_review"] == "true" for row in rows))
        assert (rows[-1]["unfamiliar"], rows[-1]["needs_review"]) == ("true", "true")
    assert counts[0] > counts[1]
    for row in rows:
        assert sum(float(row[f"probability_{name}"]) for name in names) == pytest.approx(1, abs=1e-4)
        assert float(row[f"probability_{row['label']}"]) == pytest.approx(float(row["probability"]), abs=1e-4)
    pinet("explain", run, *photos, "--output", tmp_path / "report", "--max-error", 0.001)
    entries = json.loads((tmp_path / "report/explanations.json").read_text())
    assert sum(entry["needs_review"] for entry in entries) == counts[0]
    assert all(pinet("predict", run, photos[0], "--max-error", bad).code == 2 for bad in ("0", "100", "nan", "few"))


def test_predict_passes_over_our_own_figures(run, tmp_path):
    photos = write_photos(tmp_path, ["a.png"])
    pinet_timm.explain_all(run, photos, photos / "report", figures=True)
    assert [one.image for one in pinet_timm.predict(run, photos)] == [str(photos / "a.png")]


def test_figures_depend_on_neither_order_nor_batches(run, creatures, monkeypatch):
    data = pinet_timm.load_data(creatures)
    before = pinet_timm.evaluate(run, data)
    monkeypatch.setattr(Scanner, "batch_size", 3)
    assert flat(pinet_timm.evaluate(run, Data("other", data.photos[::-1]))) == pytest.approx(flat(before), abs=1e-3)


def test_only_held_out_photos_are_scored_after_the_folder_moves_and_grows(folders, tmp_path):
    train_tiny(folders, tmp_path / "run")
    before = pinet_timm.evaluate(tmp_path / "run", folders, quick=True)
    assert before["photos"] == 16
    assert "peak_stability" in before
    assert "consistency" not in before
    moved = folders.rename(tmp_path / "moved")
    for number, photo in enumerate(sorted(moved.glob("*/*.png"))):
        shutil.copy(photo, photo.with_name(f"copy{number}.png"))
        photo.rename(photo.with_name(f"{999 - number}.png"))
    blobs(0).save(moved / "Golden Fantail/new.png")
    assert flat(pinet_timm.evaluate(tmp_path / "run", moved, quick=True)) == pytest.approx(flat(before))

    (tmp_path / "run/split.json").unlink()
    with pytest.raises(PinetError, match="--unseen"):
        pinet_timm.evaluate(tmp_path / "run", moved)


def test_labels_match_by_name_and_an_unknown_one_is_named(run, creatures, folders):
    everything = pinet_timm.evaluate(run, creatures, quick=True)["accuracy_by_class"]
    shutil.rmtree(folders / "Golden Fantail")
    some = pinet_timm.evaluate(run, folders, quick=True)["accuracy_by_class"]
    assert some == {name: value for name, value in everything.items() if name != "Golden Fantail"}
    (folders / "Violet Pintail").rename(folders / "Dodo")
    with pytest.raises(PinetError, match="Dodo"):
        pinet_timm.evaluate(run, folders)


def test_predict_finishes_the_good_files_and_names_the_bad(run, folders):
    (folders / "broken.jpg").write_bytes(b"not a photo")
    outcome = pinet("predict", run, folders, folders / "absent.png")
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert (outcome.code, len(rows), list(rows[0])) == (
        1,
        76,
        ["image", "label", "probability", "unfamiliar", "needs_review"],
    )
    assert sum(row["label"] in row["image"] for row in rows) > 68
    assert "broken.jpg" in outcome.err
    assert "absent.png" in outcome.err


def test_fast_predictions_agree_with_float32_and_strangers_are_flagged(run, creatures):
    images = [creatures / "images", *(blobs(seed) for seed in range(10))]
    fast, exact = (pinet_timm.predict(run, images, precision=precision) for precision in ("bf16", "fp32"))
    assert [(p.label, p.reasons) for p in fast] == [(p.label, p.reasons) for p in exact]
    assert [p.probability for p in fast] == pytest.approx([p.probability for p in exact], abs=0.02)
    assert all(p.unfamiliar for p in exact[-10:])
    assert sum(p.unfamiliar for p in exact[:-10]) < 10


def test_rounding_errors_do_not_add_up_in_an_ensemble(run, creatures, monkeypatch):
    """Each member's rounding is made as bad as any that was measured, and all err the same way."""
    members = [pinet_timm.load_model(run) for _ in range(3)]
    encode, reduced = Scanner.encode, []

    def exact_but_noted(scanner, x):
        reduced[:] = [scanner.precision != "fp32"]
        return encode(scanner.exact(), x)

    monkeypatch.setattr(Scanner, "encode", exact_but_noted)
    for member in members:
        member.head.register_forward_hook(lambda _, __, out: out / 6 + 0.08 * reduced[0] * (out == out.amax(1, True)))
    fast, exact = (
        [p.probability for p in pinet_timm.predict(members[0], creatures / "images", others=members[1:], precision=how)]
        for how in ("bf16", "fp32")
    )
    assert any(0.7 < probability < 0.9 for probability in exact)
    assert fast == pytest.approx(exact, abs=0.02)


def test_an_ensemble_sums_logits_by_label_name(run, creatures, folders, tmp_path):
    first, second = pinet_timm.load_model(run), train_tiny(folders, tmp_path / "other", img_size=64)
    assert first.label_names != second.label_names  # the same names, in another order
    photo = pinet_timm.load_data(creatures).photos[0]
    total = dict.fromkeys(first.label_names, 0.0)
    for model in (first, second):
        scanner = Scanner.for_data(model, [photo])
        for name, logit in zip(
            model.label_names, model(scanner.inputs(scanner.loader.pixels(photo)[None]))[0].tolist()
        ):
            total[name] += logit
    (found,) = pinet_timm.predict(first, photo, others=[second], precision="fp32")
    assert found.label == max(total, key=total.get)
    assert found.probability == pytest.approx(float(torch.tensor(list(total.values())).softmax(0).max()), abs=1e-5)
    doubled, alone = (pinet_timm.evaluate(run, creatures, others=others, quick=True) for others in ([run], []))
    same = ("confusion", "needs_review", "on_target", "consistency", "accuracy_noisy")
    assert [doubled[name] for name in same] == [alone[name] for name in same]
    second.pretrained_cfg["label_names"][0] = "Dodo"
    with pytest.raises(PinetError, match="Dodo"):
        pinet_timm.predict(first, photo, others=[second])


def test_a_label_that_looks_like_a_formula_stays_text(run, creatures, tmp_path):
    model = pinet_timm.load_model(run)
    model.pretrained_cfg["label_names"] = [f"=SUM({index},1)" for index in range(4)]
    pinet_timm.save_model(model, tmp_path / "run")
    (row,) = csv.DictReader(
        io.StringIO(pinet("predict", tmp_path / "run", creatures / "images/Golden Fantail/000.png").out)
    )
    assert row["label"].startswith("'=SUM(")
