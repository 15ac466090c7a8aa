"""The atlas and the refinement page in a real browser. `open_page` fails on any console error or network request."""

import re
import shutil

import pytest
from browsing import PHONE, assert_accessible, printed, renamed
from helpers import AWKWARD_NAMES, pinet, write_photos
from playwright.sync_api import expect
from test_editing import sources_of

import pinet_timm
from pinet_timm.data.photos import Data
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.store import split_record


@pytest.fixture
def awkward(run, creatures):
    return renamed(run, creatures)


def test_the_atlas(awkward, open_page, tmp_path):
    model, data = awkward
    page = open_page(pinet_timm.atlas(model, data, tmp_path), viewport=PHONE)
    assert page.locator(".cards b").all_text_contents() == [name for name in AWKWARD_NAMES for _ in range(10)]
    expect(page.locator("main")).to_contain_text(f"come from the {len(split_record(model).train)} training photos.")
    expect(page.locator(".note")).to_have_count(0)
    page.get_by_label("Class", exact=True).select_option("a&b")
    assert_accessible(page)
    page.locator(".cards a").first.click()
    expect(page.locator("h2")).to_have_text("Prototype 10")
    for caption in (f"Its source {Patches.of(model).sources[10].name}", "Clean", "With noise"):
        expect(page.locator("figcaption", has_text=caption)).to_have_count(1)
    assert len(printed(page)) == 1
    page.locator("summary").click()
    expect(page.get_by_alt_text("guided empty input")).to_be_visible()
    assert_accessible(page)


def test_the_atlas_lists_its_flagged_prototypes(awkward, open_page, tmp_path):
    model, data = awkward
    bank = model.head.prototypes.weight.data
    bank[1], bank[2] = bank[0], bank[30]
    page = open_page(pinet_timm.atlas(model, data, tmp_path))
    flagged = page.locator(".cards li:has(.flag)").count()
    page.get_by_role("link", name=f"{flagged} of 40 prototypes").click()
    expect(page.locator(".cards li")).to_have_count(flagged)
    expect(page.locator(".cards a[href$='open=2']")).to_contain_text("fires on other classes")
    page.locator(".cards a[href$='open=1']").click()
    page.locator(".note", has_text="Duplicate").get_by_role("link").click()
    expect(page.locator("h2")).to_have_text("Prototype 0")


def test_the_atlas_says_which_photos_it_was_given(run, creatures, open_page, tmp_path):
    model, data = pinet_timm.load_model(run), pinet_timm.load_data(creatures)
    total, some = len(split_record(model).train), data.only(model.label_names[:2])
    page = open_page(pinet_timm.atlas(model, some, tmp_path / "part"))
    expect(page.locator("main")).to_contain_text(f"of the {total} training photos")
    expect(page.locator(".note")).to_contain_text("only part of the training set")
    expect(page.locator(".flag", has_text="not checked")).to_have_count(20)

    others = write_photos(tmp_path / "others", [f"{name}/{n}.png" for name in model.label_names for n in range(2)])
    page = open_page(pinet_timm.atlas(model, others, tmp_path / "new"))
    expect(page.locator(".note")).to_contain_text("None of them is among the model's training photos")
    page.locator(".cards a").first.click()
    expect(page.locator("h3").first).to_have_text("Its best matches among the 8 photos given")

    bare = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("split.json"))
    page = open_page(pinet_timm.atlas(bare, Data("few", data.split("train")[::8]), tmp_path / "unknown"))
    expect(page.locator(".note")).to_contain_text("without a record of its training photos")


def test_the_atlas_can_leave_out_file_names(run, creatures, tmp_path):
    assert pinet("prototypes", run, creatures, "--output", tmp_path, "--no-source-names").code == 0
    assert ".png" not in (tmp_path / "index.html").read_text()


def test_the_atlas_hands_its_marks_to_pinet_edit(run, creatures, open_page, tmp_path):
    page, name = open_page(pinet_timm.atlas(run, creatures, tmp_path / "atlas")), '<i>wing</i> "bar"'
    page.locator(".cards a").first.click()
    page.get_by_label("What to do").select_option("forbid")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("h2")).to_have_text("Prototype 1")
    page.get_by_label("Name", exact=True).fill(name)
    page.keyboard.press("ArrowLeft")  # moves the caret, and not to another prototype
    page.reload()
    expect(page.get_by_label("Name", exact=True)).to_have_value(name)
    page.keyboard.press("Escape")
    expect(page.locator(".cards a").first).to_contain_text("to forbid")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Save edits.json").click()
    assert pinet("edit", run, creatures, "--edits", saved.value.path(), "--output", tmp_path / "new").code == 0
    edited = pinet_timm.load_model(tmp_path / "new")
    assert (edited.prototype_names[0], len(edited.forbidden)) == (name, 1)
    assert len(edited.bank()) == len(pinet_timm.load_model(run).bank()) - 1
    page = open_page(pinet_timm.atlas(edited, creatures, tmp_path / "again"))
    expect(page.locator(".cards a").first).to_contain_text(f"0: {name}")


def test_the_refinement_page(awkward, open_page, tmp_path):
    model, data = awkward
    pinet_timm.simulate_ratings(model, data, tmp_path / "ratings.csv", 60)
    report = pinet_timm.refine(model, data, tmp_path / "out", tmp_path / "ratings.csv", retrain=False)
    page = open_page(tmp_path / "out/refinement.html", viewport=PHONE)
    assert page.locator("th[scope=col]").all_inner_texts()[::3] == ["Before", "Ending on real patches"]
    pairs = zip(sources_of(model), sources_of(pinet_timm.load_model(tmp_path / "out")))
    changed = f"{sum(old != new for old, new in pairs)} of {len(model.bank())} prototypes changed"
    for words in (changed, "held-out photos, accuracy went from", "What to do next", "60 of them were simulated"):
        expect(page.locator("main")).to_contain_text(words)
    assert page.locator("main > .note").all_inner_texts() == report["warnings"]
    assert not re.search("reward|reweigh|reselect|activation", page.locator("main").inner_text(), re.IGNORECASE)
    assert set(page.locator("section .line .soft").all_inner_texts()) <= set(AWKWARD_NAMES)
    assert_accessible(page)
    page.locator(".zoom").first.click()
    expect(page.locator(".pane")).to_have_count(2)
