"""Makes the README's picture: `python docs/make_picture.py RUN PHOTO [--box X0 Y0 X1 Y1]`."""

from argparse import ArgumentParser
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

import pinet_timm
from pinet_timm.data.photos import Box


def make_picture(run: Path, photo: Path, output: Path, box: Box | None = None) -> None:
    """Save the product's own figure of `photo`, without the names of training photos."""
    figure = pinet_timm.explain(run, photo, box, source_names=False).figure()
    maker = PngInfo()
    maker.add_text("Software", figure.info["Software"])
    figure.reduce(2).save(output, optimize=True, pnginfo=maker)  # the figure has the resolution of print


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--box", type=float, nargs=4, help="for a model trained on box crops")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("explanation.png"))
    make_picture(**vars(parser.parse_args()))
