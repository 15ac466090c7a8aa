"""Which files are photos, and how each format is opened."""

import importlib
import io
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".gif", ".ppm", ".pgm"}
SUFFIXES |= {".pbm", ".pnm", ".tga", ".jp2", ".j2k", ".jpx", ".jpf", ".heic", ".heif", ".hif", ".dcm", ".dicom", ".jxl"}
# Raw camera files, slides and volumes. Many are TIFF files inside, of which Pillow would read only the preview.
UNSUPPORTED = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw", ".raw", ".psd", ".exr"}
UNSUPPORTED |= {".svs", ".ndpi", ".mrxs", ".czi", ".nd2", ".lif", ".lsm", ".nii", ".nii.gz", ".mha", ".nrrd", ".fits"}
UNSUPPORTED |= {".crw", ".nrw", ".sr2", ".rwl", ".x3f", ".3fr", ".iiq", ".hdr", ".pcx", ".vsi", ".scn", ".mhd"}
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")


def suffix_of(path: PurePath) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def open_image(content: bytes) -> Image.Image:
    """Open a file that holds one photo. Where the format allows it, the pixels are not decoded yet."""
    if is_dicom(content):
        return _open_dicom(content)
    if content[4:8] == b"ftyp" and content[8:12] in _HEIC_BRANDS and b"avif" not in content[:40]:
        _extra("pillow_heif", "HEIC", "heic").register_heif_opener()
    image = Image.open(io.BytesIO(content))
    # A phone's further pictures are depth and gain maps, and a TIFF's smaller pages are its previews.
    if image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False):
        size = image.size
        _refuse_stack(sum(page.width >= size[0] for page in ImageSequence.Iterator(image)))
        return Image.open(io.BytesIO(content))
    return image


def _refuse_stack(pages: int) -> None:
    if pages > 1:
        raise ValueError(f"it holds {pages} pages or frames. Save the one that you mean as a file of its own")


def _extra(module: str, what: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(
            f"{what} needs the extra pinet-timm[{extra}]: pip install {module.replace('_', '-')}"
        ) from error


def _open_dicom(content: bytes) -> Image.Image:
    """Return the pixels as a viewer shows them, in a new image that has none of the file's tags."""
    pydicom = _extra("pydicom", "DICOM", "dicom")
    try:
        scan = pydicom.dcmread(io.BytesIO(content))
        frames = int(scan.get("NumberOfFrames") or 1)
        shown = _as_shown(scan, pydicom.pixels) if frames == 1 else None
    except Exception as error:  # pydicom raises many types, and its messages may quote tags.
        raise ValueError("this DICOM file is damaged, has no picture, or has a compression that is not read") from error
    _refuse_stack(frames)
    return Image.fromarray(np.asarray(shown))


def _as_shown(scan: Any, pixels: Any) -> np.ndarray:
    stored, kind = scan.pixel_array, scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, scan)
        return (stored >> 8 * (stored.itemsize - 1)).astype(np.uint8)
    if stored.ndim == 3:
        return (stored >> max(scan.BitsStored - 8, 0)).astype(np.uint8)
    values = pixels.apply_modality_lut(stored, scan)
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            values, (black, white) = (pixels.apply_windowing(one, scan) for one in (values, np.array([-1e12, 1e12])))
    elif scan.get("VOILUTSequence"):
        values, black = pixels.apply_voi_lut(values.round().astype(int), scan), 0
        white = 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
    else:  # With no window, the values join the data set's one scale, as those of any deep photo do.
        if kind == "MONOCHROME1":
            values = pixels.apply_modality_lut(
                (0 if scan.PixelRepresentation else 2**scan.BitsStored) - 1 - stored, scan
            )
        if stored.dtype == np.uint8 and (values == values.astype(np.uint8)).all():
            return values.astype(np.uint8)
        return values.astype(np.int32 if (values == values.round()).all() else np.float32)
    shares = (values - black) / (white - black)
    return (255 * (1 - shares if kind == "MONOCHROME1" else shares)).round().clip(0, 255).astype(np.uint8)
