"""Masks and boxes reach their photo from any layout, and are never photos or classes themselves."""

import json

import datasets
import numpy as np
import pytest
from helpers import blobs
from PIL import Image, ImageFilter

from pinet_timm import PinetError, load_data
from pinet_timm.data.annotations import crop_box, target_in_frame
from pinet_timm.data.inputs import gather_photos

SIZE = (64, 48)
BOXES = {f"{label}{n}": (8 + 8 * n, 8, 24 + 8 * n, 16 + 8 * c) for c, label in enumerate("ab") for n in range(3)}
BOX = BOXES["a0"]


def marked(box, size=SIZE):
    values = np.zeros(size[::-1], np.uint8)
    values[box[1] : box[3], box[0] : box[2]] = 1
    return values


def put(content, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, **options)


def build(root, photo="{c}/{s}.jpg", mask=None):
    for seed, (stem, box) in enumerate(BOXES.items()):
        put(blobs(seed, SIZE), root / photo.format(c=stem[0], s=stem))
        if mask:
            put(255 * marked(box), root / mask.format(c=stem[0], s=stem))
    return root


def seen(photo, size=SIZE):
    return target_in_frame(photo, (0, 0, *size), size[::-1]).numpy()


def check(data):
    assert [photo.label for photo in data.photos] == list("aaabbb")
    for photo, box in zip(data.photos, BOXES.values()):
        assert crop_box(photo) == box
        assert np.array_equal(seen(photo), marked(box))
    assert not data.passed_over


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{c}/{s}.jpg", "masks/{c}/{s}.png"),
        ("train/{c}/{s}.jpg", "annotations/trimaps/{s}.png"),
        ("train/{c}/{s}.png", "ground_truth/{c}/{s}_mask.png"),
        ("images/{c}/{s}.jpg", "Segmentations/{c}/{s}_segmentation.png"),
        ("{c}/images/{s}.png", "{c}/masks/{s}.png"),
        ("{c}/{s} (1).png", "{c}/{s} (1)_mask.png"),
        ("{c}/{s}.bmp", "{c}/{s}_lesion.bmp"),
        ("{c}/Imgs/{s}.jpg", "{c}/Imgs/{s}.png"),
        ("{c}/{s}.jpg", "{c}/{s}mask.png"),
        ("{c}/{s}.jpg", "masks/{s}_0.png"),
        ("{c}/{s[1]}.jpg", "{c}_masks/{s[1]}.png"),
        ("{c}/img_{s}.jpg", "{c}/mask_{s}.tif"),
    ],
)
def test_masks_in_trees_and_beside_photos(photo, mask, tmp_path):
    check(load_data(build(tmp_path, photo, mask)))
    assert len(gather_photos(tmp_path)) == 6


@pytest.mark.parametrize("folder", ["elsewhere", "data/drawn"])
def test_a_named_folder_of_masks(folder, tmp_path):
    build(tmp_path, "data/{c}/{s}.jpg", folder + "/{s}.png")
    check(load_data(tmp_path / "data", masks=tmp_path / folder))
    with pytest.raises(PinetError, match="no folder"):
        load_data(tmp_path / "data", masks=tmp_path / "missing")


def test_a_parallel_tree_of_any_name_is_no_class(tmp_path):
    with pytest.raises(PinetError, match=r"'drawn' has a folder for each class.*--masks"):
        load_data(build(tmp_path, mask="drawn/{c}/{s}.png"))


@pytest.mark.parametrize("name", ["labels.csv", "outlines.csv"])
def test_a_column_of_masks(name, tmp_path):
    build(tmp_path, mask="drawn/of-{s}.png")
    label = ",label" * (name == "labels.csv")
    rows = "".join(f"{s},D:\\drawn\\of-{s}.png{label and ',' + s[0]}\n" for s in BOXES)
    put(f"image,seg file{label}\n{rows}", tmp_path / name)
    check(load_data(tmp_path))


