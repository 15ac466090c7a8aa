"""How far simulated ratings repair a trained model, and how fast.

    python -m benchmarks.repair RUN CUB20 --output runs/repair --trials 500 100 500-noisy --speed

RUN is trained on whole photos. In a noisy trial, a fifth of the ratings are off by one. Finished trials are skipped.
"""

import argparse
import csv
import json
import logging
import random
from pathlib import Path

import torch

import pinet_timm
from benchmarks.report import hardware, markdown, race, seconds
from pinet_timm.data.photos import Data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement import repair
from pinet_timm.refinement.judging import Judge
from pinet_timm.refinement.ratings import read_ratings
from pinet_timm.refinement.selection import class_sample
from pinet_timm.runs import store
from pinet_timm.runs.folder import REPORT_DATA


def ratings_for(trial: str, run: Path, data: Data, output: Path) -> Path:
    count, _, noisy = trial.partition("-")
    file = output / f"{trial}.csv"
    if not file.exists():
        pinet_timm.simulate_ratings(run, data, file, int(count))
        if noisy:
            header, *rows = csv.reader(file.read_text("utf-8").splitlines())
            lots, column = random.Random(0), header.index("rating")
            for row in lots.sample(rows, len(rows) // 5):
                near = [int(row[column]) + step for step in (-1, 1)]
                row[column] = str(lots.choice([rating for rating in near if 1 <= rating <= 5]))
            with file.open("w", encoding="utf-8", newline="") as handle:
                csv.writer(handle).writerows([header, *rows])
    return file


def quality(trial: str, run: Path, data: Data, output: Path) -> list[str]:
    if not (output / trial / REPORT_DATA).exists():
        pinet_timm.refine(run, data, output / trial, ratings_for(trial, run, data, output), overwrite=True)
    report = json.loads((output / trial / REPORT_DATA).read_text())
    before, *_, after = report["stages"].values()
    closed = 1 - (100 - after["activation_precision"]) / (100 - before["activation_precision"])
    changes = [f"{before[name]:.1f} to {after[name]:.1f}" for name in ("activation_precision", "accuracy", "distinct")]
    return [trial, f"{report['reward']['pair_accuracy']:.1f}", f"{closed:.0%}", *changes]


def speed(run: Path, data: Data, ratings: Path) -> str:
    """The plain version takes our steps and candidates, one prototype at a time, with a backbone pass for each."""
    model = pinet_timm.load_model(run)
    photos, _ = photos_to_learn_from(data, store.split_record(model))
    scanner = Scanner.for_data(model, photos, "auto")
    frozen, found = scanner.with_cache(), {}

    def ours() -> None:
        found["approval"] = Judge.fit(frozen, photos, read_ratings([ratings], model, photos), 0).approval(photos)
        found["actions"] = repair.repair(frozen, photos, found["approval"], 0)[1]  # type: ignore[assignment]

    def plain_step() -> None:
        z = torch.cat([z for _, z in scanner.exact().features(class_sample(scanner, photos)[0])])
        view = repair.ClassView(model.head, z, found["approval"][: len(z)].to(z))
        repair.reweighing_objective(view, model.bank()[:1].detach().requires_grad_()).sum().backward()

    total, (step,) = seconds(ours), race(3, plain_step)
    actions = list(dict(found["actions"]).values())
    plain = step * (len(actions) * repair.STEPS + actions.count("reselected") * repair.CANDIDATES)
    return (
        f"Reward fitting, reweighing and reselection of {len(model.bank())} prototypes: {total:.0f} s. "
        f"Plain, for the {len(actions)} that changed: {plain:.0f} s, or {plain / total:.0f}x as long. ({hardware()})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--trials", nargs="*", default=["500", "100", "500-noisy"])
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    data = pinet_timm.load_data(args.data)
    header = ["ratings", "pair accuracy", "gap closed", "activation precision", "accuracy", "distinct"]
    print(markdown(header, [quality(trial, args.run, data, args.output) for trial in args.trials]))
    if args.speed:
        print(speed(args.run, data, ratings_for("500", args.run, data, args.output)))


if __name__ == "__main__":
    main()
