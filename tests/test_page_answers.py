"""Reading one explanation, in a real browser."""

import base64
import io
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from browsing import PHONE, assert_accessible, fits_its_width, hundredths, measure_from_usual, printed, renamed
from helpers import blobs, pinet
from PIL import Image
from playwright.sync_api import expect

import pinet_timm
from pinet_timm.geometry import Geometry
from pinet_timm.pages import album

PHOTO = "images/Golden Fantail/018.png"


@pytest.fixture
def explanation(run, creatures):
    return pinet_timm.explain(run, creatures / PHOTO)


@pytest.fixture
def show(open_page, tmp_path):
    numbers = count()

    def open_explanation(explanation, **options):
        explanation.save(path := tmp_path / f"{next(numbers)}.html")
        return open_page(path, **options)

    return open_explanation


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), float)


def test_it_leads_with_the_answer_then_why_then_why_not(run, creatures, show):
    model, data = renamed(run, creatures)
    photo = replace(data.split("test")[0], name="<img src=x onerror=alert(1)> &amp; 鳥<!--<script>.png")
    explanation = pinet_timm.explain(model, photo)
    page = show(replace(explanation, probability=0.998))
    assert page.locator("h2, h3").all_inner_texts() == [
        "The model's answer is <b>x</b>, with a probability of 99.8%.",
        "Why <b>x</b>?",
        f"Why not {explanation.runner_up.label}?",
    ]
    expect(page.locator(".verdict")).to_contain_text(photo.name)
    assert "logit" not in page.inner_text("main")
    shown = hundredths(page.locator(".ledger").first.locator(".row .points"))
    assert len(shown) <= 5
    assert sum(shown) > 50 * explanation.logit
    assert shown == pytest.approx([100 * piece.contribution for piece in explanation.evidence[: len(shown)]], abs=1)
    assert page.evaluate("[...document.images].every(img => img.naturalWidth > 0 && img.alt)")


@pytest.mark.parametrize("kind", ["plain", "usual", "negative weights"])
def test_the_rows_add_up_to_the_total_shown(kind, run, creatures, show):
    model, data = renamed(run, creatures)
    model.head.usual_levels = lambda: 0 * model.head.usual
    if kind == "usual":
        measure_from_usual(model, data.split("test"))
    if kind == "negative weights":
        dense = model.head.class_weights().detach() - 1.5 * ~model.head.membership()
        model.head.class_weights = lambda classes=slice(None): dense[classes]
        model.head.forward = lambda scores: scores @ dense.T
    explanation = pinet_timm.explain(model, creatures / PHOTO)
    page = show(explanation)
    for ledger, case in zip(page.locator(".ledger").all(), (explanation, explanation.runner_up), strict=True):
        for _ in ("folded", "unfolded"):
            assert [sum(hundredths(ledger.locator(".points:visible")))] == hundredths(ledger.locator(".score"))
            assert hundredths(ledger.locator(".score")) == [round(100 * case.logit)]
            ledger.get_by_role("button", name="Show").click()
    why_not = page.locator(".ledger").last.locator(".row").last
    if kind == "usual":
        expect(why_not).to_contain_text("Lacks prototype")
        expect(why_not).to_contain_text("less the usual")
        expect(why_not).not_to_contain_text("Stays put")
    if kind == "negative weights":
        expect(why_not).to_contain_text("Some likeness to prototype")
        expect(why_not).to_contain_text(f"A prototype of {explanation.label}")
    assert ("counts against" in why_not.inner_text()) == (kind != "plain")


def test_a_lone_prototype_with_a_name_that_classes_share(explanation, show):
    piece = replace(explanation.evidence[0], name="<i>fan</i>", classes=["a", "b"])
    page = show(replace(explanation, evidence=[piece], logit=piece.contribution, runner_up=None))
    expect(page.locator(".row h4")).to_contain_text("Looks like “<i>fan</i>”")
    expect(page.locator(".row")).to_contain_text("Shared by a and b")
    expect(page.locator(".total:visible")).to_have_count(1)


def test_a_wide_photo_keeps_its_shape_and_zooms_at_its_own_resolution(run, show, tmp_path):
    stripes = np.zeros((800, 3200, 3), np.uint8)
    stripes[:, ::2] = 255
    Image.fromarray(stripes).save(tmp_path / "wide.jpg", quality=95)
    page = show(pinet_timm.explain(run, tmp_path / "wide.jpg"))
    large = page.locator(".verdict .shot").bounding_box()
    assert large["width"] > 1000
    assert large["width"] / large["height"] == pytest.approx(4, rel=0.01)

    page.locator(".row .zoom").first.click()
    stored = pixels(base64.b64decode(page.locator(".pane img").first.get_attribute("src").split(",")[1]))
    assert np.abs(stored - stripes).mean() < 10
    for pane in page.locator(".pane").all():
        expect(pane.locator(".box")).to_be_in_viewport(ratio=0.99)

    def widths():
        return [layer.bounding_box()["width"] for layer in page.locator(".pane .layers").all()]

    assert widths()[0] == pytest.approx(widths()[1], abs=1)
    page.get_by_label("Magnify").press("End")
    assert widths()[0] == pytest.approx(widths()[1], abs=1)
    assert widths()[0] >= 3200


def test_a_photo_that_had_to_shrink_says_so(run, show, monkeypatch):
    monkeypatch.setattr(album, "PAGE_BYTES", 20_000)
    page = show(pinet_timm.explain(run, blobs(0, (1600, 1200))))
    page.locator(".row .zoom").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("of the original's width")
    assert 200 < page.locator(".pane img").first.evaluate("img => img.naturalWidth") < 1600


