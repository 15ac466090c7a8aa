"""Saved figures, and the numbers and words that they share with the pages."""

import io
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from helpers import pinet
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfReader

import pinet_timm
from docs.make_picture import make_picture
from pinet_timm.explanation import summary
from pinet_timm.explanation.evidence import ROWS, Case, Evidence
from pinet_timm.pages import sheet

PHOTO = "images/Golden Fantail/018.png"


def case_of(contributions):
    pieces = [Evidence(n, "a", value, 1, value, [], [], 1, 0, ["a"]) for n, value in enumerate(contributions)]
    return Case("a", sum(contributions), 0.5, pieces)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-5, 5), max_size=14))
def test_rounded_points_add_up_and_stay_within_a_hundredth(contributions):
    points, total = summary.hundredths(case_of(contributions))
    assert total == round(100 * sum(contributions))
    assert points == pytest.approx([100 * value for value in contributions[:ROWS]], abs=1)
    assert total - sum(points) == pytest.approx(100 * sum(contributions[ROWS:]), abs=len(contributions) > ROWS)


@pytest.mark.parametrize(
    ("contributions", "places"),
    [([], []), ([3], [0]), ([9, 1, 1], [0, 1]), ([1] * 10, [0, 1, 2, 3, 4]), ([-4, -3, -1, 1], [0, 1, 3])],
)
def test_the_evidence_that_leads(contributions, places):
    assert summary.leading(case_of(contributions)) == places


def test_no_probability_is_shown_as_certain():
    shown = [summary.percent(value) for value in (1, 0.9996, 0.998, 0.87, 0.004, 0)]
    assert shown == ["over 99.9%", "over 99.9%", "99.8%", "87%", "0.4%", "under 0.1%"]


def test_text_stays_text_in_pdf_and_svg(run, creatures, tmp_path):
    explanation = pinet_timm.explain(run, creatures / PHOTO)
    replace(explanation, label="Ωμέγα Жук $x_1$ <b>").save(tmp_path / "figure.pdf")
    (page,) = PdfReader(tmp_path / "figure.pdf").pages
    assert "Ωμέγα Жук $x_1$ <b>" in page.extract_text()
    replace(explanation, label="鳥 طائر <b>\x00").save(tmp_path / "figure.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "figure.svg").iterfind(".//{*}text")]
    assert texts[0] == "鳥 طائر <b>"
    assert f"Looks like prototype {explanation.evidence[0].prototype}" in texts


def test_an_installed_font_fills_in_and_a_missing_one_is_reported(monkeypatch, caplog):
    stix = Path(matplotlib.get_data_path()) / "fonts/ttf/STIXGeneral.ttf"
    monkeypatch.setattr(sheet, "_installed_fonts", lambda: [str(stix)])
    with sheet.plain_style():
        paper = sheet.Sheet(2)
        paper.text(0, 0, 2, "a ⨌ ⦀ \U00010330")
        (page,) = PdfReader(io.BytesIO(paper.save(1, "pdf"))).pages
    assert any("STIX" in font.get_object()["/BaseFont"] for font in page["/Resources"]["/Font"].values())
    assert "No installed font has \U00010330" in caplog.text


@pytest.mark.parametrize("size", [(300, 300), (1500, 200), (20, 900)])
def test_a_png_is_large_and_untinted(size, run):
    figure = pinet_timm.explain(run, Image.new("RGB", size, (90, 140, 200))).figure(rows=2)
    assert figure.width > 2000
    assert (np.asarray(figure) == (90, 140, 200)).all(2).sum() > 5000


def test_the_command_writes_each_format_and_replaces_only_its_own(run, creatures, tmp_path):
    command = ("explain", run, creatures / PHOTO, "--output", tmp_path, "--overwrite", "--figure-format")
    assert pinet(*command, "pdf", "--figure-format", "svg").code == 0
    assert {path.name for path in tmp_path.glob("figures/*")} == {"0001-018.pdf", "0001-018.svg"}
    assert "png, pdf or svg" in pinet(*command, "gif").err
    explanation = pinet_timm.explain(run, creatures / PHOTO)
    for kind in ("pdf", "svg"):
        explanation.save(tmp_path / f"figures/0001-018.{kind}")
        (tmp_path / f"mine.{kind}").write_text("my paper about pinet_timm")
        with pytest.raises(pinet_timm.PinetError, match="not an earlier output"):
            explanation.save(tmp_path / f"mine.{kind}")


def test_the_readmes_picture_is_made_by_the_product(run, creatures, tmp_path):
    make_picture(run, creatures / PHOTO, tmp_path / "picture.png")
    assert Image.open(tmp_path / "picture.png").info["Software"] == "pinet_timm"
