"""R3 from end to end: fit the reward model, reweigh, reselect, retrain and project."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pinet_timm import runtime
from pinet_timm.data.layouts import load_data
from pinet_timm.data.selection import photos_to_learn_from, photos_to_report_on
from pinet_timm.errors import PinetError
from pinet_timm.methods.recipe import Recipe, get_recipe, recipe_of
from pinet_timm.models.network import PrototypeNet
from pinet_timm.pages.refinement import StageReport
from pinet_timm.prototypes.anchors import peak_places
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.projection import project, source_patches
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.judging import Judge
from pinet_timm.refinement.ratings import read_ratings
from pinet_timm.refinement.repair import repair
from pinet_timm.runs import store
from pinet_timm.runs.folder import REPORT, REPORT_DATA, REWARD, writing_run
from pinet_timm.runs.saving import write_model
from pinet_timm.training.loop import Loop
from pinet_timm.training.processes import accelerator_for

_EPOCHS, _FEWEST_STEPS = 4, 140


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
    overwrite: bool = False,
) -> dict[str, Any]:
    """Save a repaired copy of `model` to `output`, with its reward model and a report. Returns the report's figures.

    Args:
        ratings: one or more files from `rate`; or else give `reward`, the reward model of an earlier refinement.
        retrain: False stops after reselection and projection (R2).
        epochs: of retraining; by default 4, or on little data as many as make 140 steps.
    """
    if (ratings is None) == (reward is None):
        raise PinetError("Give either ratings or a reward model.")
    output, original, data = Path(output), store.load_model(model), load_data(data)
    with writing_run(output, overwrite, store.folder_of(original)) as run:
        split = store.split_record(original)
        train, held_out = photos_to_learn_from(data, split)
        if epochs is None:
            epochs = max(_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(len(train) / Recipe.batch_size)))
        recipe = retraining_recipe(original, epochs)
        model = runtime.place(copy.deepcopy(original))
        scanner = Scanner.for_data(model, train, runtime.resolve_precision(precision, model.device))
        accelerator = accelerator_for(scanner.precision) if retrain else None
        if not all(scanner.by_class(train)):
            raise PinetError(
                f"Refinement needs training photos of every class of the model, and {data.name} lacks some."
            )

        # Until retraining, the backbone stays as it is, and so runs only once on each photo.
        frozen = scanner.with_cache()
        if ratings is not None:
            paths = [Path(path) for path in ([ratings] if isinstance(ratings, str | Path) else ratings)]
            judge = Judge.fit(frozen, train, read_ratings(paths, model, train), seed)
        else:
            judge = Judge.load(str(reward), scanner)
        approval = judge.approval(train)
        banks, actions = repair(frozen, train, approval, seed)

        tests = photos_to_report_on(data, split, scanner.loader)
        shown, kind = (tests, "test") if tests else (held_out, "held-out") if held_out else (train, "training")
        stages = StageReport(shown, judge.approval(shown))
        stages.measure("Before", frozen.exact())
        for stage, bank in banks.items():
            with torch.no_grad():
                model.head.prototypes.weight.copy_(bank)
                model.head.restart(list(actions), bank[list(actions)])
            stages.measure(stage, frozen.exact())

        if retrain:
            loop = Loop(scanner, train, recipe, seed, accelerator, approval=approval)
            loop.state.anchors = peak_places(frozen, train)
            origins = loop.run().origins
        else:
            origins = project(frozen, train)
        assert origins is not None
        stages.measure("Retrained" if retrain else "Projected", (scanner if retrain else frozen).exact())

        about = judge.about
        counts = {action: list(actions.values()).count(action) for action in ("reweighed", "reselected")}
        report = {"reward": about, "counts": counts, "photos": f"{len(shown)} {kind} photos", "stages": stages.figures}
        how = f"{about['ratings']} ratings, {about['simulated']} of them simulated" if about else "a saved reward model"
        model.record = model.record.with_event(f"refined with {'R3' if retrain else 'R2'} from {how}")
        calibrate(scanner, held_out)
        split = split and split.also_seen(train + held_out, scanner.loader)
        page = stages.page(scanner, report, actions).encode()
        extras = {REWARD: judge.model.to_bytes(), REPORT: page, REPORT_DATA: report}
        write_model(model, run, source_patches(scanner, train, origins), split, extras)
    return report


def retraining_recipe(model: PrototypeNet, epochs: int) -> Recipe:
    """The default recipe, whose anchors keep repaired prototypes from drifting back, fitted to the model's head."""
    own = recipe_of(model)
    kept = {name: getattr(own, name) for name in ("head", "neck", "flip", "rotation", "update_statistics")}
    return get_recipe("default", epochs=epochs, **kept | own.method().retraining_settings())
