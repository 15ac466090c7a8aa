import io
import zlib

import numpy as np
import pytest
import torch
from helpers import blobs
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import pinet_timm
from pinet_timm.data.annotations import object_in_frame, parts_in_frame
from pinet_timm.data.decoding import UnreadablePhoto, decode
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Photo

COLOUR = blobs(0, (96, 64))
GREY = COLOUR.convert("L")


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second.convert("RGB"), float)).mean()


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("image", "kind", "looks_like"),
    [
        *((COLOUR, kind, COLOUR) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF")),
        (GREY, "JPEG", GREY),
        (GREY.convert("LA"), "PNG", GREY),
        (COLOUR.quantize(), "PNG", COLOUR.quantize()),
        (COLOUR.convert("RGBA"), "PNG", COLOUR),
        (Image.new("RGBA", COLOUR.size), "PNG", Image.new("RGB", COLOUR.size, "white")),
        (COLOUR.convert("CMYK"), "JPEG", COLOUR),
        *((Image.fromarray(np.asarray(GREY, np.uint16) * 257), kind, GREY) for kind in ("PNG", "TIFF")),
        (Image.fromarray(np.asarray(GREY, np.uint16) * 16), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF", GREY),
    ],
)
def test_every_format_and_mode(image, kind, looks_like):
    assert (
        difference(
            decode(Photo("x", saved(image, kind, quality=95) if kind != "TIFF" else saved(image, kind))).image,
            looks_like,
        )
        < 4
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_exif_rotation(kind, orientation):
    turn = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 7: Image.Transpose.TRANSVERSE}[orientation]
    view = decode(Photo("x", saved(COLOUR.transpose(turn), kind, exif=with_orientation(orientation))))
    assert view.size == COLOUR.size
    assert difference(view.image, COLOUR) < 8


def test_training_prediction_and_explanation_see_the_same_pixels(run, tmp_path):
    deep = Image.fromarray(np.asarray(GREY.transpose(Image.Transpose.ROTATE_90), np.uint16) * 257)
    deep.save(tmp_path / "deep.PNG", exif=with_orientation(6))
    GREY.save(tmp_path / "plain.png")
    files, loader = [tmp_path / "deep.PNG", tmp_path / "plain.png"], Loader((96, 96))
    assert torch.equal(*(loader.pixels(Photo("x", file)) for file in files))
    found = [*pinet_timm.predict(run, files, precision="fp32"), pinet_timm.explain(run, files[0])]
    assert [one.probability for one in found] == pytest.approx([found[0].probability] * 3, abs=1e-5)


def test_a_huge_photo_is_refused_from_its_header():
    content = bytearray(saved(GREY, "PNG")())
    content[16:24] = (13000).to_bytes(4) * 2
    content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    with pytest.raises(UnreadablePhoto, match="limit of 150 million"):
        decode(Photo("x", lambda: bytes(content)))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_part_and_its_pixels_stay_together_through_any_crop(data):
    width, height = (data.draw(st.integers(200, 1500)) for _ in range(2))
    x, y = (data.draw(st.integers(40, side - 40)) for side in (width, height))
    reach = [data.draw(st.integers(40, 600)) for _ in range(4)]  # often beyond the photo
    box, crop = (x - reach[0], y - reach[1], x + reach[2], y + reach[3]), data.draw(st.booleans())
    upright = Image.new("L", (width, height))
    upright.paste(255, (x - 20, y - 20, x + 20, y + 20))
    orientation = data.draw(st.integers(1, 8))
    upright.info["exif"] = with_orientation({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    stored = saved(ImageOps.exif_transpose(upright), "JPEG", exif=with_orientation(orientation), quality=95)
    photo, loader = Photo("x", stored, box=box, parts=[[x, y, 1]]), Loader((64, 64), crop)

    bright = loader.pixels(photo)[0].double()
    centre = [float((bright.sum(axis) * (torch.arange(64) + 0.5)).sum() / bright.sum()) for axis in (0, 1)]
    assert parts_in_frame(photo, loader.region(photo), 64)[0, :2].add(0.5).tolist() == pytest.approx(centre, abs=1)
    mask = object_in_frame(photo, loader.region(photo), 64)
    assert mask is None if crop else mask[int(centre[1]), int(centre[0])]


def test_the_cache_stops_at_its_size():
    loader, reads = Loader((256, 256), cache_mb=1), []
    photos = [Photo(str(n), lambda n=n: reads.append(n) or saved(COLOUR, "BMP")()) for n in range(8)]
    for photo in photos * 2:
        loader.pixels(photo)
    assert reads == [*range(8), 5, 6, 7]  # five fit in a megabyte
