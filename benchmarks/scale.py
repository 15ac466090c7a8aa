"""Runs each command on 20 classes and on ten times as many, and prints how time and memory grow.

    python -m benchmarks.scale CUB20 --model resnet34.tv_in1k --epochs 1

Both sets have 60 photos a class, made from CUB20 by recolouring and mirroring. They serve for timing only.
"""

import argparse
import tempfile
from collections import defaultdict
from itertools import cycle, permutations, product
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

import pinet_timm
from benchmarks.report import command, hardware, markdown
from pinet_timm.data.photos import Data

_PER_SPLIT = 30


def widen(data: Data, folder: Path, times: int) -> Path:
    """A folder in the CUB layout with `times` copies of each class, up to 12, each in a look of its own."""
    tables: dict[str, list[str]] = defaultdict(list)
    looks = list(product((False, True), permutations(range(3))))[:times]
    for label, (name, (mirrored, order)) in enumerate(product(data.classes, looks), 1):
        (folder / "images" / f"{label:03}").mkdir(parents=True)
        tables["classes"].append(f"{label} {label:03}")
        for split in ("train", "test"):
            for turn, photo in zip(range(_PER_SPLIT), cycle(data.only([name]).split(split))):
                key, image = len(tables["images"]) + 1, Image.open(str(photo.source)).convert("RGB")
                bands = (ImageOps.mirror(image) if mirrored else image).split()
                # Grey photos and repeats would be exact copies, which count once.
                image = Image.merge("RGB", [bands[band] for band in order])
                image.save(folder / f"images/{label:03}/{key}.jpg", quality=50 + turn + label % times)
                x0, y0, x1, y1 = photo.box or (0, 0, *image.size)
                tables["images"].append(f"{key} {label:03}/{key}.jpg")
                tables["image_class_labels"].append(f"{key} {label}")
                tables["train_test_split"].append(f"{key} {int(split == 'train')}")
                tables["bounding_boxes"].append(
                    f"{key} {image.width - x1 if mirrored else x0} {y0} {x1 - x0} {y1 - y0}"
                )
                for part, (x, y, seen) in enumerate(photo.parts or (), 1):
                    tables["parts/part_locs"].append(
                        f"{key} {part} {image.width - x if mirrored else x} {y} {int(seen)}"
                    )
    (folder / "parts").mkdir()
    for table, lines in tables.items():
        (folder / f"{table}.txt").write_text("\n".join(lines) + "\n")
    return folder


def commands(work: Path, output: Path, training: list[Any]) -> dict[str, list[Any]]:
    """Each command's arguments. `work` holds what later commands read: the data, the model and the ratings."""
    data, run, ratings = work / "data", work / "run", work / "ratings.csv"
    return {
        "inspect": [data],
        "train": [data, "--output", run, "--overwrite", *training],
        "evaluate": [run, data, "--quick"],
        "crossval": [data, "--folds", 2, "--quick", "--output", output / "folds", *training],
        "predict": [run, data / "images"],
        "explain": [run, *sorted((data / "images").iterdir())[::20], "--output", output / "page"],
        "prototypes": [run, data, "--output", output / "atlas"],
        "prune": [run, data, "--output", output / "pruned"],
        "edit": [run, data, "--drop", 0, "--output", output / "edited"],
        "rate": [run, data, "--ratings", ratings, "--simulate", 500],
        "refine": [run, data, "--ratings", ratings, "--output", output / "refined", "--epochs", 1],
        "export": [run, "--onnx", output / "model.onnx"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="most need train first, and refine needs rate")
    parser.add_argument("--work", type=Path, help="keep the sets, models and ratings here, for a later --only")
    args, training = parser.parse_known_args()
    data, found = pinet_timm.load_data(args.data), defaultdict(list)
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as output:
            work = (args.work or Path(output)) / f"{times}x"
            if not (work / "data").exists():
                widen(data, work / "data", times)
            for name, arguments in commands(work, Path(output), training).items():
                if not args.only or name in args.only:
                    found[name].append(command(name, *arguments))
    rows = (
        [f"`{name}`", f"{small:.0f} s", f"{large:.0f} s", f"{large / small:.1f}x", f"{less:.1f} GB", f"{more:.1f} GB"]
        for name, ((small, less), (large, more)) in found.items()
    )
    print(hardware(), end="\n\n")
    print(markdown(["command", "time, 1x", "time, 10x", "growth", "memory, 1x", "memory, 10x"], rows))


if __name__ == "__main__":
    main()
