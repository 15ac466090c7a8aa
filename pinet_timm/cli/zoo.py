"""Train, evaluate, write cards for and push the release models."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.releases import BACKBONES, BENCHMARKS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("data", metavar="DATA", help="your copy of it")
    parser.add_argument("--output", metavar="DIR", type=Path, required=True, help="gets one run folder a model")
    about = f"default: {', '.join(BACKBONES)}"
    parser.add_argument("--backbones", metavar="NAME", nargs="+", default=BACKBONES, help=about)
    parser.add_argument("--cards", metavar="DIR", type=Path, help="also copy each card here")
    parser.add_argument("--push-to", metavar="ORG", help="publish each model under this Hub name")
    parser.add_argument("--public", action="store_true", help="the repos are private otherwise")


def run(args: Namespace) -> None:
    given = {name: getattr(args, name) for name in ("backbones", "cards", "push_to", "public")}
    for folder in pinet_timm.release(args.benchmark, args.data, args.output, **given):
        options.say(folder)
