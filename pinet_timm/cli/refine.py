"""Repair a model's prototypes from ratings (R3): reweigh, reselect and retrain."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.errors import listing


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--ratings", metavar="FILE", type=Path, nargs="+", action="extend", help="one or more raters' files"
    )
    source.add_argument("--reward", metavar="FILE", type=Path, help="an earlier refinement's reward.safetensors")
    options.add_output(parser, model=True)
    parser.add_argument("--no-retrain", action="store_true", help="stop before retraining (R2)")
    parser.add_argument("--epochs", metavar="N", type=int, help="of retraining (default: 4, or more on little data)")
    parser.add_argument("--force", action="store_true", help="go on although the ratings are not enough")
    options.add_seed(parser)
    options.add_precision(parser, "auto")


def run(args: Namespace) -> None:
    names = ("ratings", "reward", "epochs", "seed", "precision", "force", "overwrite")
    given = {name: getattr(args, name) for name in names}
    report = pinet_timm.refine(args.model, options.data_of(args), args.output, retrain=not args.no_retrain, **given)
    for warning in report["warnings"]:
        options.say(f"Warning: {warning}")
    if report["reward"].get("passed"):
        options.say(report["reward"]["verdict"])
    options.say("{changed} of {prototypes} prototypes changed, and {moved} look elsewhere.".format(**report["counts"]))
    if report["names_lost"]:
        options.say(f"These names no longer fit, and were removed: {listing(report['names_lost'], 20)}.")
    for stage, figures in report["stages"].items():
        options.say(f"\n{stage}")
        options.say_figures(figures)
    options.say(f"\nOpen {args.output / 'refinement.html'}")
