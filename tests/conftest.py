import gc
import os
import shutil

# Before torch loads: the tests run side by side, and their subprocesses inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
# Many tests compare weights exactly, and a GPU's sums differ from run to run.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# For the downloads that tests make through timm itself. The Hub's client overflows on a timeout of weeks.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

import pytest
from fake_hub import FakeHub
from helpers import SIZE, TINY, train_tiny
from playwright.sync_api import sync_playwright

import pinet_timm


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """Accelerate collects garbage before each phase of training, and would search all that is imported each time."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def creatures(tmp_path_factory):
    return pinet_timm.draw_creatures(tmp_path_factory.mktemp("data") / "creatures", train=14, test=5, size=SIZE)


@pytest.fixture
def folders(creatures, tmp_path):
    """Unsplit class folders that a test may change."""
    return shutil.copytree(creatures / "images", tmp_path / "photos")


@pytest.fixture(scope="session")
def run(creatures, tmp_path_factory):
    """A small model of the default recipe. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "default"
    pinet_timm.train(creatures, TINY, folder, img_size=SIZE, batch_size=8, epochs=10, precision="fp32")
    return folder


@pytest.fixture(scope="session")
def runs(creatures, run, tmp_path_factory):
    """Projected models of both heads, on a CNN and a ViT, each trained when first asked for."""
    root = tmp_path_factory.mktemp("kinds")

    def get(backbone, head):
        folder = run if (backbone, head) == ("cnn", "pinet") else root / f"{backbone}-{head}"
        if not folder.exists():
            model = {"model": "test_vit", "pretrained": False} if backbone == "vit" else {}
            longer = {"epochs": 10} if (backbone, head) == ("cnn", "protopnet") else {}
            train_tiny(
                creatures, folder, recipe="default" if head == "pinet" else head, **{"epochs": 2} | longer | model
            )
        return folder

    return get


@pytest.fixture
def hub(tmp_path):
    fake = FakeHub(tmp_path / "hf")
    yield fake
    fake.server.shutdown()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        # Playwright's own build is used where the system has none.
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        yield chromium
        chromium.close()


@pytest.fixture
def open_page(browser):
    """Opens a file, and fails the test if the page logs an error or asks the network for anything."""
    problems, pages = [], []

    def open_file(path, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda r: r.url != path.as_uri() and not r.url.startswith("data:") and problems.append(r.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_file
    for page in pages:
        page.close()
    assert not problems
