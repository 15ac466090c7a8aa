"""Rate prototypes' heat maps from 1 to 5, on a page served to this machine only."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument(
        "--ratings", metavar="FILE", type=Path, required=True, help="the CSV file to start or go on with"
    )
    parser.add_argument("--count", metavar="N", type=int, default=200, help="ratings to ask for (default: %(default)s)")
    parser.add_argument("--rater", metavar="NAME", default="", help="recorded with each rating")
    parser.add_argument("--port", metavar="N", type=int, default=0, help="default: the same free one at each start")
    parser.add_argument("--simulate", metavar="N", type=int, help="no page: simulate N ratings from masks or boxes")
    options.add_seed(parser)


def run(args: Namespace) -> None:
    data = options.data_of(args)
    if args.simulate is None:
        pinet_timm.rate(args.model, data, args.ratings, args.count, args.rater, args.port, args.seed, options.say)
    else:
        pinet_timm.simulate_ratings(args.model, data, args.ratings, args.simulate, args.seed)
        options.say(args.ratings)