def test_a_column_of_masks_in_a_dataset():
    columns = {
        "image": [blobs(seed, SIZE) for seed in range(6)],
        "mask": [Image.fromarray(marked(box)) for box in BOXES.values()],
        "label": list("aaabbb"),
    }
    check(load_data(datasets.Dataset.from_dict(columns)))


def test_several_masks_count_together_and_strays_are_named(tmp_path):
    build(tmp_path, mask="{c}/{s}_mask.png")
    put(100 * marked((40, 30, 50, 40)), tmp_path / "a/a0_mask_1.png")
    put(255 * marked(BOX), tmp_path / "a/gone_mask.png")
    data = load_data(tmp_path)
    assert np.array_equal(seen(data.photos[0]), marked(BOX) | marked((40, 30, 50, 40)))
    assert data.passed_over == {"a/gone_mask.png": "a mask whose name fits no labelled photo"}


def palette(values, colours):
    image = Image.fromarray(values)
    image.putpalette(colours)
    return image


def trimap(on):
    return np.where(on, np.where(np.roll(on, 2, 1), 1, 3), 2).astype(np.uint8)


ENCODINGS = {
    "ones.png": lambda on: on,
    "bits.png": lambda on: on > 0,
    "deep.png": lambda on: on.astype(np.uint16) * 65535,
    "floats.tif": lambda on: on.astype(np.float32) * 0.9,
    "classes.png": lambda on: on * (1 + np.arange(64, dtype=np.uint8) % 5),
    "trimap.png": trimap,
    "coloured trimap.png": lambda on: palette(trimap(on), [0, 0, 0, 0, 0, 90, 0, 200, 0, 200, 0, 0]),
    "voc.png": lambda on: palette(on, [0, 0, 0, 128, 0, 0]),
    "red.png": lambda on: np.dstack([255 * on, 0 * on, 0 * on]),
    "clear sheet.png": lambda on: np.dstack([0 * on] * 3 + [128 * on]),
    "lossy.jpg": lambda on: 255 * on,
    "twice the size.png": lambda on: np.kron(255 * on, np.ones((2, 2), np.uint8)),
}


@pytest.mark.parametrize("kind", ENCODINGS)
def test_however_a_mask_is_encoded(kind, tmp_path):
    build(tmp_path)
    for stem, box in BOXES.items():
        put(ENCODINGS[kind](marked(box)), tmp_path / f"masks/{stem}{kind[-4:]}")
    check(load_data(tmp_path))


def test_soft_masks_are_masks_and_coloured_ones_are_asked_about(tmp_path):
    build(tmp_path / "soft"), build(tmp_path / "coloured")
    for seed, (stem, box) in enumerate(BOXES.items()):
        soft = Image.fromarray(200 * marked(box)).filter(ImageFilter.GaussianBlur(9))
        put(soft, tmp_path / f"soft/masks/{stem[0]}/{stem}.png")
        put(blobs(seed + 9), tmp_path / f"coloured/{stem[0]}/{stem}_mask.png")
    assert [len(photo.masks) for photo in load_data(tmp_path / "soft").photos] == [1] * 6
    with pytest.raises(PinetError, match="--masks none"):
        load_data(tmp_path / "coloured")
    assert len(load_data(tmp_path / "coloured", masks="none").photos) == 12


@pytest.mark.parametrize("classes", [("masks", "gloves"), ("with_mask", "without_mask"), ("lesion", "normal")])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_classes_that_only_sound_like_masks(classes, mode, tmp_path):
    for seed in range(6):
        put(blobs(seed).convert(mode), tmp_path / classes[seed % 2] / f"{seed // 2}.png")
    data = load_data(tmp_path)
    assert (set(data.classes), len(data.photos)) == (set(classes), 6)


