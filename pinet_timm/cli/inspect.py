"""Say how a data set is read: its classes, splits, masks and copies, and what is passed over."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_data(parser)
    options.add_group_by(parser)
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the findings here, with every file name")
    parser.add_argument("--output", metavar="DIR", type=Path, help="write a contact sheet, with masks drawn on")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier contact sheet there")
    options.add_seed(parser)


def run(args: Namespace) -> None:
    from pinet_timm.data.inspection import in_words  # which loads torch
    from pinet_timm.writer import peek_json, writing_file

    def holds_findings(path: Path) -> bool:
        return {"layout", "classes", "passed_over"} <= peek_json(path).keys()

    with writing_file(args.json, holds_findings) if args.json else nullcontext() as draft:
        found = pinet_timm.inspect_data(options.data_of(args), args.output, seed=args.seed, overwrite=args.overwrite)
        if draft:
            draft.write_text(json.dumps(found, indent=2), "utf-8")
    classes = found["classes"]
    width = max(map(len, ["class", *classes]))
    options.say(f"{found['photos']} photos in {len(classes)} classes, labelled by {found['layout']}.\n")
    for name, cells in [
        ("class", next(iter(classes.values()))),
        *((name, one.values()) for name, one in classes.items()),
    ]:
        options.say(f"{name:<{width}}" + "".join(f"{cell:>8}" for cell in cells))
    options.say("\n" + "\n".join(in_words(found)))
    if args.output:
        options.say(f"\nOpen {args.output / 'index.html'}")
