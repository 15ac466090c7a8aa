"""The ratings file, the simulated rater and the rating page."""

import csv
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from browsing import PHONE, assert_accessible
from helpers import PINET, pinet
from playwright.sync_api import expect

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.refinement.ratings import read_ratings
from pinet_timm.workflows.simulate import rating_for

PHOTO = "Red-crested Spotwing/000.png"


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def read(run, creatures, tmp_path):
    model, photos = pinet_timm.load_model(run), pinet_timm.load_data(creatures).split("train")

    def read_texts(*texts):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_bytes(text.encode())
        return [(one.photo.name, one.prototype, one.rating) for one in read_ratings(paths, model, photos)]

    return read_texts


@pytest.mark.parametrize(
    "texts",
    [
        [f"image,prototype,rating\n{PHOTO},1,4\n{PHOTO},2,5\n"],
        [f"\ufeffRating;IMAGE;Prototype;Notes\r\n4,0;{PHOTO};1;\r\n\r\n;;;\r\n5;{PHOTO.upper()};2.0;fine"],
        [f'image,prototype,rating,rater\n"{PHOTO}", 1, 4.0, a', f"image,prototype,rating,rater\n{PHOTO},2,5,b"],
    ],
)
def test_files_as_spreadsheets_save_them_and_from_several_raters(texts, read):
    assert read(*texts) == [(PHOTO, 1, 4), (PHOTO, 2, 5)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{PHOTO},1,7,", "the rating is 7"),
        (f"{PHOTO},1,4.5,", "the rating is 4.5"),
        (f"{PHOTO},1,,", "not a plain number"),
        ("dodo.png,1,4,", "'dodo.png' is not one of"),
        ("Red-crested Spotwing/018.png,1,4,", "training photos"),
        (f"{PHOTO},40,4,", "no prototype 40"),
        (f"{PHOTO},39,4,", "but the photo is not"),
        (f"{PHOTO},1,4,m0123", "another model"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(row, message, read):
    with pytest.raises(PinetError, match=f"line 4: .*{message}"):
        read(f"image,prototype,rating,model\n{PHOTO},1,4,\n\n{row}")


def test_the_rubric():
    assert [rating_for(share) for share in (0, 0.01, 0.2, 0.3, 0.6, 0.81, 1)] == [1, 2, 2, 3, 4, 5, 5]


def test_simulated_ratings_are_marked_and_belong_to_one_model(run, runs, creatures, tmp_path):
    file = tmp_path / "ratings.csv"
    for count in (20, 50):
        assert pinet("rate", run, creatures, "--ratings", file, "--simulate", count).code == 0
    rows = rows_of(file)
    assert len(rows) == len({(row["image"], row["prototype"]) for row in rows}) == 50
    assert {row["rater"] for row in rows} == {"simulated"}
    assert {row["image"] for row in rows} <= {photo.name for photo in pinet_timm.load_data(creatures).split("train")}
    other = runs("cnn", "protopnet")
    assert "another model" in pinet("refine", other, creatures, "--ratings", file, "--output", tmp_path / "out").err
    assert "another model" in pinet("rate", other, creatures, "--ratings", file).err
    assert (
        "needs a mask" in pinet("rate", run, creatures / "images", "--ratings", tmp_path / "b.csv", "--simulate", 9).err
    )


@contextmanager
def serving(*args):
    """The address of a real `pinet rate`, which ends by `kill -9`."""
    with subprocess.Popen([*PINET, "rate", *map(str, args)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def test_rating_by_keyboard_survives_a_kill(run, creatures, browser, tmp_path):
    file, page, errors = tmp_path / "ratings.csv", browser.new_page(viewport=PHONE), []
    page.on("pageerror", errors.append)

    def press(key, done):
        shown = page.locator("section").first.inner_html()
        page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text(f"{done} of 5 rated")
        page.wait_for_function("shown => document.querySelector('section').innerHTML != shown", arg=shown)

    with serving(run, creatures, "--ratings", file, "--count", 5, "--rater", "=a") as address:
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("0 of 5 rated")
        expect(page.locator("canvas")).to_be_visible()
        assert_accessible(page)
        for key, done in (("5", 1), ("1", 2), ("u", 1), ("2", 2), ("s", 2), ("4", 3)):
            press(key, done)
            assert len(rows_of(file)) == done
    page.keyboard.press("3")
    expect(page.get_by_role("alert")).to_contain_text("not saved")
    shutil.copy(file, tmp_path / "before.csv")

    with serving(run, creatures, "--ratings", file, "--count", 5, "--rater", "=a") as address:
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("3 of 5 rated")
        press("3", 4)
        press("1", 5)
        expect(page.locator("h2").first).to_have_text("All done")

        for path, body, headers, status in (
            ("act", b'{"action": "undo"}', {"Content-Type": "application/json"}, 403),
            ("", None, {"Host": "elsewhere.invalid"}, 400),
            (PHOTO.replace(" ", "%20"), None, {}, 404),
        ):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.urlopen(urllib.request.Request(address + path, body, headers))
    page.close()
    rows = rows_of(file)
    assert rows[:3] == rows_of(tmp_path / "before.csv")
    assert [(row["rating"], row["rater"]) for row in rows] == [(rating, "'=a") for rating in "52431"]
    assert len({(row["image"], row["prototype"]) for row in rows}) == 5
    assert not errors
