"""CSV files as spreadsheets save them, and as spreadsheets may safely open them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pinet_timm.errors import PinetError

IMAGE_COLUMN = ("image", "file_name", "filename", "file", "path", "image_path", "filepath", "photo", "img")
LABEL_COLUMN = ("label", "labels", "class", "class_name", "category", "species", "target", "fine_label", "diagnosis")
CORNERS = {
    "x0": ("x0", "xmin", "x_min", "left"),
    "y0": ("y0", "ymin", "y_min", "top"),
    "x1": ("x1", "xmax", "x_max", "right"),
    "y1": ("y1", "ymax", "y_max", "bottom"),
}
_END = "end"  # a last line of our own, which a quote that is never closed would swallow
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@dataclass
class Row:
    """One line of a table. `cells` has the wanted columns under our names for them, and the rest under their own.

    `titles` gives each column's title as it was typed.
    """

    path: Path
    line: int
    cells: dict[str, str]
    unit: str = "line"
    titles: Mapping[str, str] = field(default_factory=dict)

    def error(self, problem: str) -> PinetError:
        return PinetError(f"{self.path}, {self.unit} {self.line}: {problem}")

    def number(self, column: str) -> float:
        text = self.cells[column]
        if not re.fullmatch(r"[-+]?\d+(\.\d*|,\d{1,2}|,\d{4,})?([eE][-+]?\d+)?", text):
            raise self.error(f"{column} is {text!r}, which is not a plain number.")
        return float(text.replace(",", "."))


def column_key(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.strip().lower())


def as_text(cell: str) -> str:
    """Stop a spreadsheet from running a name as a formula. `read_table` undoes it."""
    return f"'{cell}" if cell.startswith(_FORMULA) else cell


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def read_table(path: Path, columns: Mapping[str, Sequence[str]], hint: str = "") -> list[Row]:
    """Read the rows below the first line that names all of `columns`, each given as our name and its usual titles."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PinetError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    headers = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            lines = [(reader.line_num, [_clean(cell) for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise PinetError(f"{path}, line {reader.line_num}: {error}.") from error
        for place, (_, cells) in enumerate(lines[:-1][:20]):
            titles = [column_key(cell) for cell in cells]
            found = {next((title for title in usual if title in titles), None): name for name, usual in columns.items()}
            if None not in found:
                headers.append((sum(map(bool, titles)) > 1, titles, found, lines, place))
                if headers[-1][0]:
                    break
        if headers and headers[-1][0]:
            break
    if not headers:
        raise PinetError(f"{path} needs a header line with the columns {', '.join(columns)}.{hint}")
    _, titles, found, lines, place = max(headers, key=lambda header: header[0])  # A lone cell may be a title row.
    if twice := [title for title in titles if title and titles.count(title) > 1 and title in (*found, *LABEL_COLUMN)]:
        raise PinetError(f"{path}, line {lines[place][0]}: two columns are called {twice[0]}.")
    if lines[-1][1] != [_END]:
        raise PinetError(f"{path}, line {lines[-2][0] + 1}: a quotation mark is opened and never closed.")
    # Another column may bear one of our names, and must not take its place.
    names = [found.get(title) or title + "_" * (title in columns) for title in titles]
    return _rows(path, names, lines[place][1], lines[place + 1 : -1])


def _rows(path: Path, names: list[str], header: list[str], lines: list[tuple[int, list[str]]]) -> list[Row]:
    rows, titles = [], dict(zip(names, header))
    for number, cells in lines:
        if any(cells) and cells != header:  # files joined end to end repeat the header
            row = Row(path, number, dict(zip(names, cells + [""] * len(names))), titles=titles)
            if any(cells[len(names) :]):
                raise row.error("has more cells than the header. Put quotes around names that hold the separator.")
            rows.append(row)
    return rows
