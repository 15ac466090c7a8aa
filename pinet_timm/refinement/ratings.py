"""The ratings file: a CSV that people also open and save in spreadsheets."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pinet_timm.data.names import NameFinder
from pinet_timm.data.photos import Photo
from pinet_timm.data.tables import IMAGE_COLUMN, Row, as_text, read_table
from pinet_timm.models.network import PrototypeNet
from pinet_timm.runs.patches import fingerprint
from pinet_timm.writer import writing_file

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
_COLUMNS = ("image", "prototype", "rating", "rater", "model")


@dataclass(frozen=True)
class Rating:
    photo: Photo
    prototype: int
    rating: int
    rater: str = ""


def read_ratings(paths: Sequence[Path], model: PrototypeNet, photos: Sequence[Photo]) -> list[Rating]:
    """The ratings in all files, for `model` and its training `photos`. A row that is repeated counts once."""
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

    return list(dict.fromkeys(parse(row) for path in paths for row in read_table(path, _REQUIRED)))


class RatingsFile:
    """Adds ratings to a file, and takes them back. Each change is on disk, whole, when its method returns."""

    def __init__(self, path: Path, model: PrototypeNet, photos: Sequence[Photo]) -> None:
        self.path, self.model, self.photos = path, model, photos
        self._key = fingerprint(model)

    def _exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def read(self) -> list[Rating]:
        return read_ratings([self.path], self.model, self.photos) if self._exists() else []

    def add(self, ratings: Sequence[Rating]) -> None:
        with self._rows() as rows:
            rows += [
                dict(zip(_COLUMNS, map(str, (r.photo.name, r.prototype, r.rating, r.rater, self._key))))
                for r in ratings
            ]

    def take_back(self, rater: str) -> None:
        """Remove the last rating by `rater`."""
        with self._rows() as rows:
            if theirs := [index for index, row in enumerate(rows) if row.get("rater", "") == rater]:
                del rows[theirs[-1]]

    @contextmanager
    def _rows(self) -> Iterator[list[dict[str, str]]]:
        """Read afresh and write whole, which keeps what another rater or a spreadsheet has added meanwhile."""
        # No row is lost, and `read_table` refuses a file that holds something else than ratings.
        with writing_file(self.path, lambda path: True, wait=60) as draft:
            rows = [row.cells for row in read_table(self.path, _REQUIRED)] if self._exists() else []
            yield rows
            text = io.StringIO()
            table = csv.DictWriter(text, list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])))
            table.writeheader()
            table.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
            # Excel reads UTF-8 only after a byte-order mark, which simple readers trip over.
            draft.write_bytes(text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))
