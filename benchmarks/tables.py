"""Markdown tables from the grid's results, in the shapes of the PINet paper's Tables 1 to 4."""

import re
from collections import defaultdict
from statistics import fmean, stdev
from typing import Any

from benchmarks.report import markdown

Runs = list[dict[str, Any]]
_ALL = (
    "accuracy",
    "balanced_accuracy",
    "accuracy_noisy",
    "consistency",
    "stability",
    "stability_jpeg",
    "stability_blur",
    "stability_brightness",
    "on_part",
    "distinct",
    "distinctiveness",
    "peak_stability",
    "on_object",
)
_PAIRS = {
    "Accuracy (original / perturbed)": ("accuracy", "accuracy_noisy"),
    "Consistency (original / perturbed)": ("consistency", "consistency_noisy"),
    "Stability": ("stability",),
}
_THREE = ("accuracy", "consistency", "stability")

# The paper's columns and rows, in its order. Its PINet is the recipe `paper`.
METHODS = ("protopnet", "tesnet", "protopshare", "protopool", "evalprotopnet", "st_protopnet", "paper")
CNNS = tuple(f"{name}.tv_in1k" for name in ("vgg16", "vgg19", "resnet34", "resnet152", "densenet121", "densenet161"))
VITS = tuple(f"vit_{size}_patch16_224.augreg_in21k_ft_in1k" for size in ("tiny", "small"))
UNGUIDED = "guidance=false"


def _place(name: str, order: tuple[str, ...]) -> int:
    """Where a backbone or recipe comes in `order`, whatever its tag or changes. Any other comes last."""
    stems = [re.split("[., ]", one)[0] for one in (*order, name)]
    return stems.index(stems[-1])


def cell(runs: Runs, *names: str, section: str = "scores") -> str:
    """The mean over seeds, with the standard deviation if there are several."""
    texts = []
    for name in names:
        values = [run[section][name] for run in runs if name in run.get(section, {})]
        spread = f" ± {stdev(values):.1f}" if len(values) > 1 else ""
        texts.append(f"{fmean(values):.1f}{spread}" if values else "-")
    return " / ".join(texts)


def tables(results: Runs) -> str:
    by_data: dict[str, Runs] = defaultdict(list)
    for run in results:
        by_data[f"{run['data']}, crop {run['crop']}"].append(run)
    return "\n".join(f"## {title}\n\n{_section(runs)}" for title, runs in by_data.items())


def _section(results: Runs) -> str:
    grid: dict[tuple[str, str], Runs] = defaultdict(list)
    for run in results:
        grid[run["backbone"], run["recipe"] + (f" ({run['epochs']} epochs)" if run["epochs"] else "")].append(run)
    grid = dict(sorted(grid.items(), key=lambda item: (_place(item[0][0], CNNS + VITS), _place(item[0][1], METHODS))))
    backbones, recipes = (list(dict.fromkeys(names)) for names in zip(*grid))
    recipes.sort(key=lambda recipe: _place(recipe, METHODS))
    # Transformers have Table 4, unless they are all that there is.
    backbones = [name for name in backbones if not name.startswith("vit")] or backbones
    # An ablation is a recipe of the grid with further changes.
    plain = [recipe for recipe in recipes if not any(recipe.startswith(other.split()[0] + ",") for other in recipes)]
    measured = {name for run in results for name in run["scores"]}
    columns = [name for name in _ALL if name in measured]
    parts = {
        "Every run": markdown(
            ["backbone", "recipe", "seeds", *columns],
            ([*key, str(len(runs)), *(cell(runs, name) for name in columns)] for key, runs in grid.items()),
        )
    }
    for title, names in _PAIRS.items():
        if names[0] in measured and plain:
            rows = ([backbone, *(cell(grid.get((backbone, r), []), *names) for r in plain)] for backbone in backbones)
            parts[f"Table {1 if 'stability' in measured else 2}: {title}"] = markdown(["backbone", *plain], rows)

    ablations, vits = [], []
    for (backbone, recipe), runs in grid.items():
        name, _, epochs = recipe.partition(" ")
        unguided = grid.get((backbone, f"{name},{UNGUIDED} {epochs}".strip()), [])
        if unguided or (recipe in plain and any("uncertain" in run for run in runs)):
            guidance = [f"{cell(unguided, name)} / {cell(runs, name)}" for name in _THREE]
            banks = [f"{cell(runs, name, section='uncertain')} / {cell(runs, name)}" for name in _THREE]
            ablations.append([backbone, recipe, *guidance, *banks])
        if backbone.startswith("vit") and recipe in plain:
            vits.append([backbone, recipe, *(cell(runs, *names) for names in _PAIRS.values())])
    if ablations:
        header = [f"{name}, {pair}" for pair in ("unguided / guided", "uncertain / certain") for name in _THREE]
        parts["Table 3: Guidance and prototypes"] = markdown(["backbone", "recipe", *header], ablations)
    if vits:
        parts["Table 4: Vision transformers"] = markdown(["backbone", "recipe", *_PAIRS], vits)
    return "\n".join(f"### {title}\n\n{table}" for title, table in parts.items())
