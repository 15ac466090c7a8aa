"""No photo, and no close kin of one, is on both sides of a split."""

import logging
import shutil
from collections import Counter

import pytest
from helpers import blobs, train_tiny, write_photos
from PIL import ExifTags, Image

import pinet_timm
from pinet_timm.data.loader import Loader
from pinet_timm.data.splits import make_splits


def split(root, seed=0, **options):
    data = pinet_timm.load_data(root, **options)
    return make_splits(data, Loader((32, 32)), seed)


def assert_families_stay_whole(root, family_of, **options):
    for seed in range(4):
        splits = split(root, seed, **options)
        sides = [{family_of(photo) for photo in side} for side in (splits.train, splits.val, splits.test)]
        assert sides[2]
        assert sum(map(len, sides)) == len(set().union(*sides))


def test_a_split_is_stratified_and_follows_its_seed(tmp_path):
    write_photos(tmp_path, [f"{label}/{n}.png" for label, count in (("a", 50), ("b", 10)) for n in range(count)])
    first, again, other = (split(tmp_path, seed) for seed in (0, 0, 1))
    assert Counter(photo.label for photo in first.test) == {"a": 10, "b": 2}
    assert first.record == again.record != other.record
    assert len({*first.record.train, *first.record.val, *first.record.test}) == 60


def test_near_duplicates_stay_on_one_side(tmp_path):
    write_photos(tmp_path, [f"{label}/{n}.png" for label in "ab" for n in range(12)])
    for path in list(tmp_path.glob("*/*.png")):
        Image.open(path).resize((90, 80)).point(lambda value: value * 0.9).save(path.with_suffix(".jpg"), quality=60)
    assert_families_stay_whole(tmp_path, lambda photo: photo.source.with_suffix(""))


def test_camera_bursts_stay_on_one_side(tmp_path):
    for n in range(72):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2020:01:01 10:{n // 3:02}:{n % 3 * 2:02}"
        (tmp_path / str(n // 36)).mkdir(exist_ok=True)
        blobs(n).save(tmp_path / f"{n // 36}/{n}.jpg", exif=exif)
    assert_families_stay_whole(tmp_path, lambda photo: int(photo.source.stem) // 3)


@pytest.mark.parametrize("group_by", ["folder", "Patient ID"])
def test_groups_stay_on_one_side(group_by, tmp_path):
    names = [f"{label}/p{patient}/{n}.png" for label in "ab" for patient in range(8) for n in range(3)]
    write_photos(tmp_path, names)
    if group_by != "folder":
        rows = "".join(f"{name},{name[0]},{name[2:4]}\n" for name in names)
        (tmp_path / "labels.csv").write_text(f"image,label,patient_id\n{rows}")
    assert_families_stay_whole(tmp_path, lambda photo: photo.source.parent.name, group_by=group_by)


def test_a_leaked_photo_is_named_and_not_scored(creatures, tmp_path, caplog):
    for photo in pinet_timm.load_data(creatures).photos:
        (tmp_path / "data" / photo.split / photo.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo.source, tmp_path / "data" / photo.split / photo.label)
    trained, test = tmp_path / "data/train/Golden Fantail", tmp_path / "data/test/Golden Fantail"
    shutil.copy(trained / "000.png", test / "copy.png")
    Image.open(trained / "001.png").save(test / "converted.bmp")
    with caplog.at_level(logging.WARNING):
        model = train_tiny(tmp_path / "data", tmp_path / "run")
    assert "copy.png" in caplog.text
    assert "converted.bmp" in caplog.text
    assert pinet_timm.evaluate(model, tmp_path / "data", quick=True)["photos"] == 20
