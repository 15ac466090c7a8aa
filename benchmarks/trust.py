"""Whether trained models' probabilities and flags keep their promises, on their test photos and on other sets.

    python -m benchmarks.trust DATA RUN...

DATA holds one folder a data set, and each RUN is named after the set that it was trained on.
"""

import argparse
import random
from pathlib import Path

import numpy as np

import pinet_timm
from benchmarks.report import markdown
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.selection import photos_to_score
from pinet_timm.evaluation.classification import calibration_error
from pinet_timm.runs.store import split_record

_STRANGERS = 30  # from each other set


def strangers(own: Data, sets: list[Data]) -> list[Photo]:
    """Photos of every set that shares no class with `own`."""
    others = [data for data in sets if set(data.classes).isdisjoint(own.classes)]
    return [photo for data in others for photo in random.Random(0).sample(data.photos, _STRANGERS)]


def figures(run: Path, data: Data, sets: list[Data]) -> dict[str, float]:
    model = pinet_timm.load_model(run)
    photos = photos_to_score(data, [split_record(model)])
    known = pinet_timm.predict(model, photos, precision="fp32")
    strange = pinet_timm.predict(model, strangers(data, sets), already_cropped=True)
    correct = np.array([one.label == photo.label for one, photo in zip(known, photos)])
    passed = np.array([not one.needs_review for one in known])
    error, by_chance = calibration_error(np.array([one.probability for one in known]), correct)
    return {
        "held-out cases": model.record.calibration.get("cases", 0),
        "test photos": len(photos),
        "accuracy": 100 * correct.mean(),
        "calibration error": error,
        "by chance": by_chance,
        "needs review": 100 - 100 * passed.mean(),
        "error when passed": 100 * (~correct[passed]).mean() if passed.any() else np.nan,
        "known flagged": 100 * sum(bool(one.unfamiliar) for one in known) / len(known),
        "other sets flagged": 100 * sum(bool(one.unfamiliar) for one in strange) / len(strange),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--others", metavar="SET", nargs="+", default=[], help="further sets to draw strangers from")
    args = parser.parse_args()
    names = dict.fromkeys([*(run.name for run in args.runs), *args.others])
    if len(names) < 2:
        parser.error("give runs of two sets or more, or --others")
    sets = {name: pinet_timm.load_data(args.data / name) for name in names}
    rows = {run.name: figures(run, sets[run.name], list(sets.values())) for run in args.runs}
    titles = list(rows[args.runs[0].name])
    rows["mean"] = {title: float(np.nanmean([row[title] for row in rows.values()])) for title in titles}
    cells = ([name, *(f"{round(value, 1):g}" for value in row.values())] for name, row in rows.items())
    print(markdown(["set", *titles], cells))


if __name__ == "__main__":
    main()
