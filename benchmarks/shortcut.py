"""Plants a shortcut in the demo data, and repairs the model that learns it.

    python -m benchmarks.shortcut --output runs/shortcut

A tag lies in a corner of one class's training pictures. In the test pictures it lies on every other class instead.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

import pinet_timm
from benchmarks.report import markdown
from pinet_timm.data.photos import Data


def plant_tag(data: Data, label: str) -> None:
    for photo in data.photos:
        if (photo.label == label) == (photo.split == "train"):
            image = Image.open(str(photo.source))
            pen, unit = ImageDraw.Draw(image), image.width / 100
            for inset, colour in ((0, "black"), (3, "white"), (6, "magenta")):
                pen.rectangle([unit * (2 + inset)] * 2 + [unit * (22 - inset)] * 2, colour)
            image.save(str(photo.source))


def accuracies(output: Path, ratings: int = 200, **training: Any) -> dict[str, float]:
    """Each model's accuracy on the pictures with the tag swapped."""
    clean, tagged = (pinet_timm.draw_creatures(output / name, test=25) for name in ("clean", "tagged"))
    data = pinet_timm.load_data(tagged)
    plant_tag(data, data.classes[0])
    pinet_timm.train(clean, output=output / "innocent", resume=True, **training)
    pinet_timm.train(tagged, output=output / "misled", resume=True, **training)
    pinet_timm.simulate_ratings(output / "misled", tagged, output / "ratings.csv", ratings)
    pinet_timm.refine(output / "misled", tagged, output / "repaired", output / "ratings.csv", overwrite=True)
    names = ("innocent", "misled", "repaired")
    return {name: pinet_timm.evaluate(output / name, tagged, quick=True)["accuracy"] for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--recipe", default="evalprotopnet")
    parser.add_argument("--epochs", type=int, default=24)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    found = accuracies(args.output, model=args.model, recipe=args.recipe, epochs=args.epochs, batch_size=16)
    print(markdown(["model", "accuracy, tag swapped"], ([name, f"{value:.0f}"] for name, value in found.items())))


if __name__ == "__main__":
    main()
