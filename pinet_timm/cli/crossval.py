"""Train and test on each of K folds, so that every photo is scored by a model that has not seen it."""

import inspect
from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options, train
from pinet_timm.cli.explain import add_source_names
from pinet_timm.cli.review import add_max_error
from pinet_timm.cli.scores import say_scores


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--folds", metavar="K", type=int, default=5, help="how many models to train (default: 5)")
    parser.add_argument("--quick", action="store_true", help="leave out JPEG, blur, brightness and faithfulness")
    add_max_error(parser)
    add_source_names(parser)
    train.add_arguments(parser)
    parser.usage = "%(prog)s DATA --folds K --output DIR [options]"
    output = parser._option_string_actions["--output"]
    output.metavar, output.help = "DIR", "the folder for the page, the figures and each fold's model"


def run(args: Namespace) -> None:
    # Whatever `train` takes is passed on, so that a new flag of its own needs no mention here.
    taken = {*train.all_settings(), *inspect.signature(pinet_timm.train).parameters}
    taken |= {"folds", "quick", "max_error", "source_names"}
    given = {name: value for name, value in vars(args).items() if name in taken and value is not None}
    say_scores(pinet_timm.crossval(**given | {"data": options.data_of(args)}, pretrained=not args.no_pretrained))
    options.say(f"\nOpen {args.output / 'index.html'}")
