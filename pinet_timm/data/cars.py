"""The Stanford Cars layout: `cars_train/`, `cars_test/` and the development kit's annotation files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from pinet_timm.data.files import list_images
from pinet_timm.data.photos import Data, Photo
from pinet_timm.errors import PinetError

_ANNOTATIONS = {"train": "cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}


def _find(root: Path, name: str) -> Path | None:
    return next(
        (path for folder in ("", "devkit", "car_devkit/devkit") if (path := root / folder / name).is_file()), None
    )


def is_cars(root: Path) -> bool:
    return _find(root, "cars_meta.mat") is not None


def read_cars(root: Path, name: str) -> Data:
    from scipy.io import loadmat

    classes = [str(label) for label in loadmat(_find(root, "cars_meta.mat"), simplify_cells=True)["class_names"]]
    photos: list[Photo] = []
    for split, file in _ANNOTATIONS.items():
        folder, annotations = root / f"cars_{split}", _find(root, file)
        if not folder.is_dir() or annotations is None:
            continue
        present = {path.name: path for path in list_images(folder)}
        photos += _whole_if_cropped(
            [
                Photo(
                    name=f"{folder.name}/{row['fname']}",
                    source=present[row["fname"]],
                    label=classes[int(row["class"]) - 1],
                    split=split,
                    # MATLAB counts from 1 and includes both ends.
                    box=(int(row["bbox_x1"]) - 1, int(row["bbox_y1"]) - 1, int(row["bbox_x2"]), int(row["bbox_y2"])),
                )
                for row in loadmat(annotations, simplify_cells=True)["annotations"]
                if row["fname"] in present
            ]
        )
    if not photos:
        raise PinetError(f"{root} has the Stanford Cars annotations, but no photos in cars_train/ or cars_test/.")
    return Data(name, photos, classes)


def _whole_if_cropped(photos: list[Photo]) -> list[Photo]:
    """Some copies hold the crops under the originals' names. Most boxes then overhang, and all must be ignored."""
    sizes = {}
    for photo in photos:
        with suppress(OSError), Image.open(str(photo.source)) as image:  # the check before training reports it
            sizes[photo] = image.size
    overhang = sum(
        photo.box is not None and (photo.box[2] > width + 1 or photo.box[3] > height + 1)
        for photo, (width, height) in sizes.items()
    )
    if overhang <= len(sizes) / 2:
        return photos
    return [replace(photo, box=(0, 0, *sizes.get(photo, (1, 1)))) for photo in photos]
