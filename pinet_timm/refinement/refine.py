"""R3 from end to end: fit the reward model, reweigh, reselect, retrain and project."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pinet_timm import runtime
from pinet_timm.data.layouts import load_data
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Photo
from pinet_timm.data.splits import photos_to_learn_from, photos_to_report_on
from pinet_timm.errors import PinetError
from pinet_timm.hub import store
from pinet_timm.models.network import PrototypeNet
from pinet_timm.progress import progress
from pinet_timm.prototypes.familiarity import calibrate
from pinet_timm.prototypes.landmarks import peak_places
from pinet_timm.prototypes.patches import Patches
from pinet_timm.prototypes.projection import project
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.ratings import SIMULATED, Rating, read_ratings
from pinet_timm.refinement.repair import ClassView, reselect, reweigh
from pinet_timm.refinement.report import Stages
from pinet_timm.refinement.reward import RewardModel
from pinet_timm.refinement.selection import class_sample
from pinet_timm.training.loop import Loop
from pinet_timm.training.recipes import Recipe, get_recipe

FEWEST_RATINGS, MOST_RATINGS = 10, 5000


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
    """
    if (ratings is None) == (reward is None):
        raise PinetError("Give either ratings or a reward model.")
    output, original, data = Path(output), store.load_model(model), load_data(data)
    store.check_output(output, overwrite, store.folder_of(original))
    recipe, split = retraining_recipe(original, epochs), store.split_record(original)
    train, held_out = photos_to_learn_from(data, split)
    model = copy.deepcopy(original)
    scanner = Scanner.for_data(model, train, runtime.resolve_precision(precision, model.device))
    if not all(scanner.by_class(train)):
        raise PinetError(f"Refinement needs training photos of every class of the model, and {data.name} lacks some.")

    if ratings is not None:
        paths = [Path(path) for path in ([ratings] if isinstance(ratings, str | Path) else ratings)]
        judge, about = fit_reward(scanner, train, read_ratings(paths, model, train), seed)
    else:
        judge, about = RewardModel.load(str(reward)), {}
    tests = photos_to_report_on(data, split)
    shown, kind = (tests, "test") if tests else (held_out, "held-out") if held_out else (train, "training")
    stages = Stages(shown, approval_of(judge, scanner, shown))
    stages.measure("Before", scanner.exact())

    approval = approval_of(judge, scanner, train)
    banks, actions = repair(scanner, train, approval, seed)
    for stage, bank in banks.items():
        with torch.no_grad():
            model.head.prototypes.weight.copy_(bank)
            if model.head_kind == "pinet":
                model.head.uncertain.weight[list(actions)] = bank[list(actions)]
        runtime.agree(model)
        stages.measure(stage, scanner)

    if retrain:
        loop = Loop(scanner, train, recipe, seed, approval=approval)
        loop.state.anchors = peak_places(scanner, train)
        origins = loop.run().origins
    else:
        origins = project(scanner, train)
    assert origins is not None
    stages.measure("Retrained" if retrain else "Projected", scanner.exact())

    counts = {action: list(actions.values()).count(action) for action in ("reweighed", "reselected")}
    report = {"reward": about, "counts": counts, "photos": f"{len(shown)} {kind} photos", "stages": stages.figures}
    how = f"{about['ratings']} ratings, {about['simulated']} of them simulated" if about else "a saved reward model"
    model.record.history.append(f"refined with {'R3' if retrain else 'R2'} from {how}")
    model.record.results = {}
    calibrate(scanner, held_out)
    if split:
        split = replace(
            split,
            other_seen=sorted({*split.other_seen, *(p.digest for p in train + held_out)} - {*split.train, *split.val}),
        )
    page = stages.page(scanner, report, actions).encode()
    with store.working_in(output):
        extras = {store.REWARD: judge.to_bytes(), store.REPORT: page, store.REPORT_DATA: report}
        store.write_model(model, output, Patches.from_origins(scanner, train, origins), split, extras)
    return report


