"""A photo is known by its pixels, and neither it nor a copy of it is scored by a model that has seen it."""

import hashlib
import io
import json
import logging
import shutil
import sys
from collections import Counter

import pytest
import torch
from helpers import blobs, outside_data, process, train_tiny, write_photos
from PIL import Image, ImageDraw, ImageOps

import pinet_timm
from pinet_timm import PinetError, load_data
from pinet_timm.data import copies, identity
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.selection import photos_to_learn_from, photos_to_score
from pinet_timm.data.split_record import SplitRecord
from pinet_timm.data.splits import make_splits

CHANGES = {
    "re-saved": lambda image: image,
    "resized": lambda image: image.resize((image.width // 2, image.height * 2 // 3)),
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "turned a little": lambda image: image.rotate(4, Image.Resampling.BILINEAR),
    "cropped": lambda image: ImageOps.crop(image, image.width // 20),
    "cropped at one corner": lambda image: image.crop((image.width // 12, image.height // 12, *image.size)),
    "enlarged": lambda image: ImageOps.expand(image, image.width // 20),
    "darkened": lambda image: image.point(lambda value: value * 0.5),
    "several": lambda image: ImageOps.crop(ImageOps.flip(image), 6).point(lambda value: value * 0.7),
}


def photo(image, name="x", label="a", split=None, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return Photo(name, buffer.getvalue, label, split)


def varied(n):
    return blobs(n, (128, 128))


def fixed_camera(n, plain=False):
    image = Image.new("RGB", (160, 160), "grey") if plain else blobs(999, (160, 160))
    x, y = 2 + 15 * (n % 10), 2 + 15 * (n // 10)
    ImageDraw.Draw(image).ellipse((x, y, x + 16, y + 16), ["red", "blue"][n % 2])
    return image


def labelled(scene, numbers, split=None):
    return [photo(scene(n), f"new {n}", "ab"[n % 2], split) for n in numbers]


def split(photos, seed=0, earlier=None):
    return make_splits(Data("set", photos), Loader((32, 32)), seed, earlier)


def names(photos):
    return [photo.name for photo in photos]


def tag(path):
    path.write_bytes(path.read_bytes() + b"five stars")


@pytest.mark.parametrize("scene", [varied, fixed_camera])
def test_copies_are_not_scored_and_new_photos_are(scene):
    train, new = labelled(scene, range(20, 80), "train"), labelled(scene, range(8), "test")
    changed = [
        photo(change(scene(n)), f"{name} {n}", "ab"[n % 2], "test", "JPEG", quality=75)
        for name, change in CHANGES.items()
        for n in (33, 46)
    ]
    assert names(split(train + changed + new).test) == names(new)
    # Later, with the training photos gone and copies that the run never met.
    record = SplitRecord.from_json(split(train + new).record.to_json())
    assert names(photos_to_score(Data("later", changed + new), [record])) == names(new)


def test_copies_stay_on_one_side_of_a_split_that_we_make():
    photos = [
        photo(change(varied(n)), str(n), "ab"[n % 2], kind="JPEG") for n in range(20) for change in CHANGES.values()
    ]
    splits = split(photos)
    sides = [set(names(side)) for side in (splits.train, splits.val, splits.test)]
    assert (sum(map(len, sides)), len(splits.test)) == (20, 40)


def test_a_photo_with_dozens_of_copies_is_still_known():
    again = [photo(varied(0), split="train", kind="JPEG", quality=quality) for quality in range(60, 95)]
    tests = [photo(varied(0), "copy", split="test"), *labelled(varied, [99], "test")]
    assert names(split(again + labelled(varied, range(1, 80), "train") + tests).test) == ["new 99"]


@pytest.mark.parametrize("plain", [False, True])
def test_a_fixed_camera_keeps_its_held_out_share(plain):
    splits = split(labelled(lambda n: fixed_camera(n, plain), range(100)))
    assert Counter(photo.label for photo in splits.test) == {"a": 10, "b": 10}


def test_a_large_set_is_searched_in_cells():
    thumbnails = [identity.identify(photo(varied(n)).read()).thumbnail for n in range(30)]
    others = torch.randint(-127, 128, (8000, 2, copies.TERMS), generator=torch.Generator().manual_seed(0))
    known = torch.cat([copies.signatures(thumbnails[:20]), others.to(torch.int8)])
    mirrored = [thumbnail[..., ::-1] for thumbnail in thumbnails]
    assert copies.find_copies(mirrored, known) == [(n, n) for n in range(20)]


@pytest.mark.parametrize(("name", "scored"), [("leaves", 300), ("ultrasound", 116)])
def test_real_textures_are_told_apart_and_real_copies_found(name, scored):
    data = load_data(outside_data(name) / "train"), load_data(outside_data(name) / "test")
    record = make_splits(data[0], Loader((32, 32)), 0).record.also_seen(data[0].photos, Loader((32, 32)))
    assert len(photos_to_score(data[1], [record])) == scored


@pytest.mark.parametrize("side", [64, 1000])
def test_the_digest_ignores_tags_and_how_a_model_reads(side):
    plain, tagged = (photo(blobs(0, (side, side)), kind="JPEG", comment=text) for text in ("", "five stars"))
    tagged = Photo("x", tagged.source, box=(5, 5, 50, 50))
    loaders = Loader((32, 32)), Loader((224, 224)), Loader((512, 512), crop=True)
    assert {loader.examine(tagged)[0].digest for loader in loaders} == {plain.digest}


def test_the_digest_is_of_the_upright_pixels():
    exif, image = Image.Exif(), varied(0)
    exif[0x0112] = 6
    turned = photo(image.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert photo(image).digest == photo(image, kind="BMP").digest == turned.digest != photo(varied(1)).digest


def test_tagged_files_keep_their_split_and_order(tmp_path):
    write_photos(tmp_path, [f"{label}/{n}.png" for label in "ab" for n in range(15)])
    before = split(load_data(tmp_path).photos)
    for path in tmp_path.glob("*/*.png"):
        tag(path)
    data = load_data(tmp_path)
    assert set(names(photos_to_score(data, [before.record]))) == set(names(before.test))
    assert list(map(names, photos_to_learn_from(data, before.record))) == [names(before.train), names(before.val)]
    assert split(data.photos).key == before.key


def test_each_photo_is_decoded_once(tmp_path, monkeypatch):
    write_photos(tmp_path, [f"{label}/{n}.jpg" for label in "ab" for n in range(15)])
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or real(file))
    splits = make_splits(load_data(tmp_path), loader := Loader((32, 32)), 0)
    assert all(loader.pixels(photo).any() and photo.digest for photo in splits.train)
    assert len(opened) == 30
    tests = photos_to_score(load_data(tmp_path), [splits.record], loader=(loader := Loader((32, 32))))
    assert all(loader.pixels(photo).any() and photo.digest for photo in tests)
    assert all(photo.digest for photo in photos_to_learn_from(load_data(tmp_path), splits.record)[0])
    assert len(opened) == 30 + 6


def test_a_group_that_crosses_a_given_split_is_not_scored(tmp_path, caplog):
    rows = [(f"{n}.png", "ab"[n % 2], "train" if n < 20 else "test", n // 6) for n in range(30)]
    write_photos(tmp_path, [row[0] for row in rows])
    (tmp_path / "labels.csv").write_text("image,label,split,cow\n" + "\n".join(",".join(map(str, r)) for r in rows))
    grouped, plain = load_data(tmp_path, group_by="cow"), load_data(tmp_path)
    with caplog.at_level(logging.WARNING):
        splits = split(grouped.photos)
    assert "4 test photos share a group" in caplog.text
    other_cows = [f"{n}.png" for n in range(24, 30)]
    assert names(splits.test) == names(photos_to_score(plain, [splits.record])) == other_cows
    assert names(photos_to_score(grouped, [split(plain.photos).record])) == other_cows


def test_fine_tuning_never_holds_out_a_copy_of_what_the_model_has_seen():
    first = split(labelled(varied, range(40)))
    mirrored = labelled(lambda n: ImageOps.mirror(varied(n)), range(40))
    second = split(mirrored, seed=1, earlier=first.record)
    assert set(names(second.test)) == set(names(first.test))


def test_a_model_of_unknown_ancestry_asks_for_unseen(run, folders, tmp_path):
    shutil.copytree(run, tmp_path / "hub", ignore=shutil.ignore_patterns("split.json"))
    train_tiny(folders, tmp_path / "child", model=tmp_path / "hub")
    grandchild = train_tiny(folders, tmp_path / "grandchild", model=tmp_path / "child")
    with pytest.raises(PinetError, match="--unseen"):
        pinet_timm.evaluate(grandchild, folders, quick=True)
    assert pinet_timm.evaluate(grandchild, folders, quick=True, unseen=True)["photos"] == 16


def test_a_record_of_byte_hashes_still_works():
    photos = labelled(varied, range(12))
    hashes = [hashlib.sha256(photo.read()).hexdigest()[:32] for photo in photos]
    old = {"train": hashes[:8], "val": hashes[8:9], "test": hashes[9:11], "other_seen": []}
    record, data = SplitRecord.from_json(json.dumps(old)), Data("set", photos)
    for kept in (record, SplitRecord.from_json(record.also_seen(photos[:9], Loader((32, 32))).to_json())):
        assert photos_to_score(data, [kept]) == photos[9:11]
        assert photos_to_learn_from(data, kept) == (photos[:8], photos[8:9])
    assert split(photos, earlier=record).test in (photos[9:11], photos[10:8:-1])


def test_format_1_gives_the_split_that_it_gave():
    """The key and the test photos are what release 0.1.0 gives for these files."""
    images = [varied(n) for n in range(40)] + [varied(n).point(lambda value: value * 0.9) for n in range(10)]
    photos = [photo(image, str(n), "ab"[n % 2], kind="PPM") for n, image in enumerate(images + images[:2])]
    splits = make_splits(Data("set", photos), Loader((32, 32)), 3, format_version=1)
    assert (splits.key, " ".join(names(splits.test))) == (
        "ac5c50c23283c7e1d5e5d866eb54e701",
        "12 46 6 10 34 37 35 33 27 31",
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "",
        lambda text: "[]",
        lambda text: "{}",
        lambda text: b"\xff\xfe\xfd",
        lambda text: text.replace('"train": [', '"train": [[], '),
        lambda text: json.dumps(json.loads(text) | {"signatures": {"x": "AAAA"}}),
    ],
)
def test_a_damaged_record_is_named(damage):
    with pytest.raises(PinetError, match=r"run/split\.json is cut off or damaged"):
        SplitRecord.from_json(damage(SplitRecord().to_json()), "run/split.json")


def test_processes_share_the_check(tmp_path):
    write_photos(tmp_path / "data", [f"{label}/{n}.png" for label in "ab" for n in range(15)])
    (tmp_path / "check.py").write_text(
        """
import os, pathlib, sys
from PIL import Image
from pinet_timm.data.layouts import load_data
from pinet_timm.data.loader import Loader
from pinet_timm.data.splits import make_splits
opened, real = [], Image.open
Image.open = lambda file: opened.append(file) or real(file)
key = make_splits(load_data("data"), Loader((32, 32)), 0).key
pathlib.Path(os.environ["RANK"]).write_text(f"{len(opened)} {key}")
"""
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    process(*launch, *local, "check.py", cwd=tmp_path, ACCELERATE_USE_CPU="1")
    key = split(load_data(tmp_path / "data").photos).key
    assert [(tmp_path / rank).read_text() for rank in "01"] == [f"15 {key}"] * 2


def test_different_photos_of_one_rigid_object_are_not_copies(creatures):
    thumbnails = [identity.identify(photo.read()).thumbnail for photo in load_data(creatures).photos]
    assert copies.find_copies(thumbnails, copies.signatures(thumbnails), themselves=True) == []
