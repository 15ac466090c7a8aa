"""Label photos, as CSV with the columns image,label,probability,unfamiliar."""

import csv
import sys
from argparse import ArgumentParser, Namespace

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.data.tables import as_text


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_images(parser)
    options.add_ensemble(parser)
    options.add_precision(parser, "auto")


def run(args: Namespace) -> None:
    given = {name: getattr(args, name) for name in ("others", "boxes", "already_cropped", "precision")}
    with options.naming_bad_photos() as on_error:
        predictions = pinet_timm.predict(args.model, args.images, on_error=on_error, **given)
        table = csv.writer(sys.stdout, lineterminator="\n")
        table.writerow(["image", "label", "probability", "unfamiliar"])
        for row in predictions:
            flag = "" if row.unfamiliar is None else str(row.unfamiliar).lower()
            table.writerow([as_text(row.image), as_text(row.label), f"{row.probability:.4f}", flag])
