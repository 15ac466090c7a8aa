"""The ratings file, the simulated rater, and the check of whether ratings are enough."""

import csv

import pytest
import torch
from helpers import pinet

import pinet_timm
from pinet_timm import PinetError
from pinet_timm.refinement.check import Check
from pinet_timm.refinement.ratings import read_ratings, share_to_rate
from pinet_timm.workflows.simulate import rating_for

PHOTO = "Red-crested Spotwing/000.png"


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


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
        "with masks" in pinet("rate", run, creatures / "images", "--ratings", tmp_path / "b.csv", "--simulate", 9).err
    )


def test_an_object_smaller_than_the_highlight_can_earn_a_5():
    side = torch.arange(28.0)
    blob = -((side[:, None] - 14) ** 2 + (side - 14) ** 2)
    speck, elsewhere = torch.zeros(2, 224, 224, dtype=torch.bool)
    speck[112:118, 112:118] = elsewhere[:6, :6] = True
    assert [rating_for(share_to_rate(blob, mask)) for mask in (speck, speck | elsewhere, elsewhere)] == [5, 3, 1]


def test_a_raters_rating_of_one_highlight_counts_once(read):
    header = "image,prototype,rating,rater,order\n"
    twice = f"{header}{PHOTO},1,2,Ann,7\n{PHOTO.upper()},1.0,4,ann,3\n{PHOTO},1,5,Bo,4\n{PHOTO},1,5,Bo,4"
    assert read(twice, twice) == [(PHOTO, 1, 2), (PHOTO, 1, 5)]


def test_the_check_against_figures_worked_out_by_hand():
    ratings = torch.tensor([1, 2, 3, 4, 5] * 2)
    perfect, backwards = Check.of(ratings.float(), ratings), Check.of(-ratings.float(), ratings)
    assert (perfect.pair_accuracy, perfect.sureness, perfect.missing) == (100, pytest.approx(3), 0)
    assert perfect.support == pytest.approx((1 - 1 / 3) / 0.7)
    assert (backwards.pair_accuracy, backwards.passed, backwards.missing) == (0, False, 30)
    assert Check(100, 60.0, 1.5).missing == 180  # (2.5 / 1.5) squared is 2.78
    assert "alike" in Check.of(ratings.float(), ratings * 0 + 5).verdict()