def test_pixels_are_clean_until_the_map_is_asked_for(run, show):
    page = show(pinet_timm.explain(run, Image.new("RGB", (200, 200), (90, 140, 200))))
    part = page.locator(".row .shot").nth(1)
    page.add_style_tag(content=".box, .dot { display: none }")  # they may lie anywhere on a photo of nothing

    def tint():
        return np.abs(pixels(part.screenshot())[70:100, 70:100] - (90, 140, 200)).max()

    assert tint() <= 3
    page.get_by_label("Heat maps").check()
    page.wait_for_function("document.querySelectorAll('canvas')[1].getContext('2d').getImageData(0, 0, 1, 1).data[3]")
    assert tint() > 30


def test_source_photos_are_named_unless_that_is_turned_off(explanation, run, creatures, show, open_page, tmp_path):
    name = explanation.patches.sources[explanation.evidence[0].prototype].name
    expect(show(explanation).locator(".row").first).to_contain_text(f"from {name}")
    flags = ("--output", tmp_path / "out", "--no-source-names", "--figure-format", "svg")
    assert pinet("explain", run, creatures / PHOTO, *flags).code == 0
    expect(open_page(tmp_path / "out/index.html").locator(".row .shot").nth(3)).to_be_visible()
    written = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.*"))
    assert "<svg" in written
    assert not any(source.name in written for source in explanation.patches.sources)


def test_markers_at_the_corners_are_whole_and_follow_the_models_geometry(explanation, show, monkeypatch):
    monkeypatch.setattr(type(explanation.model), "geometry", Geometry(explanation.model.img_size, reach=43))
    peaks = [[0, 0], [95.9, 95.9], [0, 95.9], [95.9, 0], [48, 48]]
    evidence = [replace(piece, peak=peak, contribution=1) for piece, peak in zip(explanation.evidence, peaks * 2)]
    page = show(replace(explanation, evidence=evidence, logit=10), viewport=PHONE)
    frame = page.locator(".verdict .shot").bounding_box()
    markers = [marker.bounding_box() for marker in page.locator(".verdict :is(.pin, .box)").all()]
    assert len(markers) == 10
    for start, size in (("x", "width"), ("y", "height")):
        assert all(frame[start] - 0.5 <= m[start] <= frame[start] + frame[size] - m[size] + 0.5 for m in markers)
    assert markers[4]["width"] / frame["width"] == pytest.approx(86 / 224, abs=0.005)


def test_long_names_and_every_warning_fit_a_phone_and_one_sheet(run, creatures, open_page, tmp_path):
    model, data = renamed(run, creatures, [letter + "x" * 79 for letter in "abcd"])
    photos = [replace(photo, name=f"{'y' * 150}{n}.png") for n, photo in enumerate(data.split("test")[:2])]
    page = open_page(pinet_timm.explain_all(model, photos, tmp_path / "list"), viewport=PHONE)
    assert fits_its_width(page)

    explanation = pinet_timm.explain(model, photos[0])
    evidence = [replace(piece, contribution=1, stability=0) for piece in explanation.evidence]
    worst = replace(explanation, evidence=evidence, logit=10, probability=0.4, unfamiliar=True)
    worst.save(tmp_path / "one.html")
    page = open_page(tmp_path / "one.html", viewport=PHONE)
    expect(page.locator(".row")).to_have_count(7)
    for paper in ("A4", "Letter"):
        (sheet,) = printed(page, paper)
        assert all(words in sheet for words in ("Unfamiliar", "Doubtful", "Whynot", "Pointsfor"))
    assert_accessible(page)
    page.locator(".row .zoom").first.click()
    assert_accessible(page)


def test_the_page_says_what_it_shows_without_patches(run, creatures, show, tmp_path):
    model = pinet_timm.load_model(shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("patches")))
    for projected, words in ((True, "did not come with it"), (False, "learned vectors")):
        model.note_measured(projected=projected)
        page = show(pinet_timm.explain(model, creatures / PHOTO))
        expect(page.locator(".note").first).to_contain_text(words)
        expect(page.locator(".row").first.locator(".shot")).to_have_count(2)


def test_the_notebook_view(explanation, open_page, tmp_path):
    (tmp_path / "cell.html").write_text("<meta charset=utf-8>" + explanation._repr_html_(), "utf-8")
    frame = open_page(tmp_path / "cell.html").frame_locator("iframe")
    expect(frame.locator("h2")).to_contain_text(explanation.label)
    frame.locator(".row .zoom").first.click()
    expect(frame.get_by_role("dialog")).to_be_visible()


def test_a_quick_explanation_has_the_same_evidence_and_claims_nothing_about_noise(run, creatures, explanation, show):
    quick = pinet_timm.explain(run, creatures / PHOTO, quick=True)
    assert quick.label == explanation.label
    assert sum(piece.contribution for piece in quick.evidence) == pytest.approx(quick.logit, abs=1e-4)
    exact = {piece.prototype: piece.contribution for piece in explanation.evidence}
    assert {piece.prototype: piece.contribution for piece in quick.evidence} == pytest.approx(exact, abs=0.05)
    assert {piece.stability for piece in quick.evidence} == {None}
    assert "noisy copies" in show(explanation).inner_text("body")
    assert "noisy copies" not in show(quick).inner_text("body")
    assert quick.figure().width > 1000
