"""Finding what matters in a list of explanations, in a real browser."""

import json
import shutil

import pytest
from browsing import PHONE, assert_accessible, printed, renamed
from helpers import AWKWARD_NAMES, blobs, pinet, write_photos
from playwright.sync_api import expect

import pinet_timm


@pytest.fixture(scope="module")
def report(run, creatures, tmp_path_factory):
    """A page of 40 photos and an unreadable file, with its JSON. Some are doubtful and some are unfamiliar."""
    root = tmp_path_factory.mktemp("list")
    model, data = renamed(run, creatures)
    write_photos(root / "photos", [f"stranger-{number:02}.png" for number in range(8)])
    for number, photo in enumerate(data.photos[::2][:32]):
        shutil.copy(photo.source, root / f"photos/known-{number:02}.png")
    (root / "photos/torn: one.jpg").write_text("not a photo")
    # The weights are scaled until some of the known photos are doubtful.
    known = [pinet_timm.explain(model, path) for path in sorted(root.glob("photos/known-*"))[::8]]
    gap = sorted(one.logit - one.runner_up.logit for one in known)[1]
    weights, scaled = model.head.class_weights, 1.7 / gap
    model.head.forward = lambda scores: scores @ (scaled * weights()).T
    model.head.class_weights = lambda *classes: scaled * weights(*classes)
    model.note_measured(calibration=model.record.calibration | {"sure_above": {"0.05": 0.7}})
    path = pinet_timm.explain_all(model, root / "photos", root / "report", on_error=lambda error: None)
    return path, json.loads(path.with_name("explanations.json").read_text())


def names(page):
    return page.locator(".cards bdi").all_text_contents()


def needing_a_person(entries):
    flagged = [entry for entry in entries if entry["unfamiliar"] or entry["probability"] < 0.7]
    return [entry["image"].split("/")[-1] for entry in sorted(flagged, key=lambda entry: entry["probability"])]


def test_one_filter_and_a_sort_find_the_photos_that_need_a_person(report, open_page):
    path, entries = report
    page, wanted = open_page(path), needing_a_person(entries)
    doubtful, unfamiliar = sum(e["probability"] < 0.7 for e in entries), sum(e["unfamiliar"] for e in entries)
    assert 0 < unfamiliar < len(wanted) < 40
    assert page.locator("#show option").all_inner_texts() == [
        "All photos (40)",
        f"Need a person ({len(wanted)})",
        f"Doubtful ({doubtful})",
        f"Unfamiliar ({unfamiliar})",
    ]
    page.get_by_role("link", name=f"{len(wanted)} of 40 photos").click()
    expect(page.get_by_role("status")).to_have_text(f"{len(wanted)} of 40 photos · Need a person")
    assert names(page) == wanted
    page.get_by_label("Show").select_option("")
    assert names(page)[: len(wanted)] == wanted
    page.get_by_label("Answer").select_option(AWKWARD_NAMES[1])
    assert page.locator(".cards b").all_text_contents() == [e["label"] for e in entries if e["label"] == "a&b"]
    page.get_by_label("Find by name").fill("no such photo")
    expect(page.get_by_role("status")).to_contain_text("0 of 40 photos")


def test_a_model_without_a_threshold_says_that_it_cannot_tell(run, open_page, tmp_path):
    model = pinet_timm.load_model(run)
    model.note_measured(familiar_above=None)
    page = open_page(pinet_timm.explain_all(model, [blobs(0), blobs(1)], tmp_path))
    expect(page.locator("main")).to_contain_text("cannot tell")
    expect(page.locator("main")).not_to_contain_text("0 unfamiliar")
    expect(page.locator("#show")).not_to_contain_text("Unfamiliar")
    page.locator(".cards a").first.click()
    expect(page.locator(".verdict")).to_contain_text("cannot tell")


def test_an_unreadable_file_is_listed_but_is_no_entry(report, open_page):
    path, entries = report
    expect(open_page(path).locator(".unreadable li")).to_have_text("torn: one.jpg: not an image in a known format")
    assert len(entries) == 40
    assert all(entry["evidence"] for entry in entries)
    name = str(path.parent.parent / "photos/torn: one.jpg")
    assert entries[0]["unreadable"] == [{"image": name, "error": "not an image in a known format"}]


