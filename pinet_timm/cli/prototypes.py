"""Write the atlas: every prototype's source, nearest photos, weight and faults."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_output(parser)


def run(args: Namespace) -> None:
    options.say(pinet_timm.atlas(args.model, options.data_of(args), args.output, overwrite=args.overwrite))
