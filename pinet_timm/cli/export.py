"""Export a model to ONNX, with the evidence for each prediction among its outputs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--onnx", metavar="FILE", type=Path, required=True)
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def run(args: Namespace) -> None:
    if options.is_first_process():
        options.say(pinet_timm.export_onnx(args.model, args.onnx, overwrite=args.overwrite))
