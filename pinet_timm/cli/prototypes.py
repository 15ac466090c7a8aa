"""Write the atlas: every prototype's source, nearest photos, weight and faults."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.cli.explain import add_source_names


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_output(parser)
    add_source_names(parser)


def run(args: Namespace) -> None:
    given = {"source_names": args.source_names, "overwrite": args.overwrite}
    options.say(pinet_timm.atlas(args.model, options.data_of(args), args.output, **given))
