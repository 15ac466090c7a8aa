"""Write a page that shows the evidence for each prediction, and the same as JSON."""

from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.cli.review import add_max_error


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_images(parser)
    options.add_output(parser)
    parser.add_argument("--figures", action="store_true", help="also write a PNG figure for each photo")
    about = "write the figures in this format: png, pdf or svg; may be repeated"
    parser.add_argument("--figure-format", metavar="FORMAT", action="append", help=about)
    about = "about three times as fast: skip the check under noise, and use bf16 where the hardware has it"
    parser.add_argument("--quick", action="store_true", help=about)
    add_source_names(parser)
    add_max_error(parser)


def add_source_names(parser: ArgumentParser) -> None:
    about = "leave out the file names of training photos"
    parser.add_argument("--no-source-names", dest="source_names", action="store_false", help=about)


def run(args: Namespace) -> None:
    names = ("boxes", "already_cropped", "source_names", "max_error", "quick", "overwrite")
    given = {name: getattr(args, name) for name in names}
    given["figures"] = args.figure_format or args.figures
    if not options.is_first_process():
        return
    with options.naming_bad_photos() as on_error:
        page = pinet_timm.explain_all(args.model, args.images, args.output, on_error=on_error, **given)
        options.say(page)
