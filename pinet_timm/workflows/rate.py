"""Collects ratings of a model's prototypes from a person."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.errors import PinetError
from pinet_timm.pages.rating import serve
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.queue import RatingQueue
from pinet_timm.refinement.ratings import RatingsFile
from pinet_timm.runs.store import ModelLike, load_model, split_record


def rate(
    model: ModelLike,
    data: Any,
    ratings: str | Path,
    count: int = 200,
    rater: str = "",
    port: int = 0,
    seed: int = 0,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve the rating page until interrupted, adding to the CSV file `ratings`. `announce` gets its address."""
    if count < 1 or not 0 <= port < 65536:
        raise PinetError("count must be 1 or more, and port from 0 to 65535.")
    model = load_model(model)
    photos, _ = photos_to_learn_from(load_data(data), split_record(model))
    file = RatingsFile(Path(ratings), model, photos)
    file.read()  # refuses another model's ratings before the slow part
    scanner = Scanner.for_data(model, photos, "auto").with_cache()
    serve(RatingQueue(file, scanner, rater.strip(), count, seed), port, announce)
