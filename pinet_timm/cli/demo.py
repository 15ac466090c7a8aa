"""Draw a small data set, train on it, evaluate, and write a page of explanations."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.cli.scores import say_scores


def add_arguments(parser: ArgumentParser) -> None:
    options.add_output(parser)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a timm backbone (default: %(default)s)")


def run(args: Namespace) -> None:
    figures, page = pinet_timm.demo(args.output, args.model, args.overwrite)
    say_scores(figures)
    options.say(f"\nOpen {page}")