@pytest.mark.parametrize(("orientation", "quarters"), [(3, 2), (6, -1), (8, 1)])
def test_masks_and_boxes_follow_the_photos_turn(orientation, quarters, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = np.rot90(marked(BOX), quarters)
    for name in ("stored", "tagged", "boxed", "upright"):
        put(blobs(0, SIZE), tmp_path / f"a/{name}.jpg", exif=exif)
    put(marked(BOX), tmp_path / "masks/stored.png")
    put(marked(BOX), tmp_path / "masks/tagged.png", exif=exif)
    put(upright.copy(), tmp_path / "masks/upright.png")
    put(voc("a", BOX), tmp_path / "a/boxed.xml")
    for photo in load_data(tmp_path, labels_from="folder").photos:
        # After half a turn, no shape shows on which of the two views someone drew.
        if orientation != 3 or photo.source.stem in ("stored", "tagged"):
            assert np.array_equal(seen(photo, upright.shape[::-1]), upright), photo.name


def test_a_mask_that_lies_across_its_photo_is_refused(tmp_path):
    put(marked(BOX).T.copy(), build(tmp_path) / "masks/a0.png")
    with pytest.raises(PinetError, match=r"a0\.png: this mask is 48 x 64 and its photo 64 x 48"):
        seen(load_data(tmp_path).photos[0])


def test_a_thin_mark_survives_a_coarse_frame(tmp_path):
    put(marked((33, 0, 34, 20)), build(tmp_path) / "masks/a0.png")
    first, bare, *_ = load_data(tmp_path).photos
    assert target_in_frame(first, (0, 0, *SIZE), (2, 4)).tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert target_in_frame(bare, (0, 0, *SIZE), 4) is None


def voc(label, box):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), (box[0] + 1, box[1] + 1, *box[2:]))
    corners = "".join(f"<{key}>{value}</{key}>" for key, value in sides)
    thing = f"<object><name>{label}</name><bndbox>{corners}</bndbox></object>"
    return f"<annotation><size><width>64</width><height>48</height></size>{thing}</annotation>"


def write_boxes(root, kind):
    sized = {stem: (x0, y0, x1 - x0, y1 - y0) for stem, (x0, y0, x1, y1) in BOXES.items()}
    if kind == "voc":
        for stem, box in BOXES.items():
            put(voc(stem[0], box), root / f"Annotations/{stem}.xml")
    elif kind == "yolo":
        put("a\nb\n", root / "classes.txt")
        for stem, (x, y, w, h) in sized.items():
            shares = (x + w / 2) / 64, (y + h / 2) / 48, w / 64, h / 48
            put(" ".join(map(str, ["ab".index(stem[0]), *shares])), root / f"labels/{stem}.txt")
    elif kind == "coco":
        content = {
            "images": [{"id": s, "file_name": f"{s}.jpg", "width": 64, "height": 48} for s in BOXES],
            "annotations": [{"image_id": s, "category_id": s[0], "bbox": box} for s, box in sized.items()],
            "categories": [{"id": name, "name": name} for name in "ab"],
        }
        put(json.dumps(content), root / "annotations/instances.json")
    else:
        rows = "".join(f"{s},{s[0]},{str(box)[1:-1]}\n" for s, box in (sized if "w" in kind else BOXES).items())
        put(f"image,class,{kind}\n{rows}", root / "boxes.csv")


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo", "xmin,ymin,xmax,ymax", "x1,y1,x2,y2", "x,y,w,h"])
@pytest.mark.parametrize("photo", ["images/{s}.jpg", "{c}/{s}.jpg"])
def test_boxes_with_or_without_class_folders(kind, photo, tmp_path):
    write_boxes(build(tmp_path, photo), kind)
    check(load_data(tmp_path))


def test_a_damaged_file_of_boxes_is_named(tmp_path):
    write_boxes(build(tmp_path), "voc")
    put("<annotation><obj", tmp_path / "Annotations/a0.xml")
    assert load_data(tmp_path).passed_over == {"Annotations/a0.xml": "a file of boxes that cannot be read"}
