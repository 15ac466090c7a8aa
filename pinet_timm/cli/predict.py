"""Label photos, as CSV with the columns image,label,probability,unfamiliar,needs_review."""

import csv
import sys
from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.cli.review import add_max_error

_COLUMNS = ("image", "label", "probability", "unfamiliar", "needs_review")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_images(parser)
    options.add_ensemble(parser)
    parser.add_argument("--probabilities", action="store_true", help="add a column probability_CLASS for each class")
    add_max_error(parser)
    options.add_precision(parser, "auto")


def run(args: Namespace) -> None:
    from pinet_timm.explanation.review import class_cells  # which loads torch

    names = ("others", "boxes", "already_cropped", "precision", "probabilities", "max_error")
    given = {name: getattr(args, name) for name in names}
    with options.naming_bad_photos() as on_error:
        predictions = pinet_timm.predict(args.model, args.images, on_error=on_error, **given)
        classes = class_cells(predictions[0].probabilities) if predictions else {}
        table = csv.DictWriter(sys.stdout, [*_COLUMNS, *classes], lineterminator="\n")
        table.writeheader()
        table.writerows(one.cells() | class_cells(one.probabilities) for one in predictions)
