"""Folders and tables as people keep them give the same data as clean ones."""

import logging
import os
import tempfile
import unicodedata
from pathlib import Path

import pytest
from helpers import blobs, contents, same_weights, train_tiny, write_photos
from hypothesis import given, settings
from hypothesis import strategies as st

from pinet_timm import PinetError, draw_creatures, load_data
from pinet_timm.data import photos
from pinet_timm.data.inputs import gather_photos

CLASSES = ["train", "test_tube", "007", "7", "None", "red fox", "[1] (a)", "鳥", "é", "a::b", "val"]
LITTER = [".DS_Store", "._x.jpg", "Thumbs.db", "notes.txt", "x.jpg.json", "__MACOSX/a/x.jpg", ".git/a/x.png"]
SPLITS = {
    "train": ["train", "Train", "TRAINING"],
    "val": ["val", "valid", "Validation"],
    "test": ["test", "Test", "testing"],
}


def listed(source, **options):
    return sorted(
        (photo.split or "", photo.label, Path(photo.name).name) for photo in load_data(source, **options).photos
    )


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_tree_of_class_folders_is_read_whole(data):
    classes = data.draw(st.lists(st.sampled_from(CLASSES), min_size=3, max_size=5, unique=True))
    splits = data.draw(st.sampled_from([[""], ["train"], ["train", "test"], ["train", "val", "test"]]))
    wrapper = data.draw(st.sampled_from(["", "unzipped", "a [1]/b"]))
    expected = []
    with tempfile.TemporaryDirectory() as root:
        for split in splits:
            folder = Path(root, wrapper, data.draw(st.sampled_from(SPLITS[split])) if split else "")
            (folder / "empty class").mkdir(parents=True)
            for label in classes:
                # Unsplit, a folder `train` with folders inside could be a split. That is tested below.
                inner = data.draw(st.sampled_from(["", "site 1", "2020/test"])) if split or label not in SPLITS else ""
                name = data.draw(
                    st.sampled_from(["x_test_1.jpg", "train.JPG", "a b.Png", "1.webp", "2.TIFF", "3.avif"])
                )
                touch(folder / unicodedata.normalize("NFD", label) / inner / name)
                touch(
                    data.draw(st.sampled_from([Path(root), folder, folder / label]))
                    / data.draw(st.sampled_from(LITTER))
                )
                expected.append((split, label, name))
        assert listed(root) == sorted(expected)


def test_an_ambiguous_tree_is_refused_with_its_cause(tmp_path):
    with pytest.raises(PinetError, match="'car' beside them"):
        load_data(write_photos(tmp_path / "mixed", ["train/steam/1.png", "car/1.png"]))
    with pytest.raises(PinetError, match="no class folders"):
        load_data(write_photos(tmp_path / "flat", ["train/1.png", "test/1.png"]))
    with pytest.raises(PinetError, match="no labelled photos"):
        load_data(write_photos(tmp_path / "loose", ["1.png"]))


def test_links_and_relative_paths(tmp_path, monkeypatch, caplog):
    write_photos(tmp_path, ["data/a/1.png", "elsewhere/2.png", "data/stray.png"])
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    monkeypatch.chdir(tmp_path / "data")
    with caplog.at_level(logging.WARNING):
        assert listed(".") == listed("../data/") == [("", "a", "1.png"), ("", "b", "2.png")]
    assert "stray.png" in caplog.text


