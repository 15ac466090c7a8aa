"""Drop duplicate and useless prototypes, and report accuracy before and after."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_output(parser, model=True)
    parser.add_argument("--keep", metavar="SHARE", type=float, help="keep this share, whatever it costs")


def run(args: Namespace) -> None:
    data = options.data_of(args)
    options.say_figures(pinet_timm.prune(args.model, data, args.output, keep=args.keep, overwrite=args.overwrite))
