"""Runs recipes and a plain fine-tune with Grad-CAM on each of several data sets, and prints one table.

    python -m benchmarks.fields tiles steel ultrasound leaves --output runs/fields --seeds 0 1 2

What is finished is skipped. A set whose photos all have a box, as CUB's do, is cropped to them.
"""

import argparse
import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import pinet_timm
from benchmarks.grid import run
from benchmarks.report import hardware, markdown

_FIGURES = ("balanced_accuracy", "on_target", "on_target_chance", "inside", "outside", "seconds")


def _row(results: list[dict[str, Any]]) -> list[str]:
    """The mean of each figure over the seeds' results."""
    figures = [result["scores"] | {"seconds": result.get("seconds")} for result in results]
    columns = ([one[name] for one in figures if one.get(name) is not None] for name in _FIGURES)
    return [f"{fmean(column):.1f}" if column else "" for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", default=["default", "linear,rate=1e-3"], help="as in benchmarks.grid")
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--classes", type=int, help="keep at most this many classes of each set, the first ones")
    parser.add_argument("--quick", action="store_true", help="leave out inside and outside")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    rows = []
    for source in args.data:
        data = pinet_timm.load_data(source)
        name = data.name
        if args.classes and len(data.classes) > args.classes:
            data, name = data.only(data.classes[: args.classes]), f"{name}_1-{args.classes}"
        crop = "box" if all(photo.box for photo in data.photos) else "none"
        for recipe in args.recipes:
            cell = {"data": name, "crop": crop, "backbone": args.backbone, "recipe": recipe, "epochs": None}
            folder = args.output / name / args.backbone
            results = [
                run(data, cell | {"seed": seed}, folder / f"{recipe}_s{seed}", args.quick, False) for seed in args.seeds
            ]
            rows.append([name, recipe, *_row(results)])
    print(markdown(["set", "recipe", *_FIGURES], rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
