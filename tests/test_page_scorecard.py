"""The page and the table that `evaluate --output` writes, in a real browser."""

import csv
import io
from dataclasses import replace

import pytest
import timm
from browsing import PHONE, assert_accessible, hundredths, printed, renamed
from helpers import AWKWARD_NAMES, contents, pinet, write_photos
from playwright.sync_api import expect

import pinet_timm
from pinet_timm.data.photos import Data
from pinet_timm.pages import scorecard


@pytest.fixture(scope="module")
def report(run, creatures, tmp_path_factory):
    """Three photos of the first class are labelled as the second, so that there are errors."""
    model, data = renamed(run, creatures)
    photos = data.split("test")
    photos[:3] = [replace(photo, label=AWKWARD_NAMES[1]) for photo in photos[:3]]
    folder = tmp_path_factory.mktemp("scorecard")
    results = pinet_timm.evaluate(model, Data("mislabelled", photos), output=folder)
    return folder / "index.html", results, list(csv.DictReader((folder / "predictions.csv").open(encoding="utf-8")))


def test_the_table_gives_the_figures_again(report):
    _, results, rows = report
    pairs = [(row["true_label"], row["label"]) for row in rows]
    assert results["confusion"] == [[pairs.count((a, b)) for b in AWKWARD_NAMES] for a in AWKWARD_NAMES]
    assert results["needs_review"] == pytest.approx(100 * [row["needs_review"] for row in rows].count("true") / 20)
    for row in rows:
        assert sum(float(row[f"probability_{name}"]) for name in AWKWARD_NAMES) == pytest.approx(1, abs=1e-4)


def test_the_surest_errors_lead_and_a_cell_opens_the_evidence_for_both_classes(report, open_page):
    path, results, rows = report
    errors = sorted(
        (row for row in rows if row["correct"] == "false"), key=lambda row: -float(row[f"probability_{row['label']}"])
    )
    page = open_page(path)
    expect(page.locator("h2")).to_contain_text(f"Right on {20 - len(errors)} of 20 photos")
    expect(page.locator(".tile").first).to_contain_text(f"a&b: {results['by_class']['a&b']['correct']} of 8 found")
    expect(page.locator(".cards a")).to_have_count(len(errors))
    page.locator(".cards a").first.click()
    expect(page.locator(".verdict")).to_contain_text(errors[0]["image"])
    page.go_back()

    count = results["confusion"][1][0]
    page.get_by_role("link", name=f"{count} photos of a&b answered as <b>x</b>").click()
    expect(page.locator(".cards a")).to_have_count(count)
    expect(page.locator(".cards a").first).to_be_in_viewport()
    page.locator(".cards a").first.click()
    expect(page.locator("h3")).to_have_text(["Why <b>x</b>?", "Why not a&b?"])
    for ledger in page.locator(".ledger").all():
        assert sum(hundredths(ledger.locator(".points:visible"))) == hundredths(ledger.locator(".score"))[0]


def test_the_page_fits_a_phone_prints_and_gives_every_chance_level(report, open_page):
    path, results, _ = report
    page = open_page(path, viewport=PHONE)
    assert_accessible(page)
    assert page.locator("svg.chart").count() == 3
    consistent = page.locator(".finding", has_text="Consistent.").locator(".gauges span").all_inner_texts()
    assert [int(text[:-1]) for text in consistent[1::2]] == pytest.approx(
        [results["consistency"], results["consistency_chance"]], abs=0.5
    )
    assert page.locator(".finding").count() > 10
    assert all(word not in page.locator("main").inner_text() for word in ("NaN", "undefined", "null"))
    sheets = printed(page)
    assert "Weakestclass" in sheets[0]
    assert len(sheets) <= 3


def test_many_classes_get_a_picture_and_a_list_of_mix_ups(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(scorecard, "MOST_PHOTOS", 20)
    monkeypatch.setattr(scorecard, "_MOST_WITH_ALL_ROWS", 10)
    photos = write_photos(tmp_path / "data", [f"test/{label}/a.png" for label in range(30)])
    model = timm.create_model("pinet_test_resnet", num_classes=30, img_size=32)
    pinet_timm.evaluate(model, photos, output=tmp_path / "report", quick=True)
    page = open_page(tmp_path / "report/index.html", viewport=PHONE)
    expect(page.locator("main")).to_contain_text("holds 20 of the 30 photos")
    expect(page.locator("svg.matrix rect")).to_have_count(30)
    page.get_by_role("button", name="Show all 30 classes").click()
    expect(page.get_by_role("group", name="Classes").locator("tbody tr")).to_have_count(30)
    cell = page.locator("svg.matrix rect.wrong").first
    cell.click()
    expect(page.get_by_role("status")).to_contain_text(f"· {cell.get_attribute('y')} · {cell.get_attribute('x')}")


def test_an_output_is_replaced_only_on_request_and_never_read_as_labels(run, folders):
    command = ("evaluate", run, folders, "--quick", "--output", folders / "report")
    first = pinet(*command)
    before = contents(folders / "report")
    assert "--overwrite" in pinet(*command).err
    assert contents(folders / "report") == before
    assert pinet(*command, "--overwrite").out == first.out
    predicted = {row["image"]: row for row in csv.DictReader(io.StringIO(pinet("predict", run, folders).out))}
    for row in csv.DictReader((folders / "report/predictions.csv").open()):
        same = predicted[str(folders / row["image"])]
        assert (row["label"], row["needs_review"]) == (same["label"], same["needs_review"])
