"""What the tests of the pages share."""

import io
from dataclasses import replace

from axe_playwright_python.sync_playwright import Axe
from helpers import AWKWARD_NAMES
from pypdf import PdfReader

import pinet_timm
from pinet_timm.data.photos import Data
from pinet_timm.prototypes.scan import Scanner

PHONE = {"width": 360, "height": 740}


def renamed(run, creatures, names=AWKWARD_NAMES):
    """The model and its data, with other names for the classes."""
    model, data = pinet_timm.load_model(run), pinet_timm.load_data(creatures)
    new = dict(zip(model.label_names, names))
    model.pretrained_cfg["label_names"] = names
    return model, Data("renamed", [replace(photo, label=new[photo.label]) for photo in data.photos])


def measure_from_usual(model, photos):
    """Make the model subtract each prototype's mean score, so that some contributions are negative."""
    usual = Scanner.for_data(model, photos).scores(photos).mean(0)
    model.head.usual_levels = lambda: usual


def fits_its_width(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('dialog, .cards a')]"
        ".every(node => node.scrollWidth <= node.clientWidth)"
    )


def hundredths(locator):
    return [round(100 * float(text.replace("−", "-"))) for text in locator.all_inner_texts()]


def printed(page, paper="Letter"):
    """The text of each printed sheet, without white space."""
    return ["".join(sheet.extract_text().split()) for sheet in PdfReader(io.BytesIO(page.pdf(format=paper))).pages]


def assert_accessible(page):
    """In light and dark, axe-core finds nothing serious. Only contrast can differ between the two."""
    for scheme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]})):
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page, options=options | {"resultTypes": ["violations"]}).response["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"][:200]) for one in serious] == []
    assert fits_its_width(page)
