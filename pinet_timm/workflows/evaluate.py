"""Scores a model on test photos."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pinet_timm.data.augment import NOISE_SIGMA
from pinet_timm.data.layouts import load_data
from pinet_timm.data.photos import label_indices
from pinet_timm.data.selection import photos_to_score
from pinet_timm.errors import PinetError
from pinet_timm.evaluation import metrics
from pinet_timm.evaluation.faithfulness import faithfulness
from pinet_timm.evaluation.locality import locality
from pinet_timm.evaluation.observation import View, explanation_figures, observe, of_clean_view
from pinet_timm.evaluation.perturbations import UNSEEN
from pinet_timm.models.record import Figures
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import ModelLike, split_record
from pinet_timm.workflows.ensemble import load_members, summed_logits


def evaluate(
    model: ModelLike,
    data: Any,
    *,
    others: Sequence[ModelLike] = (),
    sigmas: Sequence[float] = (NOISE_SIGMA,),
    quick: bool = False,
    uncertain: bool = False,
    unseen: bool = False,
    already_cropped: bool = False,
    precision: str = "fp32",
    seed: int = 0,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """Score `model` on the test photos of `data`. docs/evaluation.md defines each figure.

    Args:
        others: ensemble members. Accuracies are of the summed logits, and other figures the members' mean.
        sigmas: noise levels. The first gives the headline figures, and all are under "by_sigma".
        quick: leave out JPEG, blur, brightness and faithfulness.
        uncertain: use the uncertain prototypes on the real photos.
        unseen: vouch that unsplit data is new to a model that has no record of its training photos.
        already_cropped: for a model trained on box crops, that the photos are such crops.
    """
    if not sigmas or not all(0 <= sigma < 100 for sigma in sigmas):
        raise PinetError("sigmas must be one or more numbers from 0 up.")
    members = load_members(model, others)
    data = load_data(data)
    scanners = [Scanner.for_data(member, data.photos, precision, already_cropped) for member in members]
    photos = photos_to_score(data, list(map(split_record, members)), unseen, scanners[0].loader, skip_unreadable)
    label_indices(photos, members[0].label_names)

    levels = list(dict.fromkeys(map(float, sigmas)))
    views: list[View] = ["clean", *levels, *(() if quick else UNSEEN)]
    observed, figures = [], []
    for scanner in scanners:
        before = scanner.model.uses_uncertain
        scanner.model.use_uncertain_prototypes(uncertain or before)
        try:
            observed.append(observe(scanner, photos, views, seed))
            figures.append(
                explanation_figures(observed[-1])
                | (
                    {}
                    if quick
                    else of_clean_view(faithfulness(scanner, photos, seed) | locality(scanner, photos, seed))
                )
            )
        finally:
            scanner.model.uses_uncertain = before

    labels, names = observed[0].labels, members[0].label_names
    predicted = {view: summed_logits(members, [one.logits[view] for one in observed]).argmax(1) for view in views}
    by_class = metrics.accuracy_by_class(predicted["clean"], labels, names)
    table = {("accuracy", view): metrics.percent(predicted[view] == labels) for view in views}
    table["balanced_accuracy", "clean"] = fmean(by_class.values())
    table |= {key: fmean(one[key] for one in figures) for key in figures[0] if all(key in one for one in figures)}

    results = Figures(photos=len(photos))
    if len(members) == 1 and levels[0] == NOISE_SIGMA and not (uncertain or members[0].uses_uncertain):
        results.weights = members[0].weights_fingerprint()
    by_sigma: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, view), value in table.items():
        if isinstance(view, float):
            by_sigma[f"{view:g}"][name] = value
            if view == levels[0]:
                results[name if name.endswith("stability") else f"{name}_noisy"] = value
        else:
            results[name if view == "clean" else f"{name}_{view}"] = value
    results.update(by_sigma=dict(by_sigma), accuracy_by_class=by_class)
    return results
