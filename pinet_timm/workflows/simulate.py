"""A simulated rater: the rubric, applied to masks or boxes. They reach a refinement only as these ratings."""

from itertools import islice
from pathlib import Path
from typing import Any

from pinet_timm.data.annotations import object_in_frame
from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from
from pinet_timm.errors import PinetError
from pinet_timm.evaluation.metrics import FRAME
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.ratings import RUBRIC, SIMULATED, Rating, RatingsFile, share_to_rate
from pinet_timm.refinement.selection import informative_pairs
from pinet_timm.runs.store import ModelLike, load_model, split_record


def rating_for(share_on_object: float) -> int:
    return next(rating for rating, (_, above) in RUBRIC.items() if share_on_object > above)


def simulate_ratings(model: ModelLike, data: Any, ratings: str | Path, count: int, seed: int = 0) -> None:
    """Add rows by the rater "simulated" to the file `ratings`, until it has `count` of them."""
    if count < 1:
        raise PinetError("The number of ratings must be 1 or more.")
    model = load_model(model)
    photos, _ = photos_to_learn_from(load_data(data), split_record(model))
    scanner = Scanner.for_data(model, photos, "auto")
    usable = {photo for photo in photos if photo.masks or (photo.annotated and not scanner.loader.crop)}
    if not usable:
        raise PinetError("A simulated rater needs training photos with masks, or boxes if the model sees whole photos.")
    file = RatingsFile(Path(ratings), model, photos)
    done = {(rating.photo, rating.prototype) for rating in file.read() if rating.rater == SIMULATED}
    pairs = (pair for pair in informative_pairs(scanner, photos, seed) if (pair.photo, pair.prototype) not in done)
    masked = (
        (pair, object_in_frame(pair.photo, scanner.loader.region(pair.photo), FRAME))
        for pair in pairs
        if pair.photo in usable
    )
    new = []
    # A flawless part has an empty mask, and no place on it is right or wrong.
    for pair, mask in islice((one for one in masked if one[1] is None or one[1].any()), max(0, count - len(done))):
        share = 1.0 if mask is None else share_to_rate(pair.map, mask)
        new.append(Rating(pair.photo, pair.prototype, rating_for(share), SIMULATED))
    file.add(new)