def test_when_no_photo_can_be_read_no_report_is_written_or_replaced(run, tmp_path):
    (tmp_path / "torn.jpg").write_text("not a photo")
    command = ("--output", tmp_path / "report", "--overwrite")
    assert pinet("explain", run, tmp_path / "torn.jpg", *command).code == 1
    assert not (tmp_path / "report").exists()
    assert pinet("explain", run, write_photos(tmp_path / "good", ["a.png"]), *command).code == 0
    assert pinet("explain", run, tmp_path / "torn.jpg", *command).code == 1
    assert len(json.loads((tmp_path / "report/explanations.json").read_text())) == 1


def test_figures_among_the_photos_are_not_explained(run, open_page, tmp_path):
    photos = write_photos(tmp_path, ["a.png"])
    blobs(1, (630, 40)).save(photos / "scan.png", dpi=(300, 300))  # the width and dpi of an old figure
    pinet_timm.explain(run, photos / "a.png").save(photos / "saved.png")
    assert pinet("explain", run, photos / "a.png", "--output", photos / "report", "--figures").code == 0
    for output in ("other", "report"):
        assert pinet("explain", run, photos, "--output", photos / output, "--overwrite").code == 0
        assert names(open_page(photos / output / "index.html")) == ["a.png", "scan.png"]


def test_the_address_holds_the_filters_the_photo_and_the_place(report, open_page):
    page = open_page(report[0], viewport=PHONE)
    page.get_by_label("Order").select_option("doubt")
    page.get_by_label("Find by name").fill("known")
    order, card = names(page), page.locator(".cards a").nth(25)
    card.click()
    expect(page.locator("nav")).to_contain_text("26 of 32")

    sent = open_page(report[0])
    sent.goto(page.url)
    sent.reload()
    expect(sent.locator(".verdict")).to_contain_text(order[25])
    sent.get_by_role("link", name="32 photos").click()
    expect(sent.locator(".cards a").nth(25)).to_be_focused()

    for step in (page.go_back, page.reload):
        step()
        expect(card).to_be_in_viewport()
        expect(page.get_by_label("Find by name")).to_have_value("known")
        expect(page.get_by_label("Order")).to_have_value("doubt")
        assert names(page) == order
    page.goto(report[0].as_uri() + "#open=99&show=nonsense&sort=constructor")
    expect(page.get_by_role("status")).to_have_text("40 of 40 photos")


def test_the_keyboard_alone_reads_a_report(report, open_page):
    page, wanted = open_page(report[0]), needing_a_person(report[1])

    def tab_to(selector):
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("h2 a")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Need a person")
    tab_to(".cards a")
    for key, place in (("Enter", 0), ("ArrowRight", 1), ("ArrowRight", 2), ("ArrowLeft", 1)):
        page.keyboard.press(key)
        expect(page.locator(".verdict")).to_contain_text(wanted[place])
    tab_to(".row .zoom")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator(".row .zoom").first).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".cards a").nth(1)).to_be_focused()


def test_a_filtered_list_prints_whole(report, open_page):
    page = open_page(report[0])
    page.get_by_label("Find by name").fill("known")
    text = "".join(printed(page))
    assert all(f"known-{number:02}.png" in text for number in range(32))
    assert "stranger" not in text
    assert "torn:one.jpg" in text

    page.get_by_label("Find by name").fill("known-3")
    page.evaluate("window.print = () => { window.asked = true }; null")
    page.get_by_role("button", name="Print a page for each").click()
    page.wait_for_function("window.asked")
    first, second = printed(page)
    assert "known-30.png" in first
    assert "known-31.png" in second
    expect(page.locator(".sheets")).to_have_count(0)


def test_the_list_is_accessible_on_a_phone(report, open_page):
    page = open_page(report[0], viewport=PHONE)
    page.get_by_label("Find by name").fill("stranger")
    assert_accessible(page)
