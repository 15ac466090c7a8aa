"""Arguments and output that several subcommands share."""

import os
import re
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pinet_timm
from pinet_timm.errors import PinetError


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or a Hub id")


def add_ensemble(parser: ArgumentParser) -> None:
    about = "another model with the same labels, whose logits are added; may be repeated"
    parser.add_argument("--with", dest="others", metavar="MODEL", action="append", default=[], help=about)


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder of photos, a CSV file of labels, or a Hub data set id")
    parser.add_argument("--image-column", metavar="NAME", help="a table's column of photos, where it is not obvious")
    parser.add_argument("--label-column", metavar="NAME", help="likewise of labels; A,B,C for one-hot columns")
    about = "a pattern whose first group is the label in a photo's name; or 'folder', or 'boxes'"
    parser.add_argument("--labels-from", metavar="REGEX", help=about)
    about = "a folder of masks that are named after their photos; or 'none', if every picture is a photo"
    parser.add_argument("--masks", metavar="DIR", type=Path, help=about)
    parser.add_argument("--ignore-splits", action="store_true", help="pool the data's own splits, and hold out anew")


def add_group_by(parser: ArgumentParser) -> None:
    about = "a column, 'folder', or a pattern for the photos' names, whose groups a split keeps whole"
    parser.add_argument("--group-by", metavar="NAME", help=about)


class _ImgSize(Action):
    """Takes one number or two. argparse also hands it a DATA that follows them, which is passed on."""

    def __call__(self, parser: ArgumentParser, args: Namespace, values: Any, option: str | None = None) -> None:
        data = next((action for action in parser._actions if action.dest == "data"), None)
        if data and args.data is None and len(values) > 1 and (not values[-1].isdecimal() or len(values) > 2):
            *values, args.data = values
            data.required = False
        if len(values) > 2 or not all(re.fullmatch(r"-?\d+", value) for value in values):
            parser.error(f"--img-size takes a side, or a height and a width, not {' '.join(values)}")
        args.img_size = int(values[0]) if len(values) == 1 else tuple(map(int, values))


def add_img_size(parser: ArgumentParser) -> None:
    about = "a side, or a height and a width (default: 224, or a fixed-size backbone's own)"
    parser.add_argument("--img-size", metavar="N", nargs="+", action=_ImgSize, help=about)


def add_data_name(parser: ArgumentParser) -> None:
    about = "what the config and card call the data (default: a Hub id, and no name for local data)"
    parser.add_argument("--data-name", metavar="NAME", help=about)


def data_of(args: Namespace) -> Any:
    names = ("image_column", "label_column", "group_by", "masks", "labels_from", "ignore_splits")
    return pinet_timm.load_data(args.data, **{name: getattr(args, name, None) for name in names})


def add_output(parser: ArgumentParser, model: bool = False) -> None:
    about = "the new model folder" if model else "the folder for the page"
    parser.add_argument("--output", metavar="RUN" if model else "DIR", type=Path, required=True, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace what an earlier run wrote there")


def add_precision(parser: ArgumentParser, default: str) -> None:
    about = "auto is bf16 where the hardware runs it faster (default: %(default)s)"
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default=default, help=about)


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="default: %(default)s")


def add_skip(parser: ArgumentParser) -> None:
    parser.add_argument("--skip-unreadable", action="store_true", help="leave out unreadable photos, and go on")


def add_already_cropped(parser: Any) -> None:
    about = "for a model trained with --crop box: the photos are such crops"
    parser.add_argument("--already-cropped", action="store_true", help=about)


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+")
    crops = parser.add_mutually_exclusive_group()
    crops.add_argument("--boxes", metavar="FILE", type=Path, help="for a --crop box model: a CSV of image,x0,y0,x1,y1")
    add_already_cropped(crops)


@contextmanager
def naming_bad_photos() -> Iterator[Callable[[Exception], None]]:
    """Yield an `on_error` that lets the good photos finish, and then fail with the names of the bad ones."""
    errors: list[Exception] = []
    yield errors.append
    if errors:
        raise PinetError(f"Could not read {len(errors)} photos:" + "".join(f"\n  {error}" for error in errors))


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: object) -> None:
    """Print a result once, however many processes there are."""
    if is_first_process():
        print(text, flush=True)


def say_figures(figures: dict[str, Any]) -> None:
    for name, value in figures.items():
        if not isinstance(value, dict):
            say(f"{name:<28}{value:>8{'.1f' if isinstance(value, float) else ''}}")
