"""The pages in a real browser. `open_page` fails a test on any console error or network request."""

import shutil
from dataclasses import replace

import pytest
from helpers import AWKWARD_NAMES, blobs
from playwright.sync_api import expect

import pinet_timm
from pinet_timm.data.photos import Data


@pytest.fixture
def awkward(run, creatures):
    model, data = pinet_timm.load_model(run), pinet_timm.load_data(creatures)
    renamed = dict(zip(model.label_names, AWKWARD_NAMES))
    model.pretrained_cfg["label_names"] = AWKWARD_NAMES
    return model, Data("awkward", [replace(photo, label=renamed[photo.label]) for photo in data.photos])


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def number(text):
    return float(text.split("\n")[0].replace("−", "-"))


def test_the_explanation_page(awkward, open_page, tmp_path):
    model, data = awkward
    photos = data.split("test")[::5]
    photos[0] = replace(photos[0], name="<img src=x onerror=alert(1)> &amp; 鳥<!--<script>.png")
    page = open_page(pinet_timm.explain_all(model, [*photos, blobs(0)], tmp_path))
    assert page.locator(".list b").all_inner_texts()[:4] == AWKWARD_NAMES
    expect(page.locator("main")).to_contain_text(photos[0].name)
    expect(page.locator("h2")).to_have_text("<b>x</b>")
    assert page.locator("main img:not([alt]), main img[alt='']").count() == 0
    assert page.evaluate("[...document.querySelectorAll('main img')].every(img => img.naturalWidth > 0)")

    shown = [number(text) for text in page.locator(".sum b").all_inner_texts()]
    assert len(shown) == 4
    assert sum(shown) + number(page.inner_text(".remainder")) == pytest.approx(
        number(page.inner_text(".score")), abs=0.03
    )
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator(".row")).to_have_count(10)
    page.locator("summary").press("Enter")
    expect(page.locator("details .row")).to_have_count(4)

    page.locator(".list button").first.press("ArrowDown")
    expect(page.locator("h2")).to_have_text("a&b")
    page.get_by_role("searchbox").fill("ram c/v pintail")
    expect(page.locator("main")).to_have_text("Nothing matches.")
    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox").select_option("Unfamiliar photos")
    page.locator(".list button:visible").last.click()
    expect(page.locator("main .note")).to_contain_text("matches no class")


def test_pages_fit_a_phone_in_light_and_dark(awkward, open_page, tmp_path):
    model, data = awkward
    report = pinet_timm.explain_all(model, data.split("test")[:3], tmp_path / "report")
    for path in (report, pinet_timm.atlas(model, data, tmp_path / "atlas")):
        pages = [
            open_page(path, viewport={"width": 360, "height": 740}, color_scheme=mode) for mode in ("light", "dark")
        ]
        assert all(map(fits_its_width, pages))
        assert all(shot.bounding_box()["width"] > 20 for shot in pages[0].locator("section .shot").all())
        assert len({page.evaluate("getComputedStyle(document.body).backgroundColor") for page in pages}) == 2


def test_the_atlas(awkward, open_page, tmp_path):
    model, data = awkward
    page = open_page(pinet_timm.atlas(model, data, tmp_path / "atlas"))
    assert page.locator(".list b").all_inner_texts() == AWKWARD_NAMES
    for caption in ("Its source", "Clean", "With noise"):
        expect(page.locator("figcaption", has_text=caption)).to_have_count(10)
    page.locator("summary").click()
    expect(page.get_by_alt_text("guided empty input")).to_be_visible()

    bank = model.head.prototypes.weight.data
    bank[1], bank[2] = bank[0], bank[30]
    page = open_page(pinet_timm.atlas(model, data, tmp_path / "flags"))
    expect(page.locator("section", has_text="Prototype 1")).to_contain_text("duplicate of 0")
    expect(page.locator("section", has_text="Prototype 2")).to_contain_text("fires on other classes")


def test_the_page_says_what_it_shows_without_patches(run, creatures, open_page, tmp_path):
    model = pinet_timm.load_model(shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("patches")))
    for projected, words in ((True, "did not come with it"), (False, "learned vectors")):
        model.note_measured(projected=projected)
        pinet_timm.explain(model, creatures / "images/Golden Fantail/018.png").save(tmp_path / f"{projected}.html")
        page = open_page(tmp_path / f"{projected}.html")
        expect(page.locator(".note").first).to_contain_text(words)
        expect(page.get_by_text("looks like this")).to_have_count(0)


def test_the_notebook_view(awkward, open_page, tmp_path):
    model, data = awkward
    (tmp_path / "cell.html").write_text(
        "<meta charset=utf-8>" + pinet_timm.explain(model, data.photos[0])._repr_html_(), "utf-8"
    )
    expect(open_page(tmp_path / "cell.html").frame_locator("iframe").locator("h2")).to_have_text("<b>x</b>")


def test_the_refinement_page(awkward, open_page, tmp_path):
    model, data = awkward
    pinet_timm.simulate_ratings(model, data, tmp_path / "ratings.csv", 60)
    pinet_timm.refine(model, data, tmp_path / "out", tmp_path / "ratings.csv", retrain=False)
    page = open_page(tmp_path / "out/refinement.html", viewport={"width": 360, "height": 740})
    assert page.locator("th[scope=col]").all_inner_texts() == ["Before", "Reweighed", "Reselected", "Projected"]
    for words in ("Accuracy", "Mean reward", "Activation precision", "60 of them simulated"):
        expect(page.locator("body > div")).to_contain_text(words)
    assert {text.split(" · ")[0] for text in page.locator("section .line .soft").all_inner_texts()} <= set(
        AWKWARD_NAMES
    )
    assert fits_its_width(page)
