"""Labels in tables, names and detection files are read as their owner means them, or refused with the remedy."""

import json
import logging
import shutil

import pytest
from helpers import pinet, write_photos

from pinet_timm import PinetError, load_data

FLAT = ["images/1.jpg", "images/2.jpg", "images/3.jpg"]
BATCHES = ["day1/1.jpg", "day1/2.jpg", "day2/3.jpg"]
ABA = {"1": "a", "2": "b", "3": "a"}


def build(root, photos, **texts):
    """A keyword such as `meta__x_csv` stands for the file `meta/x.csv`."""
    write_photos(root, photos)
    for key, text in texts.items():
        path = root / ".".join(key.replace("__", "/").rsplit("_", 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def field(source, name="label", **options):
    return {photo.source.stem: getattr(photo, name) for photo in load_data(source, **options).photos}


@pytest.mark.parametrize(
    "text",
    [
        "image_id,dx,age\n1,a,50\n2,b,60\n3,a,70",
        "id,disease\n1.0,a\n2.0,b\n3.0,a",
        "path,label\nC:\\me\\images\\1.jpg,a\n/home/me/other/2.JPG,b\nhttps://x.org/3.png?v=1,a",
        "id,scan,label\n1,2.jpg,b\n2,3.jpg,a\n3,1.jpg,a",
        "image,a,b,c\n1,1.0,0.0,0.0\n2,0.0,1.0,0.0\n3,1.0,0.0,0.0",
        "image,a,b\n1,1.00e+00,0.00e+00\n2,0.00e+00,1.00e+00\n3,1.00e+00,0.00e+00",
        "image,age,a,b\n1,50,x,\n2,60,,x\n3,70,x,",
        "annotation_id,annotator,choice,id,image\n"
        + "".join(f"{n},1,{label},7{n},/data/upload/4/0a1b2c3d-{n}.jpg\n" for n, label in ABA.items()),
    ],
)
def test_a_table_in_the_folder_or_given_as_data(text, tmp_path):
    build(tmp_path, FLAT, answers_csv=text)
    assert field(tmp_path) == field(tmp_path / "answers.csv") == ABA


def test_a_table_in_a_folder_of_its_own(tmp_path):
    build(tmp_path, FLAT, meta__all_csv="image,label\n1,a\n2,b\n3,a")
    assert field(tmp_path) == field(tmp_path / "meta/all.csv") == ABA


def test_numbers_are_one_label_however_they_are_spelt(tmp_path):
    build(tmp_path, FLAT, labels_csv="image,label\n1,1\n2,1.0\n3,01")
    assert field(tmp_path) == {"1": "1", "2": "1", "3": "01"}


def test_label_studio_json(tmp_path):
    def task(number, *choices):
        done = [{"result": [{"value": {"choices": [choice]}}]} for choice in choices]
        return {"data": {"image": f"/data/local-files/?d=my%20set/{number}.jpg"}, "annotations": done}

    build(tmp_path, FLAT, export_json=json.dumps([task(1, "a"), task(2, "b", "b"), task(3)]))
    assert field(tmp_path) == {"1": "a", "2": "b"}
    assert load_data(tmp_path).passed_over == {"images/3.jpg": "no label in export.json"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\n1,scab|rust\n2,b", "'scab|rust' is several"),
        ("image,label\n1,scab;rust\n2,b", "'scab;rust' is several"),
        ('image,label\n1,"scab, rust"\n2,scab', "'scab, rust' is several"),
        ("image,label\n1,scab rust\n2,scab\n3,rust", "'scab rust' is several"),
        ("image,scab,rust\n1,1,0\n2,1,1", "line 3: 2 has several labels, 'scab', 'rust'"),
        ("image,scab,rust\n1,1,0\n2,0,0", "line 3: none of"),
        ("image,a,b\n" + "1,1,0\n" * 5 + "2,0.7,0", "line 7: a is '0.7'"),
        ("image,label\n1,a\n2,NA", "'NA' stands for no label"),
        ("id,category,breed\n1,x,a\n2,x,b\n3,y,a", "--label-column"),
        ("id,age,sex\n1,5,m\n2,6,f", "--label-column"),
        ("Bild,label\n1,a", "--image-column"),
    ],
)
def test_an_unclear_table_is_refused(text, message, tmp_path):
    with pytest.raises(PinetError) as refusal:
        load_data(build(tmp_path, FLAT, labels_csv=text))
    assert message in str(refusal.value)


def test_flags_name_the_columns(tmp_path):
    build(tmp_path, FLAT, labels_csv="Bild,label,Art,a,b,old\n1,x,a,1,0,1\n2,x,b,0,1,1\n3,y,a,1,0,0")
    for columns in ("art", "a,b"):
        assert field(tmp_path, image_column="Bild", label_column=columns) == ABA


def test_marks_in_a_form_that_is_not_read_are_named(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        load_data(build(tmp_path, FLAT, train_csv="ImageId,ClassId,EncodedPixels\n1.jpg,1,5 2\n2.jpg,2,9 3"))
    assert "encodedpixels of train.csv is not read" in caplog.text


def test_a_name_that_fits_two_photos_is_refused(tmp_path):
    with pytest.raises(PinetError, match=r"fits 'x/1\.jpg', 'y/1\.jpg'"):
        load_data(build(tmp_path, ["x/1.jpg", "y/1.jpg"], labels_csv="image,label\n1,a"))


def test_a_competition(tmp_path, caplog):
    build(
        tmp_path,
        ["train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg"],
        train_csv="id,disease\n1,a\n2,b",
        test_csv="id,age\n1,50",
        sample_submission_csv="id,disease\n1,a",
    )
    with caplog.at_level(logging.WARNING):
        assert {p.name: p.label for p in load_data(tmp_path).photos} == {
            "train_images/1.jpg": "a",
            "train_images/2.jpg": "b",
        }
    assert "test_images/1.jpg" in caplog.text


@pytest.mark.parametrize(
    ("photos", "texts"),
    [
        (FLAT, {"train_csv": "id,label\n1,a\n2,b", "test_csv": "id,label\n3,a"}),
        (FLAT, {"labels_csv": "id,kind,subset\n1,a,train\n2,b,Train\n3,a,test"}),
        (FLAT, {"labels_csv": "id,label\n1,a\n2,b\n3,a", "train_txt": "1\n2", "test_txt": "3.jpg 0"}),
        (["train/1.jpg", "train/2.jpg", "test/3.jpg"], {"labels_csv": "id,label\n1,a\n2,b\n3,a"}),
    ],
)
def test_the_owners_split_is_kept(photos, texts, tmp_path):
    assert field(build(tmp_path, photos, **texts), "split") == {"1": "train", "2": "train", "3": "test"}
    assert set(field(tmp_path, "split", ignore_splits=True).values()) == {None}


def test_a_folder_that_only_sounds_like_a_split(tmp_path):
    build(tmp_path, ["train/1.jpg", "test_tube/2.jpg"], labels_csv="id,label\n1,train\n2,glass")
    assert field(tmp_path, "split") == {"1": None, "2": None}


@pytest.mark.parametrize(
    ("name", "header"), [("notes_csv", "id,label,age"), ("train_csv", "id,kind,age"), ("metadata_csv", "id,kind,age")]
)
def test_folders_and_a_table_that_disagree(name, header, tmp_path):
    build(tmp_path, BATCHES, **{name: f"{header}\n1,a,5\n2,b,6\n3,a,7"})
    assert field(tmp_path, label_column=header.split(",")[1]) == ABA
    assert field(tmp_path, labels_from="folder") == {"1": "day1", "2": "day1", "3": "day2"}
    with pytest.raises(PinetError, match="--labels-from folder"):
        load_data(tmp_path)


def test_labels_and_groups_from_names(tmp_path):
    build(tmp_path, ["Maine_Coon_12.jpg", "Maine_Coon_3.jpg", "pug_12.jpg", "pug_4.jpg", "cover.jpg"])
    data = load_data(tmp_path, labels_from=r"(.+)_\d+", group_by=r"_(\d+)$")
    assert [(p.label, p.group) for p in data.photos] == [
        ("Maine_Coon", "12"),
        ("Maine_Coon", "3"),
        ("pug", "12"),
        ("pug", "4"),
    ]
    assert list(data.passed_over) == ["cover.jpg"]
    for options, message in [({}, "reads 'Maine_Coon', 'pug'"), ({"labels_from": "(a"}, "not a regular expression")]:
        with pytest.raises(PinetError, match=message):
            load_data(tmp_path, **options)


def test_groups_from_a_table_beside_class_folders(tmp_path):
    build(tmp_path, ["a/1.jpg", "a/2.jpg", "b/3.jpg"], metadata_csv="image,site\n1,n\n2,s\n3,s")
    assert [(p.label, p.group) for p in load_data(tmp_path, group_by="site").photos] == [
        ("a", "n"),
        ("a", "s"),
        ("b", "s"),
    ]


def test_a_detection_export_is_labelled_by_its_boxes(tmp_path):
    box = " 0.5 0.5 0.2 0.2\n"
    texts = {"train__labels__1_txt": f"0{box}", "train__labels__2_txt": f"1{box}", "valid__labels__3_txt": f"0{box}"}
    photos = ["train/images/1.jpg", "train/images/2.jpg", "valid/images/3.jpg"]
    build(tmp_path, photos, data_yaml="names: [a, b]", **texts)
    assert field(tmp_path) == ABA
    assert field(tmp_path, "split") == {"1": "train", "2": "train", "3": "val"}
    (tmp_path / "train/labels/1.txt").write_text(f"0{box}1{box}")
    with pytest.raises(PinetError, match="detection set"):
        load_data(tmp_path)


@pytest.mark.parametrize("folders", [("images", "labels"), ("images_1", "images_2"), ("cat", "unlabeled")])
def test_folders_that_are_no_classes(folders, tmp_path):
    build(tmp_path, [f"{folder}/{number}.jpg" for number, folder in enumerate(folders)])
    with pytest.raises(PinetError, match="--labels-from folder"):
        load_data(tmp_path)
    assert load_data(tmp_path, labels_from="folder").classes == list(folders)


def test_our_own_outputs_are_no_class(folders, run):
    before = field(folders)
    assert pinet("explain", run, next(folders.glob("*/*.png")), "--output", folders / "report").code == 0
    shutil.copytree(run, folders / "runs/one")
    assert field(folders) == before
    assert set(load_data(folders).passed_over.values()) == {"written by pinet"}


def test_a_folder_with_no_photo_is_named(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        load_data(build(tmp_path, ["a/1.jpg", "b/2.jpg"], c__3_npy="", a__notes_txt=""))
    assert "c/3.npy" in caplog.text
    assert "notes.txt" not in caplog.text
