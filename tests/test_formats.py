"""HEIC, DICOM, JPEG 2000, and files that must not be read in part."""

import sys

import numpy as np
import pillow_heif
import pydicom
import pytest
from helpers import blobs, contents, pinet, train_tiny
from PIL import Image

from pinet_timm import PinetError, load_data
from pinet_timm.data.decoding import decode
from pinet_timm.data.photos import Photo

PATIENT = "Quixote^Alonso"


def read(path, scale=None):
    return np.asarray(decode(Photo(path.name, path), scale=scale or {}).image).astype(int)


def dicom(path, values, kind="MONOCHROME2", bits=12, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.PatientName = pydicom.uid.SecondaryCaptureImageStorage, PATIENT
    scan.set_pixel_data(values, kind, bits)
    scan.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(("kind", "shown"), [("MONOCHROME2", [0, 0, 51, 255]), ("MONOCHROME1", [255, 255, 204, 0])])
def test_dicom_is_rescaled_and_windowed(kind, shown, tmp_path):
    # The stored values stand for -1000, -100, -40 and 1000, and the window runs from -100 to 200.
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [50.5, 0], "WindowWidth": [301, 9]}
    path = dicom(tmp_path / "scan", np.array([[0, 450, 480, 1000]], np.uint16), kind, **tags)
    assert read(path)[0, :, 0].tolist() == shown


def test_dicom_with_no_window_takes_the_data_sets_scale(tmp_path):
    values, scale = np.array([[0, 819, 4095]], np.uint16), {"integer": [0, 4095]}
    assert read(dicom(tmp_path / "2.dcm", values), scale)[0, :, 0].tolist() == [0, 51, 255]
    assert read(dicom(tmp_path / "1.dcm", values, "MONOCHROME1"), scale)[0, :, 0].tolist() == [255, 204, 0]
    colours = np.asarray(blobs(0))
    assert np.array_equal(read(dicom(tmp_path / "3.dcm", colours, "RGB", 8)), colours)


def test_no_patient_tag_reaches_an_output(tmp_path):
    for seed in range(12):
        dicom(tmp_path / f"data/{seed % 2}/IM{seed}", np.asarray(blobs(seed).convert("L"), np.uint16) * 16)
    data, out = tmp_path / "data", tmp_path / "out"
    train_tiny(data, out / "run")
    said = [
        pinet("inspect", data, "--output", out / "sheet", "--json", out / "found.json"),
        pinet("explain", out / "run", data / "0/IM0", "--output", out / "page"),
    ]
    assert [one.code for one in said] == [0, 0]
    assert "Quixote" not in repr(said)
    assert not any(b"Quixote" in content for content in contents(out).values())


def test_heic_is_turned_upright_and_jpeg_2000_is_read(tmp_path):
    image, exif = blobs(0, (96, 64)), Image.Exif()
    image.save(tmp_path / "x.jp2")
    assert np.array_equal(read(tmp_path / "x.jp2"), image)
    exif[0x0112] = 6
    pillow_heif.register_heif_opener()
    image.save(tmp_path / "x.heic", exif=exif.tobytes(), quality=95, chroma=444)
    assert np.abs(read(tmp_path / "x.heic") - np.rot90(np.asarray(image), -1)).mean() < 4


@pytest.mark.parametrize(("module", "extra"), [("pydicom", "dicom"), ("pillow_heif", "heic")])
def test_a_missing_extra_is_named(module, extra, tmp_path, monkeypatch):
    dicom(tmp_path / "x.dicom", np.zeros((4, 4), np.uint16))
    pillow_heif.from_pillow(blobs(0)).save(tmp_path / "x.heic")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PinetError, match=rf"pinet-timm\[{extra}\]"):
        read(tmp_path / f"x.{extra}")


@pytest.mark.parametrize("name", ["x.tif", "x.gif", "x.webp", "x.png", "x.dcm"])
def test_a_stack_is_not_cut_to_its_first_page(name, tmp_path):
    if name == "x.dcm":
        dicom(tmp_path / name, np.zeros((3, 8, 8), np.uint16))
    else:
        blobs(0).save(tmp_path / name, save_all=True, append_images=[blobs(1), blobs(2)])
    with pytest.raises(PinetError, match=f"{name}: it holds 3 pages"):
        read(tmp_path / name)


def test_a_tiffs_preview_is_no_second_page(tmp_path):
    blobs(0).save(tmp_path / "x.tif", save_all=True, append_images=[blobs(0, (12, 12))])
    assert np.array_equal(read(tmp_path / "x.tif"), blobs(0))


def test_a_raw_file_is_named_and_not_read_as_its_preview(tmp_path):
    for name in ("a/1.dng", "b/2.NEF", "b/2.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        blobs(0).save(tmp_path / name, "TIFF")
    data = load_data(tmp_path)
    assert list(data.passed_over) == ["b/2.NEF"]
    with pytest.raises(PinetError, match=r"a/1\.dng: \.dng files are not read"):
        decode(data.photos[0])
