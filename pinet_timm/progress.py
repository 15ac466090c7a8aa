"""Progress and time left, on stderr."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress(items: Iterable[Any] | None, what: str, total: int | None = None, initial: int = 0) -> Any:
    """A bar that shows only on slow work and on the first process, and writes seldom to a log file."""
    return tqdm(
        items,
        desc=what,
        total=total,
        initial=initial,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        disable=os.environ.get("RANK", "0") != "0",
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {n}/{total}, {elapsed} so far, {remaining} left{postfix}",
    )
