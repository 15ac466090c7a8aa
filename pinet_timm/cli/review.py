"""The argument that sets how many errors may pass without review."""

from argparse import ArgumentParser, ArgumentTypeError


def _share(text: str) -> float:
    """Read 5%, 5 and 0.05 alike."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    share = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0 < share < 1:
        raise ArgumentTypeError(f"give a rate above 0 and under 100%, such as 2% or 0.02, not {text}")
    return share


def add_max_error(parser: ArgumentParser) -> None:
    about = "the errors to tolerate among photos that need no review, such as 0.02 or 2%% (default: 0.05)"
    parser.add_argument("--max-error", metavar="RATE", type=_share, default=0.05, help=about)
