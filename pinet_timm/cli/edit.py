"""Drop, forbid, name or pin prototypes, and report held-out accuracy before and after."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options


def _numbered_name(text: str) -> tuple[int, str]:
    number, equals, name = text.partition("=")
    if not (equals and number.strip().isdecimal()):
        raise ArgumentTypeError(f'{text!r} is not N=TEXT, such as 4="wing bar"')
    return int(number), name


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_output(parser, model=True)
    several = {"nargs": "+", "action": "extend", "default": []}
    for flag, metavar, kind, about in (
        ("--drop", "N", int, "remove these prototypes, and refit the weights"),
        ("--name", "N=TEXT", _numbered_name, "name a prototype; an empty text takes its name away"),
        ("--pin", "CLASS=PHOTO:X,Y", str, "make that place of a training photo, in its own pixels, a prototype"),
    ):
        parser.add_argument(flag, metavar=metavar, type=kind, help=about, **several)  # type: ignore[arg-type]
    parser.add_argument("--forbid", action="store_true", help="keep the dropped looks from coming back")
    parser.add_argument("--edits", metavar="FILE", type=Path, help="drops and names that were marked in the atlas")


def run(args: Namespace) -> None:
    given = {name: getattr(args, name) for name in ("drop", "forbid", "pin", "edits", "overwrite")}
    report = pinet_timm.edit(args.model, options.data_of(args), args.output, name=dict(args.name), **given)
    pinned = report.pop("pinned")
    options.say_figures(report)
    if pinned:
        options.say(f"\nThe pinned prototypes have the numbers {' '.join(map(str, pinned))}.")
    if any(old != new for old, new in report["numbers"].items()):
        options.say("\nOther prototypes have new numbers. Make a new atlas before you edit again.")
