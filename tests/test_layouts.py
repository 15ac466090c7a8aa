"""The CUB and Cars layouts, and what comes through `datasets`."""

import shutil

import datasets
import numpy as np
import pytest
from helpers import blobs, outside_data, same_weights, train_tiny
from scipy.io import loadmat, savemat

from pinet_timm import PinetError, load_data


def described(data):
    return [(p.name, p.label, p.split, p.box, p.parts, bool(p.masks)) for p in data.photos]


def test_cub_files_with_windows_line_ends(creatures, tmp_path):
    copy = shutil.copytree(creatures, tmp_path / "CUB_200_2011")
    for file in copy.rglob("*.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert described(load_data(tmp_path)) == described(load_data(creatures))
    (copy / "bounding_boxes.txt").write_text("1 0 0 9 9")
    with pytest.raises(PinetError, match="do not agree"):
        load_data(copy)


@pytest.mark.parametrize("cropped", [False, True])
def test_cars_photos_whole_or_already_cropped(cropped, tmp_path):
    (tmp_path / "devkit").mkdir()
    savemat(tmp_path / "devkit/cars_meta.mat", {"class_names": np.array(["Ram C/V", "Audi"], dtype=object)})
    fields = [(name, "O") for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    rows = np.array([(11, 21, 50, 50, label, f"{label}.jpg") for label in (1, 2)], dtype=fields)
    for split, file in (("train", "devkit/cars_train_annos.mat"), ("test", "cars_test_annos_withlabels.mat")):
        savemat(tmp_path / file, {"annotations": rows})
        (tmp_path / f"cars_{split}").mkdir()
        for label in (1, 2):
            blobs(label, (40, 30) if cropped else (64, 64)).save(tmp_path / f"cars_{split}/{label}.jpg")
    box = (0, 0, 40, 30) if cropped else (10, 20, 50, 50)
    expected = [(split, label, box) for split in ("train", "test") for label in ("Ram C/V", "Audi")]
    assert [(photo.split, photo.label, photo.box) for photo in load_data(tmp_path).photos] == expected


def test_the_real_cars_annotations(tmp_path):
    root = shutil.copytree(outside_data("cars-annotations"), tmp_path / "cars")
    (root / "cars_train").mkdir()
    for row in loadmat(root / "devkit/cars_train_annos.mat", simplify_cells=True)["annotations"]:
        (root / "cars_train" / row["fname"]).touch()
    data = load_data(root)
    assert (len(data.photos), len(data.classes)) == (8144, 196)
    assert any("C/V" in name for name in data.classes)


def table_of(photos, names):
    columns = {
        "pic": [{"bytes": photo.read(), "path": None} for photo in photos],
        "kind": [names.index(photo.label) for photo in photos],
    }
    features = datasets.Features({"pic": datasets.Image(), "kind": datasets.ClassLabel(names=names)})
    return datasets.Dataset.from_dict(columns, features)


def test_parquet_with_other_column_names_trains_the_same_model(creatures, tmp_path):
    data = load_data(creatures)
    # The test table numbers its classes the other way round.
    for split, names in (("train", data.classes), ("test", data.classes[::-1])):
        table_of(data.split(split), names).to_parquet(tmp_path / f"set/data/{split}-00000.parquet")
    read = load_data(tmp_path / "set")
    assert [(p.split, p.label, p.digest) for p in read.split("test")] == [
        (p.split, p.label, p.digest) for p in data.split("test")
    ]
    train_tiny(data, tmp_path / "a")
    train_tiny(read, tmp_path / "b")
    assert same_weights(tmp_path / "a", tmp_path / "b")


def test_a_hub_data_set_with_unclear_columns(creatures, monkeypatch):
    data = load_data(creatures)
    table = table_of(data.photos, data.classes)
    table = table.add_column("family", [0] * len(table), feature=datasets.ClassLabel(names=["bird"]))
    monkeypatch.setattr(datasets, "load_dataset", lambda name, *_, **__: {"org/birds": {"train": table}}[name])
    monkeypatch.setattr("pinet_timm.data.hub.auth_check", lambda *_, **__: None)
    with pytest.raises(PinetError, match="--label-column"):
        load_data("org/birds")
    read = load_data("org/birds", label_column="kind")
    assert [(p.label, p.split) for p in read.photos] == [(p.label, None) for p in data.photos]
