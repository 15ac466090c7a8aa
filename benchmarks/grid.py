"""Trains and scores a grid of recipes, backbones and seeds, skips what is finished, and writes the tables.

    python -m benchmarks.grid CUB_200_2011 --crop box --output runs/grid \
        --recipes paper evalprotopnet protopnet --backbones vgg16 resnet34.tv_in1k --seeds 0 1 2

A recipe may carry changes, as in `paper,guidance=false,schedule=cosine`.
The recipe `linear` is a plain fine-tuned classifier, whose one setting is its learning rate: `linear,rate=1e-3`.

`--paper` runs every cell of the PINet paper's Tables 1 to 4:

    python -m benchmarks.grid CUB_200_2011 stanford_cars --crop box --output runs/paper --paper
"""

import argparse
import itertools
import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

import pinet_timm
from benchmarks.finetune import PASSES, baseline
from benchmarks.tables import CNNS, METHODS, UNGUIDED, VITS, tables
from pinet_timm import runtime
from pinet_timm.data.photos import Data
from pinet_timm.methods.recipe import Recipe


def _settings(changes: list[str]) -> dict[str, Any]:
    pairs = (change.split("=") for change in changes)
    return {name: text if isinstance(getattr(Recipe, name, None), str) else json.loads(text) for name, text in pairs}


def thinned(data: Data, counts: Sequence[int]) -> Data:
    """With each class's first few training photos, `counts` taken in turn, and every other photo."""
    kept = [photo for photo in data.photos if photo.split not in ("train", None)]
    for name, count in zip(data.classes, itertools.cycle(counts)):
        kept += data.only([name]).split("train", None)[:count]
    return Data(data.name, kept, data.classes)


def paper_cells(backbones: Sequence[str], has_parts: bool) -> list[tuple[str, str]]:
    """The backbone and recipe of each run behind the paper's tables. Data without part labels gives Table 2 alone."""
    cells = []
    for backbone in backbones:
        if not backbone.startswith("vit"):
            cells += [(backbone, recipe) for recipe in METHODS]
            cells += [(backbone, f"paper,{UNGUIDED}")] if has_parts else []
        elif has_parts:
            cells.append((backbone, "paper"))
    return cells


def with_changes(recipe: str, changes: Sequence[str]) -> str:
    """The recipe's own changes come last, so that they win, and so that an ablation's name extends its recipe's."""
    name, *own = recipe.split(",")
    return recipe if name == "linear" else ",".join([name, *changes, *own])


def run(data: Data, cell: dict[str, Any], folder: Path, quick: bool, uncertain: bool) -> dict[str, Any]:
    """Train and score one cell in `folder`, as far as that is not done. Returns its result."""
    file = folder.with_name(folder.name + ".json")
    result = json.loads(file.read_text()) if file.exists() else dict(cell)
    recipe, *changes = cell["recipe"].split(",")
    if recipe == "linear":
        if "scores" not in result:
            passes = cell["epochs"] or PASSES
            result |= baseline(data, cell["backbone"], cell["crop"], cell["seed"], passes, **_settings(changes))
    else:
        settings = _settings(changes) | ({"epochs": cell["epochs"]} if cell["epochs"] else {})
        if not (folder / "config.json").exists():
            start = time.perf_counter()
            pinet_timm.train(
                data, cell["backbone"], folder, recipe, seed=cell["seed"], crop=cell["crop"], resume=True, **settings
            )
            result |= {"seconds": round(time.perf_counter() - start), "threads": torch.get_num_threads()}
        if "scores" not in result or not (quick or "accuracy_jpeg" in result["scores"]):
            result["scores"] = pinet_timm.evaluate(folder, data, quick=quick)
            pinet_timm.record_results(folder, result["scores"], cell["data"])
        if (
            uncertain
            and "uncertain" not in result
            and vars(pinet_timm.get_recipe(recipe, **settings)).get("uncertainty")
        ):
            result["uncertain"] = pinet_timm.evaluate(folder, data, quick=True, uncertain=True)
    if runtime.processes().is_main_process:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result, indent=1))
    return result


def run_all(data: Data, args: argparse.Namespace) -> None:
    name = data.name
    if args.classes:
        data = data.only(data.classes[args.classes[0] - 1 : args.classes[1]])
        name += "_{}-{}".format(*args.classes)
    if args.photos:
        data = thinned(data, args.photos)
        name += "_photos-" + "-".join(map(str, args.photos))
    has_parts = any(photo.parts for photo in data.photos)
    if args.paper:
        cells = paper_cells(args.backbones or CNNS + VITS, has_parts)
    else:
        cells = list(itertools.product(args.backbones or ["resnet34.tv_in1k"], args.recipes))
    for (backbone, given), seed in itertools.product(cells, args.seeds):
        recipe = with_changes(given, args.set)
        cell = {
            "data": name,
            "crop": args.crop,
            "backbone": backbone,
            "recipe": recipe,
            "epochs": args.epochs,
            "seed": seed,
        }
        folder = args.output / f"{name}_{args.crop}" / backbone / f"{recipe}_e{args.epochs or ''}_s{seed}"
        run(data, cell, folder, args.quick, args.uncertain or (args.paper and has_parts and backbone not in VITS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="CUB or Cars folders, or any other data sets")
    parser.add_argument("--output", type=Path, required=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--recipes", nargs="+", default=["default"])
    which.add_argument("--paper", action="store_true", help="the recipes and backbones of the paper's Tables 1 to 4")
    parser.add_argument("--backbones", nargs="+", help="default: resnet34.tv_in1k, or with --paper its eight")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="changes to every recipe")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--epochs", type=int, help="in place of each recipe's own")
    parser.add_argument("--crop", choices=["box", "none"], default="none")
    parser.add_argument("--classes", nargs=2, type=int, metavar=("FIRST", "LAST"), help="counted from 1")
    parser.add_argument("--photos", nargs="+", type=int, help="training photos a class; several counts take turns")
    parser.add_argument("--quick", action="store_true", help="leave out JPEG, blur, brightness and faithfulness")
    parser.add_argument("--uncertain", action="store_true", help="also score the uncertain prototypes (Table 3)")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    for source in args.data:
        run_all(pinet_timm.load_data(source), args)
    if runtime.processes().is_main_process:
        text = tables([json.loads(file.read_text()) for file in sorted(args.output.glob("*/*/*.json"))])
        (args.output / "tables.md").write_text(text)
        print(text)


if __name__ == "__main__":
    main()