def retraining_recipe(model: PrototypeNet, epochs: int | None) -> Recipe:
    """The default recipe, whose anchors keep repaired prototypes from drifting back, fitted to the model's head."""
    settings: dict[str, Any] = {"head": model.head_kind, "neck": model.neck_kind, "guidance": model.guidance}
    trained_with = model.record.training.get("settings", {})
    settings |= {name: trained_with[name] for name in ("flip", "rotation") if name in trained_with}
    if model.neck_kind != "fused":
        settings |= {"noise_share": 0.0, "lr_neck": 1e-3}
    if model.head_kind == "protopnet":
        settings |= {"uncertainty": 0.0, "orthogonality": 0.0, "sparsity": 1e-4, "lr_weights": 1e-3}
        settings |= {"pull": 0.8, "last_layer": 0.15}
    return get_recipe("default", landmarks=False, **settings, **({} if epochs is None else {"epochs": epochs}))


def _scanner_of(judge: RewardModel, scanner: Scanner) -> Scanner:
    size, loader = judge.encoder.img_size, scanner.loader
    return Scanner(judge.encoder, loader if size == loader.size else Loader(size, loader.crop), scanner.precision)


def approval_of(judge: RewardModel, scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(photos, GRID, GRID)."""
    features = _scanner_of(judge, scanner).features(runtime.my_share(photos), "Judging photos")
    return runtime.joined([judge.approval(z) for _, z in features])


@torch.no_grad()
def fit_reward(
    scanner: Scanner, photos: Sequence[Photo], ratings: Sequence[Rating], seed: int
) -> tuple[RewardModel, dict[str, Any]]:
    if not FEWEST_RATINGS <= len(ratings) <= MOST_RATINGS:
        raise PinetError(
            f"Refinement takes from {FEWEST_RATINGS} to {MOST_RATINGS} ratings, and these are {len(ratings)}."
        )
    if len({rating.rating for rating in ratings}) < 2:
        raise PinetError(f"Every rating is {ratings[0].rating}, which says nothing about what to change. Rate more.")
    judge = RewardModel.beside(scanner, photos, seed)
    ratings = sorted(ratings, key=lambda rating: (rating.photo.digest, rating.prototype, rating.rating))
    rated = {photo: index for index, photo in enumerate(dict.fromkeys(rating.photo for rating in ratings))}
    photo, prototype, values = (
        torch.tensor([(rated[r.photo], r.prototype, r.rating) for r in ratings]).to(scanner.model.device).T
    )
    features, maps = [], []
    for group, pixels in scanner.batches(list(rated), "Reading rated photos"):
        # The encoder's backbone is still the classifier's, so one pass serves both.
        levels = scanner.model.levels
        stages = scanner.backbone_maps(scanner.inputs(pixels), levels + judge.encoder.levels)
        features.append(judge.encoder.fuse(stages[len(levels) :]))
        for one, z in zip(group, scanner.model.fuse(stages[: len(levels)])):
            maps.append(scanner.model.compare(z[None], prototype[photo == rated[one]])[0])
    accuracy = judge.fit(torch.cat(features), photo, torch.cat(maps), values)
    about: dict[str, Any] = {"ratings": len(ratings), "simulated": sum(r.rater == SIMULATED for r in ratings)}
    return judge, about | ({} if accuracy is None else {"pair_accuracy": accuracy})


@torch.no_grad()
def repair(
    scanner: Scanner, photos: Sequence[Photo], approval: Tensor, seed: int
) -> tuple[dict[str, Tensor], dict[int, str]]:
    """The bank of prototypes after each of the two steps, and what was done to which prototype."""
    head, index_of = scanner.model.head, {photo: index for index, photo in enumerate(photos)}
    groups, banks = class_sample(scanner, photos), head.bank().detach().split(head.counts)
    found = []
    for label in progress(runtime.my_share(range(len(groups))), "Repairing"):
        z = torch.cat([z for _, z in scanner.features(groups[label])])
        view = ClassView(head, z, approval[[index_of[photo] for photo in groups[label]]].to(z))
        reweighed, moved = reweigh(view, banks[label])
        reselected, replaced = reselect(view, reweighed, runtime.seeded(seed, "reselect", label))
        found.append([result.cpu() for result in (reweighed, moved, reselected, replaced)])
    reweighed, moved, reselected, replaced = (
        torch.cat(part).to(scanner.model.device) for part in zip(*runtime.from_all(found))
    )
    actions = {
        index: "reselected" if replaced[index] else "reweighed" for index in (moved | replaced).nonzero()[:, 0].tolist()
    }
    return {"Reweighed": reweighed, "Reselected": reselected}, actions
