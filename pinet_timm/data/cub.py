"""The CUB-200-2011 layout, with boxes, parts and masks where present."""

from collections import defaultdict
from pathlib import Path

from pinet_timm.data.photos import Data, Photo
from pinet_timm.errors import PinetError


def is_cub(root: Path) -> bool:
    return (root / "images.txt").is_file() and (root / "image_class_labels.txt").is_file()


def _lines(path: Path) -> list[tuple[str, str]]:
    """Return each line's id and the rest of it. An absent file has no lines."""
    lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    return [(key, rest.strip()) for key, rest in (line.split(maxsplit=1) for line in lines if line.strip())]


def read_cub(root: Path, name: str) -> Data:
    try:
        return _read(root, name)
    except PinetError:
        raise
    except (KeyError, ValueError) as error:
        raise PinetError(f"The CUB text files in {root} are incomplete or do not agree ({error!r}).") from error


def _read(root: Path, name: str) -> Data:
    classes, labels, in_train, boxes = (
        dict(_lines(root / f"{file}.txt"))
        for file in ("classes", "image_class_labels", "train_test_split", "bounding_boxes")
    )
    parts = defaultdict(list)
    for key, rest in _lines(root / "parts" / "part_locs.txt"):
        parts[key].append([float(value) for value in rest.split()])
    # The masks come as a separate download, which people unpack inside the data set or beside it.
    masks = next((path for path in (root / "segmentations", root.parent / "segmentations") if path.is_dir()), None)

    photos = []
    for key, file in _lines(root / "images.txt"):
        file = file.replace("\\", "/")
        box = None
        if boxes:
            x, y, width, height = map(float, boxes[key].split())
            box = (x, y, x + width, y + height)
        mask = (masks / file).with_suffix(".png") if masks else None
        photos.append(
            Photo(
                name=file,
                source=root / "images" / file,
                label=classes[labels[key]],
                split={"1": "train", "0": "test"}[in_train[key]] if in_train else None,
                box=box,
                parts=[part[1:] for part in sorted(parts[key])] or None,
                masks=(mask,) if mask and mask.is_file() else (),
            )
        )
    return Data(name, photos, list(classes.values()))
