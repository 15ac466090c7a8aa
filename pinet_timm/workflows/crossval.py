"""Cross-validation: every photo is scored by a model that has not seen it."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinet_timm.data.audit import audit, complaint_about
from pinet_timm.data.augment import NOISE_SIGMA
from pinet_timm.data.independence import family_numbers
from pinet_timm.data.layouts import load_data
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Data, Photo
from pinet_timm.data.selection import photos_to_score
from pinet_timm.errors import PinetError
from pinet_timm.evaluation.folds import deal
from pinet_timm.evaluation.outcomes import Outcomes
from pinet_timm.explanation.review import ReviewRule
from pinet_timm.methods.recipe import Recipe
from pinet_timm.pages.scorecard import CROSSVAL, RESULTS, Scorecard
from pinet_timm.prototypes.confidence import MAX_ERROR
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.store import load_model, split_record
from pinet_timm.workflows.evaluate import mean_table, measure, summarise
from pinet_timm.workflows.train import train
from pinet_timm.writer import on_first_process, writing_folder

logger = logging.getLogger(__name__)


def crossval(
    data: Any,
    model: str | Path,
    output: str | Path,
    recipe: str | Recipe | None = None,
    *,
    folds: int = 5,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    quick: bool = False,
    max_error: float = MAX_ERROR,
    source_names: bool = True,
    **training: Any,
) -> dict[str, Any]:
    """Train a model for each fold, and return `evaluate`'s figures for all out-of-fold predictions together.

    `output` gets `index.html`, `predictions.csv`, `results.json` and the models `fold-1`, `fold-2` and so on. A test
    split that the data has is left alone. The other arguments are those of `train` and `evaluate`.
    """
    if folds < 2 or not 0 <= seed < 2**63 or not 0 < max_error < 1:
        raise PinetError("folds is 2 or more, the seed from 0 to 2**63, and max_error above 0 and under 1.")
    output, advice = Path(output), "--resume to go on with it, --overwrite"
    with on_first_process(writing_folder(output, CROSSVAL, overwrite or resume, advice)) as folder:
        data = load_data(data)
        photos, families = _photos_to_deal(data, skip_unreadable)
        dealt = deal(photos, families, folds, seed)
        runs = [output / f"fold-{number}" for number in range(1, folds + 1)]
        parts, tables, caveats = [], [], []
        for fold, run in enumerate(runs):
            logger.info("Fold %d of %d.", fold + 1, folds)
            sides = [replace(photo, split="test" if own == fold else "train") for photo, own in zip(photos, dealt)]
            split, family_of = replace(data, photos=sides), dict(zip(sides, families))
            net = train(split, model, run, recipe, seed=seed, resume=resume, overwrite=overwrite, **training)
            scanner, rule = Scanner.for_data(net, sides), ReviewRule.of([net], max_error)
            tested = photos_to_score(split, [split_record(net)], loader=scanner.loader)
            part, table = measure([scanner], tested, [family_of[p] for p in tested], rule, [NOISE_SIGMA], quick, seed)
            parts.append(part)
            tables.append(table)
            caveats += [f"Fold {fold + 1}: {caveat}" for caveat in rule.caveats]

        outcomes, sizes = Outcomes.joined(parts), [len(part.photos) for part in parts]
        results = summarise(outcomes, mean_table(tables, sizes), NOISE_SIGMA, max_error)
        results["left_out"] = len(photos) - sum(sizes)
        results["by_fold"] = {
            run.name: {"photos": len(part.photos), "accuracy": 100 * float(part.correct.mean())}
            for run, part in zip(runs, parts)
        }
        if folder:
            scorecard = Scorecard(outcomes, results, caveats[:1])
            for number, (run, part) in enumerate(zip(runs, parts), 1):
                scorecard.explain(load_model(run), part.photos, source_names=source_names, fold=number)
            scorecard.write(folder.stage)
            (folder.stage / RESULTS).write_text(json.dumps(results, indent=2), "utf-8")
            folder.commit()
    return results


def _photos_to_deal(data: Data, skip_unreadable: bool) -> tuple[list[Photo], list[int]]:
    """The readable photos outside the test split, and the family of each."""
    spared = set(data.split("test") or data.split("val"))  # a lone val/ folder is a test split, as in training
    if spared:
        logger.info("Leaving the %d test photos alone. --ignore-splits deals them into the folds too.", len(spared))
    photos, loader = [photo for photo in data.photos if photo not in spared], Loader((224, 224), cache_mb=0)
    _, unreadable = audit(photos, loader)
    if complaint := complaint_about(list(unreadable.values()), skip_unreadable):
        raise PinetError(complaint)
    if not (photos := [photo for photo in photos if photo not in unreadable]):
        raise PinetError(f"{data.name} has no readable photos outside its test split.")
    return photos, family_numbers(photos, loader)
