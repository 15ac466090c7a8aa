"""Publish a model's weights, config and card to the Hugging Face Hub."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("repo", metavar="ORG/NAME")
    parser.add_argument("--public", action="store_true", help="the repo is private otherwise")
    parser.add_argument(
        "--with-patches", action="store_true", help="also send the training photos that prototypes came from"
    )


def run(args: Namespace) -> None:
    options.say(pinet_timm.push(args.model, args.repo, public=args.public, with_patches=args.with_patches))
