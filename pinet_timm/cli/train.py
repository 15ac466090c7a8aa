"""Train a prototype classifier, and save it as a timm model folder."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.methods.recipes import RECIPES, Recipe


def add_arguments(parser: ArgumentParser) -> None:
    options.add_data(parser)
    about = "a timm name, or a run folder or Hub id to fine-tune (default: %(default)s)"
    parser.add_argument("--model", metavar="NAME_OR_MODEL", default="pinet_resnet34.tv_in1k", help=about)
    options.add_output(parser, model=True)
    parser.add_argument("--resume", action="store_true", help="go on with the run in --output")
    parser.add_argument("--recipe", choices=RECIPES, help="default: default, or the kind that a trained model has")
    parser.add_argument("--crop", choices=("box", "none"), help="box trains on the data's box crops")
    parser.add_argument("--img-size", metavar="N", type=int, help="default: 224, or a fixed-size backbone's own")
    parser.add_argument("--group-by", metavar="NAME", help="a column, or 'folder', whose groups a split keeps whole")
    parser.add_argument("--no-pretrained", action="store_true", help="start the backbone from random weights")
    options.add_data_name(parser)
    options.add_seed(parser)
    options.add_precision(parser, "auto")
    options.add_skip(parser)
    parser.add_argument("--accumulate", metavar="N", type=int, default=1, help="cut each batch into N, to save memory")
    parser.add_argument("--cache-mb", metavar="N", type=int, help="memory for decoded photos (default: 1024)")
    parser.add_argument("--checkpoint-seconds", metavar="N", type=float, help="time between checkpoints (default: 60)")
    parser.add_argument("--log-with", metavar="TRACKER", help="an Accelerate tracker, such as tensorboard")

    group = parser.add_argument_group("recipe settings", "Each overrides the recipe's. Shown: the default recipe's.")
    for setting in fields(Recipe):
        kind, choices = type(setting.default), setting.metadata["choices"]
        how: dict[str, Any] = {"type": kind, "metavar": "N"}
        how = {"action": BooleanOptionalAction} if kind is bool else {"choices": choices} if choices else how
        about = f"{setting.metadata['help']} ({setting.default})"
        group.add_argument("--" + setting.name.replace("_", "-"), help=about, **how)


def run(args: Namespace) -> None:
    names = [setting.name for setting in fields(Recipe)]
    names += ["seed", "crop", "img_size", "precision", "accumulate", "resume", "overwrite", "skip_unreadable"]
    names += ["cache_mb", "checkpoint_seconds", "log_with", "data_name"]
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    data = options.data_of(args)
    pinet_timm.train(data, args.model, args.output, args.recipe, pretrained=not args.no_pretrained, **given)
    options.say(args.output)
