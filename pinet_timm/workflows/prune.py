"""Saves a copy of a model without the prototypes that it can do without."""

import copy
import math
from pathlib import Path
from typing import Any

import torch

from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from, photos_to_report_on
from pinet_timm.errors import PinetError
from pinet_timm.evaluation.metrics import percent
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.pruning import thin_out
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.survey import Survey
from pinet_timm.runs import store
from pinet_timm.runs.folder import writing_run
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.saving import write_model

_PHOTOS = 4000


@torch.no_grad()
def prune(
    model: store.ModelLike, data: Any, output: str | Path, *, keep: float | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Save a copy of `model` without its duplicate and useless prototypes. Returns counts and accuracies.

    Training and held-out photos decide. Test photos, where the data has any, are only reported on.

    Args:
        keep: the share of prototypes to keep. By default, all those go that the others can stand in for.
    """
    if keep is not None and not 0 < keep <= 1:
        raise PinetError(f"keep is a share above 0 and up to 1, not {keep}.")
    output, original, data = Path(output), store.load_model(model), load_data(data)
    with writing_run(output, overwrite, store.folder_of(original)) as run:
        split, patches = store.split_record(original), Patches.of(original)
        train, held_out = photos_to_learn_from(data, split)
        scanner = Scanner.for_data(original, train, "auto")
        survey = Survey.of(scanner, held_out + train[:: math.ceil(len(train) / _PHOTOS)])
        if len(survey.labels.unique()) < original.num_classes:
            raise PinetError(f"Pruning needs photos of every class of the model, and {data.name} lacks some.")
        factors = thin_out(original, survey, keep)
        kept = factors.nonzero()[:, 0]

        pruned = copy.deepcopy(original)
        pruned.keep_prototypes(kept)
        pruned.head.rescale(factors[kept].to(pruned.device))
        pruned.record = pruned.record.with_event(f"pruned from {len(factors)} to {len(kept)} prototypes")
        pruned.note_measured(projected=original.verified_record().projected, results={}, tested_on="", tested_on_id="")
        calibrate(Scanner(pruned, scanner.loader), held_out)

        report: dict[str, Any] = {"prototypes_before": len(factors), "prototypes_after": len(kept)}
        for prefix, photos in (
            ("held_out_accuracy", held_out),
            ("accuracy", photos_to_report_on(data, split, scanner.loader)),
        ):
            if photos:
                scores, labels = scanner.exact().scores(photos, "Scoring"), scanner.labels(photos)
                report[f"{prefix}_before"] = percent(original.head(scores).argmax(1).cpu() == labels)
                report[f"{prefix}_after"] = percent(pruned.head(scores[:, kept]).argmax(1).cpu() == labels)
        write_model(pruned, run, patches and patches.subset(kept), split)
    return report
