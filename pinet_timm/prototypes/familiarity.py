"""Whether a photo is like those that a model knows, and the one step that calibrates a model."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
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
_AXES, _FOLDS = 6, 20


def familiarity(model: PrototypeNet, scores: Tensor, z: Tensor, record: Record | None = None) -> Tensor:
    """(batch,): how like the known photos each is, from `scores` (batch, prototypes) and z (batch, channels, h, w).

    It is the best class's mean peak, less a penalty for an unusual look. The peaks notice a new class among the usual
    surroundings. The look, which is the mean of z, notices other surroundings, in which some part will always match.
    `record` stands in for the model's own, where that cannot be read, as during export.
    """
    match = _best_match(model, scores)
    if look := (record or model.record).calibration.get("look"):
        distance = _strangeness(z.mean((2, 3)), z.new_tensor(look["centre"]), z.new_tensor(look["axes"]))
        match = match - look["weight"] * (distance - look["distance"])
    return match


def _strangeness(looks: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    """(n,): how far `looks` (n, channels) are from `centre`, leaving out the `axes` along which known photos vary."""
    return (looks - centre - (looks - centre) @ axes.T @ axes).norm(dim=1)


def _usual_looks(looks: Tensor, families: Tensor) -> tuple[Tensor, Tensor]:
    """Their centre (channels,), and the main axes (n, channels) along which they vary. Each family counts alike."""
    shares = (1 / families.bincount()[families, None]).to(looks)
    centre = (looks * shares).sum(0) / shares.sum()
    axes = torch.linalg.svd((looks - centre) * shares.sqrt(), full_matrices=False).Vh
    return centre, axes[: min(_AXES, len(axes) // 2)]


def _best_match(model: PrototypeNet, scores: Tensor) -> Tensor:
    # The usual levels are added back, since a known photo of a class with nothing to see stays at about those.
    return model.head.class_match(scores + model.head.usual_levels()).amax(1)


@torch.no_grad()
def calibrate(scanner: Scanner, held_out: Sequence[Photo]) -> None:
    """Fold into the weights the scale that makes probabilities true of `held_out`, and record the thresholds.

    Call it after the last change to the weights. No label changes, and a second call changes nothing more.
    """
    model, record = scanner.model, scanner.model.verified_record()
    threshold, calibration = None, dict[str, Any]()
    if held_out:
        scores, looks = _scores_and_looks(scanner.exact(), held_out)
        labels, families = scanner.labels(held_out), torch.tensor(family_numbers(held_out, scanner.loader))
        shares, cases = 1 / families.bincount()[families].double(), len(families.unique())
        # The prior belongs to the scale that training left, so an earlier calibration is undone first.
        scale = fit_logit_scale(model.head(scores).cpu() / record.logit_scale, labels, shares)
        model.head.scale_logits(scale / record.logit_scale)
        model.record = record.with_facts(logit_scale=scale)
        sure_above = safe_probabilities(model.head(scores).cpu(), labels, shares)
        calibration = {"photos": len(held_out), "cases": cases, "sure_above": sure_above}
        if len(held_out) >= FEWEST_PHOTOS and cases >= _FEWEST_CASES:
            matches, calibration["look"] = fit_look(_best_match(model, scores).cpu().double(), looks, families)
            threshold = familiar_above(matches, shares)
    model.note_measured(projected=record.projected, familiar_above=threshold, calibration=calibration)
    if caveat := calibration_caveat(model.record):
        logger.warning(caveat)


def _scores_and_looks(scanner: Scanner, photos: Sequence[Photo]) -> tuple[Tensor, Tensor]:
    """(photos, prototypes) on the model's device, and the mean of z, (photos, channels), on the CPU."""
    found = [(scanner.model.scores(z), z.mean((2, 3))) for _, z in scanner.features(runtime.my_share(photos))]
    scores, looks = (runtime.joined([pair[side] for pair in found]) for side in (0, 1))
    return scores.to(scanner.model.device), looks.double()


def fit_look(matches: Tensor, looks: Tensor, families: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """Each held-out photo's `familiarity`, and the penalty for an unusual look, which weighs as much as the peaks.

    A photo is measured against the other families only, as a new photo will be.
    """
    distances, folds = torch.empty_like(matches), families % _FOLDS
    for fold in folds.unique():
        out = folds == fold
        distances[out] = _strangeness(looks[out], *_usual_looks(looks[~out], families[~out]))
    weight, usual = float(matches.std() / distances.std().clamp(min=1e-4)), float(distances.mean())
    centre, axes = (part.round(decimals=6).tolist() for part in _usual_looks(looks, families))
    return matches - weight * (distances - usual), {"weight": weight, "distance": usual, "centre": centre, "axes": axes}


def familiar_above(matches: Tensor, shares: Tensor) -> float:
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
