"""The `pinet` command: one module a subcommand, each a thin layer over a public function."""

import argparse
import difflib
import importlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from pinet_timm import __version__
from pinet_timm.cli.options import is_first_process
from pinet_timm.errors import PinetError

COMMANDS = (
    "demo",
    "inspect",
    "train",
    "evaluate",
    "crossval",
    "predict",
    "explain",
    "prototypes",
    "prune",
    "edit",
    "rate",
    "refine",
    "push",
    "export",
    "zoo",
)

# How PyTorch words it for CUDA, MPS and the CPU, and how its libraries do.
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|can(no|')t allocate memory|not enough memory|ALLOC_FAILED|bad_alloc", re.I
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    """The main parser, and each subcommand's."""
    parser = _Parser(prog="pinet", description="Image classifiers that show their evidence, on any timm backbone.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser, commands.choices


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that cannot be printed still identifies its file: as its own bytes, or with escapes.
        sys.stdout.reconfigure(errors="surrogateescape" if sys.stdout.encoding == "utf-8" else "backslashreplace")
    parser, commands = build_parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        command = commands[args.command]
        near = difflib.get_close_matches(unknown[0], command._option_string_actions, n=1)
        command.error(f"unknown argument {unknown[0]}" + (f" (did you mean {near[0]}?)" if near else ""))

    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("pinet_timm").setLevel(logging.INFO if is_first_process() else logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resume = " Repeat the command with --resume added to go on." if args.command in ("train", "crossval") else ""
    try:
        args.run(args)
    except PinetError as error:
        sys.exit(f"pinet: {error}")
    except KeyboardInterrupt:
        print(f"\npinet: stopped.{resume}", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        sys.exit(f"pinet: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.{resume}")
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}")):
            raise
        smaller = "--accumulate 4, a smaller --batch-size, --img-size or --cache-mb" if resume else "fewer photos"
        sys.exit(f"pinet: out of memory. Close other programs, or try {smaller}, or a smaller backbone.")
