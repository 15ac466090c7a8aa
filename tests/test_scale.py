"""Photos of more than 8 bits are read on one scale, which the training photos choose."""

import io
import json
import struct

import imagecodecs
import numpy as np
import pytest
from helpers import blobs, train_tiny
from PIL import Image

import pinet_timm
from pinet_timm.data.inputs import gather_photos
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.splits import make_splits

TWELVE_BITS = {"integer": [0, 4095]}


def colour(seed):
    return np.asarray(blobs(seed), np.float64)


def grey(seed):
    return colour(seed)[..., 0]


def stored(values, encode=imagecodecs.tiff_encode, label="a", split=None, **options):
    content = bytes(encode(np.ascontiguousarray(values), **options))
    return Photo("x", lambda: content, label, split)


def read(photo, scale):
    return np.asarray(Loader((48, 48), scale=scale).view(photo).image, np.float64)


def scale_of(frames, tests=()):
    photos = [stored(frame, label="ab"[n % 2], split="train") for n, frame in enumerate(frames)]
    make_splits(Data("set", photos + [stored(frame, split="test") for frame in tests]), loader := Loader((48, 48)), 0)
    return json.loads(json.dumps(loader.scale))


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [
        (257, 0, "u2"),
        (16, 0, "u2"),
        (4, 0, "u2"),
        (8, 29000, "u2"),
        (8, -1024, "i2"),
        (1 / 255, 0, "f4"),
        (2, -99, "f4"),
    ],
)
def test_the_scale_fits_the_data_and_a_dark_frame_stays_dark(gain, offset, dtype):
    scale = scale_of((grey(n) * gain + offset).astype(dtype) for n in range(12))
    for frame in (grey(50), grey(50) / 20):
        assert np.abs(read(stored((frame * gain + offset).astype(dtype)), scale)[..., 0] - frame).max() <= 3


def test_hot_pixels_a_burnt_frame_and_test_photos_do_not_move_the_scale():
    frames = [(grey(n) * 16).astype("u2") for n in range(12)]
    for frame in frames:
        frame[[0, 7, 7, 30], [0, 8, 9, 47]] = 65535
    bright = [(grey(n) * 257).astype("u2") for n in range(50, 60)]
    assert scale_of(frames + bright[:1], tests=bright[1:]) == TWELVE_BITS


def test_small_bright_spots_are_not_burnt_out():
    frames = [grey(n).astype("u2") for n in range(12)]
    for frame in frames:
        frame[10:14, 10:14] = 3000
    assert scale_of(frames) == TWELVE_BITS


@pytest.mark.parametrize("how", ["png", "png with alpha", "tiff", "lzw", "planar", "turned"])
def test_16_bit_colour_keeps_its_low_bits(how):
    values = (colour(0) * 16).astype("u2")
    if how == "turned":
        tags = b"eXIfII*\0\x08\0\0\0\x01\0" + struct.pack("<HHIII", 0x0112, 3, 1, 6, 0)
        chunk = struct.pack(">I", len(tags) - 4) + tags + struct.pack(">I", imagecodecs.zlib_crc32(tags))
        content = stored(np.rot90(values), imagecodecs.png_encode).read()
        photo = Photo("x", lambda: content[:33] + chunk + content[33:])
    else:
        photo = {
            "png": lambda: stored(values, imagecodecs.png_encode),
            "png with alpha": lambda: stored(
                np.dstack([values, np.full((48, 48), 65535, "u2")]), imagecodecs.png_encode
            ),
            "tiff": lambda: stored(values, photometric="rgb"),
            "lzw": lambda: stored(values, photometric="rgb", compression="lzw"),
            "planar": lambda: stored(np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate"),
        }[how]()
    assert np.abs(read(photo, TWELVE_BITS) - colour(0)).max() <= 1


def test_pillow_images_are_read_like_their_files(tmp_path):
    for name, values in {"colour.png": colour(0), "grey.png": grey(0)}.items():
        (tmp_path / name).write_bytes(imagecodecs.png_encode((values * 4).astype("u2")))
        file, image = gather_photos([tmp_path / name, Image.open(tmp_path / name)])
        assert np.array_equal(read(file, TWELVE_BITS), read(image, TWELVE_BITS))
        assert read(image, TWELVE_BITS).max() == 64


def test_a_model_of_8_bit_photos_reads_16_bits_at_full_range():
    assert scale_of(grey(n).astype("u1") for n in range(12)) == {}
    dark = grey(0) // 20
    assert np.array_equal(read(stored((dark * 257).astype("u2")), {})[..., 0], dark)
    assert np.array_equal(read(stored((dark / 255).astype("f4")), {})[..., 0], dark)


def test_a_model_with_no_scale_reads_as_it_always_did():
    assert np.array_equal(read(stored(grey(0).astype("u2")), None)[..., 0], grey(0))
    assert np.array_equal(read(stored((colour(0) * 16).astype("u2"), imagecodecs.png_encode), None), colour(0) // 16)


def test_the_scale_travels_with_the_model(tmp_path):
    photos = [stored((grey(n) * 16).astype("u2"), label="ab"[n % 2]) for n in range(16)]
    train_tiny(Data("set", photos), tmp_path / "run")
    assert pinet_timm.load_model(tmp_path / "run").record.pixel_scale == {"integer": (0, 4095)}
    dark = grey(50).astype("u2")
    same = Image.fromarray(dark), Image.fromarray((dark * (255 / 4095)).round().astype("u1"))
    deep, plain = (pinet_timm.explain(tmp_path / "run", image).logit for image in same)
    assert deep == pytest.approx(plain, abs=1e-5)
    deep, plain = pinet_timm.predict(tmp_path / "run", same, precision="fp32")
    assert deep.probability == pytest.approx(plain.probability, abs=1e-5)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "tag", [(0x011A, 2, 3, b"72"), (0x8769, 2, 3, b"no"), (0x0132, 3, 1, b"\x07"), (1, 5, 9, b"z")]
)
def test_a_mistyped_exif_tag_does_not_stop_a_photo(kind, tag):
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + struct.pack("<HHIIHHI4sI", 0x0112, 3, 1, 6, *tag, 0)
    blobs(0, (64, 48)).save(buffer := io.BytesIO(), kind, exif=exif)
    for photo in gather_photos([Photo("x", buffer.getvalue), Image.open(buffer)]):
        assert Loader((32, 32)).view(photo).size == (48, 64)
