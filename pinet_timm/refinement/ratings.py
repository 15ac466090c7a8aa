"""The ratings file: a CSV that people also open and save in spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from pinet_timm.data.names import NameFinder
from pinet_timm.data.photos import Photo, label_indices
from pinet_timm.data.tables import IMAGE_COLUMN, Row, as_text, read_table
from pinet_timm.evaluation.metrics import activation_precision, hot_region
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.patches import fingerprint
from pinet_timm.writer import peek_json, writing_file

# The poster's rubric: each rating, its words, and the share of the highlight on the object that it starts above.
RUBRIC = {
    5: ("Almost all on the object", 0.8),
    4: ("Mostly on the object", 0.5),
    3: ("Partly on the object", 0.2),
    2: ("Mostly off the object", 0.0),
    1: ("Completely off the object", -1.0),
}
SIMULATED = "simulated"
_REQUIRED = {"image": IMAGE_COLUMN, "prototype": ("prototype",), "rating": ("rating",)}
_COLUMNS = ("image", "prototype", "rating", "rater", "model", "order")


Question = tuple[Photo, int]  # a photo, and the prototype whose highlight on it is to be rated


def share_to_rate(similarity: Tensor, mask: Tensor) -> float:
    """What the rubric asks of a map (h, w): the share of its highlight that is on `mask` (FRAME, FRAME).

    A highlight is 5% of the photo, and cannot lie mostly on a crack. For so small an object, the lit share counts.
    """
    lit = mask.flatten()[hot_region(similarity[None])[1]].sum() / mask.sum()
    return max(float(activation_precision(similarity[None], mask)), float(lit))


@dataclass(frozen=True)
class Rating:
    photo: Photo
    prototype: int
    rating: int
    rater: str = ""


def read_ratings(paths: Sequence[Path], model: PrototypeNet, photos: Sequence[Photo]) -> list[Rating]:
    """The ratings in all files, for `model` and its training `photos`.

    A rater's latest rating of a highlight replaces their earlier ones in its file. A row in two files counts once.
    """
    finder, key = NameFinder([photo.name for photo in photos]), fingerprint(model)
    members = dict(zip(model.label_names, model.head.members))
    owners = [model.label_names[label] for label in model.prototype_classes.tolist()]

    def parse(row: Row) -> Rating:
        if row.cells.get("model", "").lower() not in ("", key):
            raise row.error(
                f"this rating is for another model ({row.cells['model']}; this one is {key}). Rate this one anew."
            )
        index, prototype, rating = finder.find(row.cells["image"]), row.number("prototype"), row.number("rating")
        if index is None:
            raise row.error(f"{row.cells['image']!r} is not one of the model's training photos.")
        if rating not in RUBRIC:
            raise row.error(f"the rating is {row.cells['rating']}; it must be 1, 2, 3, 4 or 5.")
        if not prototype.is_integer() or not 0 <= prototype < len(owners):
            raise row.error(f"there is no prototype {row.cells['prototype']}; they run from 0 to {len(owners) - 1}.")
        if int(prototype) not in members.get(photos[index].label, ()):
            raise row.error(f"prototype {int(prototype)} is of {owners[int(prototype)]!r}, but the photo is not.")
        rater = row.cells.get("rater", "")
        return Rating(photos[index], int(prototype), int(rating), SIMULATED if rater.lower() == SIMULATED else rater)

    def latest(path: Path) -> list[Rating]:
        rows = sorted(read_table(path, _REQUIRED), key=lambda row: _order(row.cells))
        return list({(one.photo, one.prototype, one.rater.casefold()): one for one in map(parse, rows)}.values())

    return list(dict.fromkeys(rating for path in paths for rating in latest(path)))


def _order(row: dict[str, Any]) -> int:
    """A row's place in time, which sorting the file cannot change. It is 0 for rows that were typed in."""
    digits = re.fullmatch(r"(\d{1,15})([.,]0*)?", str(row.get("order", "")))
    return int(digits[1]) if digits else 0


