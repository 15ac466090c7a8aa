"""Finds the labels among the columns of a table, and gives each row exactly one."""

import re
import unicodedata
from collections.abc import Container, Sequence

from pinet_timm.data.label_studio import read_cell
from pinet_timm.data.photos import plain_number
from pinet_timm.data.tables import LABEL_COLUMN, Row, column_key
from pinet_timm.errors import PinetError, listing

OTHER_TITLES = ("dx", "choice", "breed", "class_id", "classid", "category_id", "label_name")
_MARKED, _UNMARKED = ("1", "x", "true", "yes"), ("0", "", "false", "no")
_MARKS = _MARKED + _UNMARKED
# How R, pandas, databases and spreadsheets write that there is no value.
_MISSING = re.compile(r"NA|(?i:n/a|null)|nan|NaN|#N/A|#[A-Z/0]+[!?]")
ONE_LABEL = "A model gives each photo one class. Keep one label, or name the mixture as a class such as a_and_b."


def label_columns(rows: Sequence[Row], free: list[str], given: str | None) -> list[str]:
    """Return the one column of labels, or the columns that each mark a class. `free` ones have no other use."""
    path, titles = rows[0].path, list(rows[0].cells)
    if given:
        named = [column_key(given)] if column_key(given) in titles else list(map(column_key, given.split(",")))
        if not set(named) <= set(titles):
            raise PinetError(f"{path} has no column {given!r} for --label-column. It has {listing(titles, 20)}.")
        return named
    usual = [title for title in (*LABEL_COLUMN, *OTHER_TITLES) if title in free]
    marks = [title for title in free if sum(_mark(row, title) in _MARKS for row in rows) > 0.8 * len(rows)]
    marks = [title for title in marks if any(row.cells[title] for row in rows)]
    if usual and usual[0] != "label":
        kinds = {tuple(row.cells[title] for title in usual) for row in rows}
        if len(kinds) > min(len(set(column)) for column in zip(*kinds)):
            raise PinetError(f"Each of {listing(usual)} in {path} may be the label. Name one with --label-column.")
    if usual or len(free) == 1:
        return (usual or free)[:1]
    if len(marks) > 1 and (marks == free or all(sum(_mark(row, t) in _MARKED for t in marks) == 1 for row in rows)):
        return marks
    raise PinetError(f"Cannot tell which of {listing(titles, 20)} in {path} is the label. Name it with --label-column.")


def _mark(row: Row, column: str) -> str:
    return plain_number(row.cells[column]).lower()


def label_of(row: Row, columns: list[str]) -> str:
    """Return the row's label, which is empty if it has none."""
    if len(columns) == 1:
        labels = read_cell(row.cells[columns[0]])[0]
    elif odd := next((column for column in columns if _mark(row, column) not in _MARKS), None):
        raise row.error(f"{odd} is {row.cells[odd]!r}, and must be 1 or 0. Mend it, or check --label-column.")
    else:
        labels = [row.titles.get(column, column) for column in columns if _mark(row, column) in _MARKED]
    if len(labels) > 1:
        hint = " If only some columns are classes, list those in --label-column." * (len(columns) > 1)
        raise row.error(f"{row.cells['image']} has several labels, {listing(labels)}. {ONE_LABEL}{hint}")
    return plain_number(unicodedata.normalize("NFC", labels[0])) if labels else ""


def check_labels(first_rows: dict[str, Row]) -> None:
    """Refuse a label that is missing, another's in other letter case, or several in one. Each has its first row."""
    spellings: dict[str, str] = {}
    for label, row in first_rows.items():
        if spellings.setdefault(label.casefold(), label) != label:
            raise row.error(f"the label {label!r} is also spelt {spellings[label.casefold()]!r}. Use one spelling.")
        if _MISSING.fullmatch(label):
            raise row.error(f"{label!r} stands for no label. Label the photo, delete the row, or rename the class.")
        if _is_several(label, first_rows):
            raise row.error(f"{label!r} is several labels. {ONE_LABEL}")


def _is_several(label: str, labels: Container[str]) -> bool:
    """`red fox` and `Pepper, bell` are names, unless their pieces are labels too."""
    listed, joined, spaced = (re.split(mark, label) for mark in (r"\s*,\s*", r"\s*[+/&]\s*", " "))
    return (
        bool(re.search(r"\S\s*[|;]\s*\S|^\[.*',\s*'.*\]$", label))
        or (len(listed) > 1 and any(piece in labels for piece in listed))
        or any(len(pieces) > 1 and all(piece in labels for piece in pieces) for pieces in (joined, spaced))
    )
