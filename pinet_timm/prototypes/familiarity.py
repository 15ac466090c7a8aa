"""Whether a photo matches a class as well as known photos do, and the one step that calibrates a model."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from pinet_timm.data.independence import family_numbers
from pinet_timm.data.photos import Photo
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Record
from pinet_timm.prototypes.confidence import fit_logit_scale, safe_probabilities
from pinet_timm.prototypes.scan import Scanner

logger = logging.getLogger(__name__)

FALSE_ALARMS = 0.05
FEWEST_PHOTOS, _FEWEST_CASES = 10, 3  # for any threshold
CASES_TO_PROMISE = round(1 / FALSE_ALARMS) - 1


def familiarity(model: PrototypeNet, scores: Tensor) -> Tensor:
    """(batch,): the best class's mean peak, from `scores` (batch, prototypes).

    The usual levels are added back. They tell classes apart, but all known photos reach them and strange ones do not.
    """
    return model.head.class_match(scores + model.head.usual_levels()).amax(1)


@torch.no_grad()
def calibrate(scanner: Scanner, held_out: Sequence[Photo]) -> None:
    """Fold into the weights the scale that makes probabilities true of `held_out`, and record the thresholds.

    Call it after the last change to the weights. No label changes, and a second call changes nothing more.
    """
    model, record = scanner.model, scanner.model.verified_record()
    threshold, calibration = None, {}
    if held_out:
        scores, labels = scanner.exact().scores(held_out), scanner.labels(held_out)
        families = torch.tensor(family_numbers(held_out, scanner.loader))
        shares = 1 / families.bincount()[families].double()
        # The prior belongs to the scale that training left, so an earlier calibration is undone first.
        scale = fit_logit_scale(model.head(scores).cpu() / record.logit_scale, labels, shares)
        model.head.scale_logits(scale / record.logit_scale)
        model.record = record.with_facts(logit_scale=scale)
        threshold = familiar_above(familiarity(model, scores).cpu().double(), shares)
        calibration = {
            "photos": len(held_out),
            "cases": len(families.unique()),
            "sure_above": safe_probabilities(model.head(scores).cpu(), labels, shares),
        }
    model.note_measured(projected=record.projected, familiar_above=threshold, calibration=calibration)
    if caveat := calibration_caveat(model.record):
        logger.warning(caveat)


def familiar_above(matches: Tensor, shares: Tensor) -> float | None:
    """The match under which one known photo in twenty falls, at most. The `shares` of one family's photos sum to 1.

    It is the conformal quantile: the next case is as likely to rank anywhere among those held out, so it counts as one
    more below them all. With too few cases for that, a normal distribution gives a rough bound.
    """
    from scipy.stats import t

    cases = round(float(shares.sum()))
    if cases >= CASES_TO_PROMISE:
        matches, order = matches.sort()
        below = shares[order].cumsum(0) - shares[order]
        return float(matches[below + 1 <= FALSE_ALARMS * (cases + 1) + 1e-9][-1])
    if len(matches) < FEWEST_PHOTOS or cases < _FEWEST_CASES:
        return None
    reach = t.ppf(1 - FALSE_ALARMS, cases - 1) * (1 + 1 / cases) ** 0.5
    return float(min(matches.min(), matches.mean() - reach * matches.std()))


def calibration_caveat(record: Record) -> str | None:
    """What to tell the user of a model that had too few held-out photos to promise anything, or none."""
    if not record.calibration:
        no_flag = "" if record.familiar_above is not None else ", and it cannot flag unfamiliar photos"
        return f"No held-out photos calibrated this model, so its probabilities may be too sure{no_flag}."
    photos, cases = record.calibration["photos"], record.calibration["cases"]
    if cases >= CASES_TO_PROMISE:
        return None
    related = f", which are {cases} separate cases," if cases < photos else ""
    flag = (
        "there is no threshold for unfamiliar photos"
        if record.familiar_above is None
        else "so is its threshold for unfamiliar photos"
    )
    return (
        f"The {photos} held-out photos{related} are too few to promise an error rate; that takes {CASES_TO_PROMISE}. "
        f"This model's probabilities are rough, and {flag}."
    )