class RatingsFile:
    """Adds ratings and skips, and takes them back. Each change is on disk, whole, when its method returns.

    Skips are kept in a hidden file beside the ratings, so that every row of the table is a rating.
    """

    def __init__(self, path: Path, model: PrototypeNet, photos: Sequence[Photo]) -> None:
        self.path, self.model, self.photos = path, model, photos
        self.key = fingerprint(model)
        self._skips_path = path.parent / f".{path.name}.skips"
        self._finder = NameFinder([photo.name for photo in photos])

    def _exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def read(self) -> list[Rating]:
        return read_ratings([self.path], self.model, self.photos) if self._exists() else []

    def skipped(self, rater: str) -> set[Question]:
        return set(filter(None, map(self.question, self._by(rater, self._skips()))))

    def question(self, row: dict[str, Any]) -> Question | None:
        """What a row asks about, or None if the model has no such photo, or no such prototype for it."""
        index, prototype = self._finder.find(str(row.get("image"))), re.match(r"\d{1,9}", str(row.get("prototype")))
        if index is None or prototype is None:
            return None
        (label,) = label_indices([self.photos[index]], self.model.label_names)
        return (self.photos[index], int(prototype[0])) if int(prototype[0]) in self.model.head.members[label] else None

    def add(self, ratings: Sequence[Rating]) -> None:
        with self._rows() as rows:
            for order, one in enumerate(ratings, self._next_order(rows)):
                rows.append(self._row((one.photo, one.prototype), str(one.rating), one.rater, order))

    def skip(self, question: Question, rater: str) -> None:
        with self._rows() as rows:
            self._save_skips([*self._skips(), self._row(question, "", rater, self._next_order(rows))])

    def take_back(self, rater: str) -> Question | None:
        """Remove the last rating or skip that `rater` added, and return what it was about. None if there is none."""
        with self._rows() as rows:
            skips = self._skips()
            last = max(self._by(rater, rows + skips), key=_order, default={})
            if not _order(last):
                return None
            rows[:] = [row for row in rows if row != last]
            if last in skips:
                self._save_skips([row for row in skips if row != last])
        return self.question(last)

    def _row(self, question: Question, rating: str, rater: str, order: int) -> dict[str, str]:
        return dict(zip(_COLUMNS, (question[0].name, str(question[1]), rating, rater, self.key, str(order))))

    def _next_order(self, rows: list[dict[str, str]]) -> int:
        return 1 + max(map(_order, rows + self._skips()), default=0)

    def _by(self, rater: str, rows: list[dict[str, str]]) -> list[dict[str, str]]:
        return [row for row in rows if row.get("rater", "").casefold() == rater.casefold()]

    def _skips(self) -> list[dict[str, str]]:
        """Those of a ratings file that was deleted do not count."""
        rows = peek_json(self._skips_path, list) if self._exists() else []
        return [row for row in rows if isinstance(row, dict) and row.get("model") == self.key]

    def _save_skips(self, rows: list[dict[str, str]]) -> None:
        with writing_file(self._skips_path, lambda path: True) as draft:
            draft.write_text(json.dumps(rows), "utf-8")

    @contextmanager
    def _rows(self) -> Iterator[list[dict[str, str]]]:
        """Read afresh and write whole, which keeps what another rater or a spreadsheet has added meanwhile."""
        # No row is lost, and `read_table` refuses a file that holds something else than ratings.
        with writing_file(self.path, lambda path: True, wait=60) as draft:
            rows = [row.cells for row in read_table(self.path, _REQUIRED)] if self._exists() else []
            if not self._exists():
                self._skips_path.unlink(missing_ok=True)
            yield rows
            text = io.StringIO()
            table = csv.DictWriter(text, list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])))
            table.writeheader()
            table.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
            # Excel reads UTF-8 only after a byte-order mark, which simple readers trip over.
            draft.write_bytes(text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))
