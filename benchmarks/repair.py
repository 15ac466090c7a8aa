"""How far simulated ratings repair a trained model, and how fast.

    python -m benchmarks.repair RUN DATA --output runs/repair --trials 500 100 40 100-noisy 100-random --speed

RUN is trained on whole photos. In a noisy trial, a fifth of the ratings are off by one, and in a random one they are
drawn by lot. Each seed rates other highlights. Finished trials are skipped.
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
from pinet_timm.refinement.ratings import RUBRIC, read_ratings
from pinet_timm.refinement.selection import class_sample
from pinet_timm.refinement.verdicts import Verdicts
from pinet_timm.runs import store
from pinet_timm.runs.folder import REPORT_DATA


def ratings_for(trial: str, seed: int, run: Path, data: Data, output: Path) -> Path:
    count, _, kind = trial.partition("-")
    file = output / f"{trial}-seed{seed}.csv"
    if not file.exists():
        pinet_timm.simulate_ratings(run, data, file, int(count), seed)
        if kind:
            header, *rows = csv.reader(file.read_text("utf-8").splitlines())
            lots, column = random.Random(seed), header.index("rating")
            for row in rows if kind == "random" else lots.sample(rows, len(rows) // 5):
                near = [rating for rating in RUBRIC if kind == "random" or abs(rating - int(row[column])) == 1]
                row[column] = str(lots.choice(near))
            with file.open("w", encoding="utf-8", newline="") as handle:
                csv.writer(handle).writerows([header, *rows])
    return file


def quality(trial: str, seed: int, run: Path, data: Data, output: Path) -> list[str]:
    folder, ratings = output / f"{trial}-seed{seed}", ratings_for(trial, seed, run, data, output)
    if not (folder / REPORT_DATA).exists():
        try:
            pinet_timm.refine(run, data, folder, ratings, seed=seed, overwrite=True)
        except pinet_timm.PinetError as refusal:
            return [trial, str(seed), str(refusal), "", "", ""]
    report = json.loads((folder / REPORT_DATA).read_text())
    before, *_, after = report["stages"].values()
    closed = 1 - (100 - after["activation_precision"]) / (100 - before["activation_precision"])
    changes = [f"{before[name]:.1f} to {after[name]:.1f}" for name in ("activation_precision", "accuracy")]
    return [trial, str(seed), f"{report['reward']['pair_accuracy']:.1f}", f"{closed:.0%}", *changes]


def speed(run: Path, data: Data, ratings: Path) -> str:
    """The plain version takes our steps and candidates, one prototype at a time, with a backbone pass for each."""
    model = pinet_timm.load_model(run)
    photos, _ = photos_to_learn_from(data, store.split_record(model))
    scanner = Scanner.for_data(model, photos, "auto")
    frozen, found = scanner.with_cache(), {}

    def ours() -> None:
        judge, rated = Judge.beside(frozen, photos, 0), read_ratings([ratings], model, photos)
        verdicts = Verdicts.of(frozen, rated, judge.learn(frozen, rated).support)
        found["approval"] = judge.approval(photos)
        found["actions"] = repair.repair(frozen, photos, found["approval"], verdicts, 0)[1]  # type: ignore[assignment]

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
    parser.add_argument("--trials", nargs="*", default=["500", "100", "40", "100-noisy", "100-random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    data = pinet_timm.load_data(args.data)
    header = ["ratings", "seed", "pair accuracy", "gap closed", "activation precision", "accuracy"]
    rows = [quality(trial, seed, args.run, data, args.output) for trial in args.trials for seed in args.seeds]
    print(markdown(header, rows))
    if args.speed:
        print(speed(args.run, data, ratings_for("500", 0, args.run, data, args.output)))


if __name__ == "__main__":
    main()
