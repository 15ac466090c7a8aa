"""Plants a shortcut in the demo data, and undoes it in the model that learns it: by ratings, and by one edit.

    python -m benchmarks.shortcut --output runs/shortcut

A tag lies in a corner of one class's training pictures. In the test pictures it lies on every other class instead.
The person is simulated, both as the rater and as the reader of the atlas.
"""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

import pinet_timm
from benchmarks.report import markdown
from pinet_timm.data.photos import Data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.survey import Survey
from pinet_timm.runs.store import split_record

_TAG_END = 0.22  # as a share of the picture's side
_PINS = 3


def plant_tag(data: Data, label: str) -> None:
    for photo in data.photos:
        if (photo.label == label) == (photo.split == "train"):
            image = Image.open(str(photo.source))
            pen, unit = ImageDraw.Draw(image), image.width / 100
            for inset, colour in ((0, "black"), (3, "white"), (6, "magenta")):
                pen.rectangle([unit * (2 + inset)] * 2 + [unit * (100 * _TAG_END - inset)] * 2, colour)
            image.save(str(photo.source))


def edits_for(run: Path, data: Data) -> dict[str, Any]:
    """What a reader would do: drop the prototypes whose box mostly shows the tag, and pin the creature's parts."""
    model = pinet_timm.load_model(run)
    photos = [photo for photo in photos_to_learn_from(data, split_record(model))[0] if photo.label == data.classes[0]]
    survey, geometry = Survey.of(Scanner.for_data(model, photos), photos), model.geometry
    on_tag = (survey.centres[survey.cells.long()] < _TAG_END * geometry.frame + geometry.reach / 2).all(2)
    drop = [index for index in model.head.members[0] if on_tag[:, index].float().mean() > 0.5]
    places = [(photo, (photo.parts or [])[part]) for part, photo in enumerate(photos[:_PINS])]
    pins = [f"{photo.label}={photo.name}:{x},{y}" for photo, (x, y, visible) in places if visible]
    return {"drop": drop, "forbid": bool(drop), "pin": pins}


def accuracies(output: Path, ratings: int = 200, **training: Any) -> dict[str, float]:
    """Each model's accuracy on the pictures with the tag swapped, and the seconds that the edit took."""
    clean, tagged = pinet_timm.draw_creatures(output / "clean", test=25), output / "tagged"
    data = pinet_timm.load_data(tagged if tagged.exists() else pinet_timm.draw_creatures(tagged, test=25))
    plant_tag(data, data.classes[0])
    pinet_timm.train(clean, output=output / "innocent", resume=True, **training)
    pinet_timm.train(tagged, output=output / "misled", resume=True, **training)
    pinet_timm.simulate_ratings(output / "misled", tagged, output / "ratings.csv", ratings)
    pinet_timm.refine(output / "misled", tagged, output / "repaired", output / "ratings.csv", overwrite=True)
    edits, began = edits_for(output / "misled", data), time.perf_counter()
    pinet_timm.edit(output / "misled", tagged, output / "edited", overwrite=True, **edits)
    seconds, names = time.perf_counter() - began, ("innocent", "misled", "repaired", "edited")
    found = {name: pinet_timm.evaluate(output / name, tagged, quick=True)["accuracy"] for name in names}
    return found | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--recipe", default="evalprotopnet")
    parser.add_argument("--epochs", type=int, default=24)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    found = accuracies(args.output, model=args.model, recipe=args.recipe, epochs=args.epochs, batch_size=16)
    seconds = found.pop("seconds")
    print(markdown(["model", "accuracy, tag swapped"], ([name, f"{value:.0f}"] for name, value in found.items())))
    print(f"The edit took {seconds:.0f} s.")


if __name__ == "__main__":
    main()
