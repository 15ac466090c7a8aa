"""The one exception that means "the input is wrong", as opposed to a bug."""

from collections.abc import Iterable


class PinetError(ValueError):
    """A mistake that the user can mend. The command prints its message and no traceback."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Name the first `most` items, and count the rest."""
    names = [repr(str(item)) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
