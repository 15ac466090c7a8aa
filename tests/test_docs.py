"""The manual's examples run, its links lead somewhere, and its reference is the code's own."""

import re
import shlex
import shutil
from unittest.mock import patch

import pytest
from helpers import ROOT, SIZE, TINY, pinet, train_tiny

import pinet_timm
from docs.make_reference import reference
from pinet_timm.methods.recipe import METHODS, RECIPES
from pinet_timm.models.heads import HEADS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, creatures, folders, tmp_path, monkeypatch):
    """With a tiny backbone in place of the one named, on drawn photos."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(creatures, "creatures")
    shutil.copytree(folders / "Golden Fantail", "new-photos")
    shutil.copy("new-photos/000.png", "photo.jpg")
    if "--output runs/mine" not in page.read_text():
        train_tiny("creatures" if page.name == "repair.md" else "photos", "runs/mine")
    for language, code in EXAMPLE.findall(page.read_text()):
        code = re.sub(r"resnet\d+\.\w+", TINY, code)
        if language == "python":
            with patch.dict(METHODS), patch.dict(RECIPES), patch.dict(HEADS):  # an example registers a method
                exec(code, {"__name__": __name__})
            continue
        for words in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
            assert words[0] == "pinet"
            if words[1] in ("train", "crossval"):
                words += ["--img-size", SIZE, *["--model", TINY] * ("--model" not in words)]
            outcome = pinet(*words[1:])
            assert outcome.code == 0, (words, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "Run `make reference`."
    assert all(f"`{name}" in reference() for name in pinet_timm.__all__)