def test_an_untidy_folder_trains_the_same_model(folders, tmp_path):
    train_tiny(folders, tmp_path / "clean")
    for number, path in enumerate(sorted(folders.glob("*/*.png"))):
        (path.parent / f"day {number % 2}").mkdir(exist_ok=True)
        path.rename(path.parent / f"day {number % 2}" / f"test_{99 - number}.PNG")
    for name in LITTER:
        touch(folders / "Golden Fantail" / name)
    train_tiny(folders, tmp_path / "untidy")
    assert same_weights(tmp_path / "clean", tmp_path / "untidy")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "image,label\n1.png,007\n2.png,None\nsub/é.png,鳥\n"),
        ("metadata.csv", "\ufefffile_name;Label;;\r\n\r\n1.png;007;;\r\n2.png;None;;\r\n;;;\r\nsub\\é.png;鳥;;"),
        ("Labels.CSV", 'sep=,\n"Class Name", "File Name"\n"007", "1.PNG"\nNone , 2\n鳥,e\u0301.png\n'),
        ("labels.csv", "My photos\n\nid\tfilename\tspecies\r1\t./1.png\t007\r2\t2.png\tNone\r3\tsub/é.png\t鳥\r"),
    ],
)
def test_label_tables_as_spreadsheets_save_them(name, text, tmp_path):
    write_photos(tmp_path, ["1.png", "2.png", "sub/é.png"])
    (tmp_path / name).write_bytes(text.encode())
    assert listed(tmp_path) == [("", "007", "1.png"), ("", "None", "2.png"), ("", "鳥", "é.png")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"image,label\n1.png,a\n9.png,b", "line 3: '9.png'"),
        (b"image,label\n1.png,", "line 2: the label is empty"),
        (b"image,label\n1.png,cat\n2.png,Cat", "also spelt"),
        (b"image,label\n1.png,a\n1.png,b", "already labelled"),
        (b"image,label\n1.png,a,b", "more cells"),
        (b"image,label,split\n1.png,a,maybe", "train, val or test"),
        (b"image,label,Label\n1.png,a,b", "two columns"),
        (b"1.png,a\n2.png,b", "header"),
        (b'image,label\n1.png,"a\n2.png,b', "quot"),
        ("image,label\n1.png,é".encode("cp1252"), "UTF-8"),
        ("image,label\n1.png,a".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(content, message, tmp_path):
    write_photos(tmp_path, ["1.png", "2.png"])
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(PinetError, match=message):
        load_data(tmp_path)


def test_a_table_for_each_split_or_a_split_column(tmp_path):
    write_photos(tmp_path, ["a/Train/1.png", "a/Test/1.png", "b/1.png", "b/2.png"])
    for split in ("Train", "Test"):
        (tmp_path / "a" / split / "metadata.csv").write_text(f"file_name,label\n1.png,{split[1]}")
    (tmp_path / "b/labels.csv").write_text("image,label,Split\n1.png,x,Train\n2.png,y,valid")
    assert listed(tmp_path / "a") == [("test", "e", "1.png"), ("train", "r", "1.png")]
    assert listed(tmp_path / "b") == [("train", "x", "1.png"), ("val", "y", "2.png")]


def test_too_many_classes_are_refused_before_any_photo_is_read(tmp_path):
    for number in range(photos.MAX_CLASSES + 1):
        touch(tmp_path / str(number) / "x.jpg")
    with pytest.raises(PinetError, match="the limit is 5000"):
        load_data(tmp_path)


def test_unreadable_photos_and_small_classes_are_all_named_at_once(folders, tmp_path):
    good = next(folders.glob("*/*.png")).read_bytes()
    for name, content in {"empty.jpg": b"", "cut.png": good[:400], "phone.heic": b"0000ftypheic"}.items():
        (folders / "Golden Fantail" / name).write_bytes(content)
    for label in ("lonely", "single"):
        (folders / label).mkdir()
        blobs(len(label) + ord(label[0])).save(folders / label / "1.png")
    with pytest.raises(PinetError) as refusal:
        train_tiny(folders, tmp_path / "run")
    assert all(word in str(refusal.value) for word in ("empty.jpg", "cut.png", "phone.heic", "lonely", "single"))
    assert not (tmp_path / "run").exists()
    data = load_data(folders)
    model = train_tiny(data.only(set(data.classes) - {"lonely", "single"}), tmp_path / "run", skip_unreadable=True)
    assert sum(model.record.data[split] for split in ("train", "val", "test")) == 76


def test_names_that_are_not_utf8(tmp_path):
    odd = os.fsdecode(b"ros\xe9")
    root = write_photos(tmp_path / odd, [f"a/{odd}.png", "b/1.png"])
    data = load_data(root)
    assert (data.name, data.photos[0].name) == (r"ros\xe9", r"a/ros\xe9.png")
    assert data.photos[0].read() == (root / "a" / f"{odd}.png").read_bytes()
    assert gather_photos(root / "a")[0].name.endswith(r"ros\xe9/a/ros\xe9.png")
    (root / "b").rename(root / odd)
    with pytest.raises(PinetError, match=r"not UTF-8 text: ros\\xe9"):
        load_data(root)


def test_drawing_creatures_never_replaces_a_file(tmp_path):
    small = {"train": 1, "test": 1, "size": 32}
    folder = draw_creatures(str(tmp_path / "new"), **small)
    drawn = contents(folder)
    (folder / "images.txt").unlink()
    assert contents(draw_creatures(folder, **small)) == drawn
    (tmp_path / "classes.txt").write_text("mine")
    before = contents(tmp_path)
    for target, seed in ((folder, 1), (tmp_path, 0), (tmp_path / "classes.txt", 0)):
        with pytest.raises(PinetError, match="other files"):
            draw_creatures(target, seed=seed, **small)
    assert contents(tmp_path) == before
