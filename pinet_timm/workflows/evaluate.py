"""Scores a model on test photos."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pinet_timm.data.augment import NOISE_SIGMA
from pinet_timm.data.independence import family_numbers
from pinet_timm.data.layouts import load_data
from pinet_timm.data.photos import Photo, label_indices
from pinet_timm.data.selection import photos_to_score
from pinet_timm.errors import PinetError
from pinet_timm.evaluation import metrics
from pinet_timm.evaluation.classification import outcome_figures
from pinet_timm.evaluation.faithfulness import faithfulness
from pinet_timm.evaluation.locality import locality
from pinet_timm.evaluation.observation import Table, View, explanation_figures, observe, of_clean_view
from pinet_timm.evaluation.outcomes import Outcomes
from pinet_timm.evaluation.perturbations import UNSEEN
from pinet_timm.explanation.review import ReviewRule
from pinet_timm.models.network import PrototypeNet
from pinet_timm.models.record import Figures
from pinet_timm.pages.scorecard import SCORECARD, Scorecard
from pinet_timm.prototypes.confidence import MAX_ERROR
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike, split_record
from pinet_timm.workflows.ensemble import answers, load_members, summed_logits
from pinet_timm.writer import on_first_process, writing_folder


def evaluate(
    model: ModelLike,
    data: Any,
    *,
    output: str | Path | None = None,
    others: Sequence[ModelLike] = (),
    sigmas: Sequence[float] = (NOISE_SIGMA,),
    quick: bool = False,
    max_error: float = MAX_ERROR,
    uncertain: bool = False,
    unseen: bool = False,
    already_cropped: bool = False,
    precision: str = "fp32",
    seed: int = 0,
    skip_unreadable: bool = False,
    source_names: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score `model` on the test photos of `data`. docs/evaluation.md defines each figure.

    Args:
        output: a folder for `index.html` and `predictions.csv`. `source_names` is as for `explain`.
        others: ensemble members. Accuracies are of the summed logits, and figures about peaks the members' mean.
        sigmas: noise levels. The first gives the headline figures, and all are under "by_sigma".
        quick: leave out JPEG, blur, brightness and faithfulness.
        max_error: as for `predict`.
        uncertain: use the uncertain prototypes on the real photos.
        unseen: vouch that unsplit data is new to a model that has no record of its training photos.
        already_cropped: for a model trained on box crops, that the photos are such crops.
    """
    if not sigmas or not all(0 <= sigma < 100 for sigma in sigmas):
        raise PinetError("sigmas must be one or more numbers from 0 up.")
    members = load_members(model, others)
    rule = ReviewRule.of(members, max_error)
    levels = list(dict.fromkeys(map(float, sigmas)))
    writing = on_first_process(writing_folder(output, SCORECARD, overwrite)) if output else nullcontext()
    with writing as folder, _using_uncertain(members, uncertain):
        data = load_data(data)
        scanners = [Scanner.for_data(member, data.photos, precision, already_cropped) for member in members]
        loader = scanners[0].loader
        photos = photos_to_score(data, list(map(split_record, members)), unseen, loader, skip_unreadable)
        label_indices(photos, members[0].label_names)
        rule.warn()
        outcomes, table = measure(scanners, photos, family_numbers(photos, loader), rule, levels, quick, seed)
        results = summarise(outcomes, table, levels[0], max_error)
        results["left_out"] = len(data.split("test") or data.split("val") or photos) - len(photos)
        if len(members) == 1 and levels[0] == NOISE_SIGMA and not members[0].uses_uncertain:
            results.weights = members[0].weights_fingerprint()
        if folder:
            scorecard = Scorecard(outcomes, results, rule.caveats, ensemble=len(members))
            scorecard.explain(members[0], photos, already_cropped, source_names)
            scorecard.write(folder.stage)
            folder.commit()
    return results


@contextmanager
def _using_uncertain(members: Sequence[PrototypeNet], uncertain: bool) -> Iterator[None]:
    before = [member.uses_uncertain for member in members]
    try:
        for member, already in zip(members, before):
            member.use_uncertain_prototypes(uncertain or already)
        yield
    finally:
        for member, already in zip(members, before):
            member.uses_uncertain = already


def measure(
    scanners: Sequence[Scanner],
    photos: list[Photo],
    families: Sequence[int],
    rule: ReviewRule,
    sigmas: Sequence[float],
    quick: bool,
    seed: int,
) -> tuple[Outcomes, Table]:
    """Run a model or an ensemble. Returns each photo's outcome, and the figures that do not follow from those."""
    members, names = [scanner.model for scanner in scanners], scanners[0].model.label_names
    views: list[View] = ["clean", *sigmas, *(() if quick else UNSEEN)]
    observed = [observe(scanner, photos, views, seed) for scanner in scanners]
    tables = list(map(explanation_figures, observed))
    for scanner, table in () if quick else zip(scanners, tables):
        table |= of_clean_view(faithfulness(scanner, photos, seed) | locality(scanner, photos, seed))
    labels, table = observed[0].labels, mean_table(tables)
    for view in views[1:]:
        predicted = summed_logits(members, [one.logits[view] for one in observed]).argmax(1)
        table["accuracy", view] = metrics.percent(predicted == labels)

    found = answers(members, [one.logits["clean"] for one in observed], [one.matches for one in observed])
    probabilities = torch.stack([answer.probabilities for answer in found])
    on_target = torch.stack([one.on_target for one in observed]).nanmean(0)
    predictions = [answer.prediction(photo.name, names, rule) for photo, answer in zip(photos, found)]
    arrays = map(np.asarray, (probabilities.numpy(), labels.numpy(), families, on_target.double().numpy()))
    return Outcomes(names, photos, predictions, *arrays), table


def mean_table(tables: Sequence[Table], weights: Sequence[int] | None = None) -> Table:
    """The mean of each figure that all of `tables` have."""
    shared = [key for key in tables[0] if all(key in table for table in tables)]
    return {key: float(np.average([table[key] for table in tables], weights=weights)) for key in shared}


def summarise(outcomes: Outcomes, table: Table, sigma: float, max_error: float) -> Figures:
    """All figures under the names that `evaluate` gives them. Those at the noise level `sigma` are the headline."""
    results = Figures(outcome_figures(outcomes), max_error=100 * max_error)
    by_sigma: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, view), value in table.items():
        if isinstance(view, float):
            by_sigma[f"{view:g}"][name] = value
            if view == sigma:
                results[name if name.endswith("stability") else f"{name}_noisy"] = value
        else:  # what the outcomes gave stands, since it counts photos and not members or folds
            results.setdefault(name if view == "clean" else f"{name}_{view}", value)
    results["by_sigma"] = dict(by_sigma)
    return results
