"""R3 from end to end: fit and check the reward model, reweigh, reselect, retrain and project."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pinet_timm import runtime
from pinet_timm.data.layouts import load_data
from pinet_timm.data.photos import Photo
from pinet_timm.data.selection import photos_to_learn_from, photos_to_report_on
from pinet_timm.errors import PinetError
from pinet_timm.models.heads.usual import UsualHead
from pinet_timm.pages.refinement import refinement_page
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.forbidden import Sightings
from pinet_timm.prototypes.projection import project, source_patches
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.prototypes.usual import measure_usual
from pinet_timm.refinement import retraining
from pinet_timm.refinement.judging import Judge, can_teach
from pinet_timm.refinement.keeping_out import keep_out
from pinet_timm.refinement.outcome import Changes, Stages, reported_on
from pinet_timm.refinement.ratings import SIMULATED, Rating, read_ratings
from pinet_timm.refinement.refocusing import scores_to_keep
from pinet_timm.refinement.repair import repair
from pinet_timm.refinement.verdicts import Verdicts, as_rated, best_approval
from pinet_timm.runs import store
from pinet_timm.runs.folder import REPORT, REPORT_DATA, REWARD, writing_run
from pinet_timm.runs.patches import Patches
from pinet_timm.runs.saving import write_model


def refine(
    model: store.ModelLike,
    data: Any,
    output: str | Path,
    ratings: str | Path | Sequence[str | Path] | None = None,
    *,
    reward: str | Path | None = None,
    retrain: bool = True,
    epochs: int | None = None,
    seed: int = 0,
    precision: str = "auto",
    force: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Save a repaired copy of `model` to `output`, with its reward model and a report. Returns the report's figures.

    It stops if held-out ratings are predicted no better than by chance. Read the report's "warnings" first.

    Args:
        ratings: one or more files from `rate`; or else give `reward`, the reward model of an earlier refinement.
        retrain: False stops after reselection and projection (R2).
        epochs: of retraining; by default 4, or on little data as many as make 140 steps.
        force: go on, with a warning, where the ratings fail that check.
    """
    if (ratings is None) == (reward is None):
        raise PinetError("Give either ratings or a reward model.")
    output, original, data = Path(output), store.load_model(model), load_data(data)
    with writing_run(output, overwrite, store.folder_of(original)) as run:
        split = store.split_record(original)
        train, held_out = photos_to_learn_from(data, split)
        recipe = retraining.retraining_recipe(original, len(train), epochs)
        model = runtime.place(copy.deepcopy(original))
        # Until retraining, the backbone stays as it is, and so runs only once on each photo.
        scanner = Scanner.for_data(model, train, runtime.resolve_precision(precision, model.device)).with_cache()
        if not all(scanner.by_class(train)):
            raise PinetError(
                f"Refinement needs training photos of every class of the model, and {data.name} lacks some."
            )

        if ratings is None:
            rated, judge, about = list[Rating](), Judge.load(str(reward), scanner), dict[str, Any]()
        else:
            paths = [Path(path) for path in ([ratings] if isinstance(ratings, str | Path) else ratings)]
            rated = read_ratings(paths, model, train)
            judge, about = _checked_judge(scanner, train, rated, seed, force)
        verdicts, sightings = Verdicts.of(scanner, rated, judge.model.support), Sightings.of(scanner, train)
        best = best_approval(approval := judge.approval(train))
        approval = as_rated(scanner, train, (approval / best).clamp(max=1), rated)
        approval *= sightings.approval() if sightings else 1

        shown, called = reported_on(photos_to_report_on(data, split, scanner.loader), held_out, train)
        stages = Stages(
            shown, (Judge(judge.model, judge.scanner.exact()).approval(shown) / best).clamp(max=1), held_out
        )
        stages.measure("Before", scanner)
        changes = Changes(scanner, train, Patches.of(original))

        former_scores = scores_to_keep(scanner, train) if retrain and isinstance(model.head, UsualHead) else {}
        banks, actions = repair(scanner, train, approval, verdicts, seed)
        for stage, bank in banks.items():
            with torch.no_grad():
                model.head.restart(list(actions), bank[list(actions)])
            measure_usual(scanner, train)
            stages.measure(stage, scanner)
        if retrain:
            origins, scanner = retraining.retrain(scanner, train, approval, verdicts, former_scores, recipe, seed)
        else:
            origins = project(scanner, train)
        keep_out(scanner, sightings, origins, seed)
        stages.measure("Retrained" if retrain else "Projected", scanner)

        patches = source_patches(scanner, train, origins)
        report: dict[str, Any] = {"reward": about, "photos": called, "stages": stages.figures}
        report |= changes.settle(scanner, patches, actions) | {"held_out_photos": len(held_out)}
        report["warnings"] = stages.warnings() + ([] if about.get("passed", True) else [about["verdict"]])
        how = f"{about['ratings']} ratings, {about['simulated']} of them simulated" if about else "a saved reward model"
        model.record = model.record.with_event(f"refined with {'R3' if retrain else 'R2'} from {how}")
        calibrate(scanner, held_out)
        split = split and split.also_seen(train + held_out, scanner.loader)
        page = refinement_page(scanner, stages, report).encode()
        write_model(model, run, patches, split, {REWARD: judge.model.to_bytes(), REPORT: page, REPORT_DATA: report})
    return report


def _checked_judge(
    scanner: Scanner, photos: Sequence[Photo], ratings: Sequence[Rating], seed: int, force: bool
) -> tuple[Judge, dict[str, Any]]:
    """A reward model that has learnt from `ratings`, and the figures of its check."""
    judge = Judge.beside(scanner, photos, seed)
    check = judge.learn(scanner, ratings)
    if not (check.passed or (force and can_teach(ratings))):
        raise PinetError(f"{check.verdict()} Nothing was changed.")
    about: dict[str, Any] = {"ratings": len(ratings), "simulated": sum(one.rater == SIMULATED for one in ratings)}
    about |= {"pair_accuracy": check.pair_accuracy, "support": check.support, "passed": check.passed}
    return judge, about | {"verdict": check.verdict()}
