"""Any timm backbone as a part-prototype classifier whose explanations stay put under noise.

Importing this package registers `pinet_<name>` for every timm architecture. The functions below load on first use.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "PinetError": "errors",
    "PrototypeNet": "models.network",
    "load_data": "data.layouts",
    "inspect_data": "workflows.inspect",
    "draw_creatures": "data.creatures",
    "Recipe": "methods.recipe",
    "get_recipe": "methods.recipe",
    "Head": "models.heads.base",
    "Method": "methods.method",
    "register_method": "methods.recipe",
    "setting": "methods.recipe",
    "train": "workflows.train",
    "start_from_landmarks": "workflows.own_loop",
    "Objective": "training.objective",
    "evaluate": "workflows.evaluate",
    "crossval": "workflows.crossval",
    "predict": "workflows.predict",
    "Explanation": "workflows.explain",
    "explain": "workflows.explain",
    "explain_all": "workflows.explain",
    "atlas": "workflows.atlas",
    "prune": "workflows.prune",
    "edit": "workflows.edit",
    "rate": "workflows.rate",
    "simulate_ratings": "workflows.simulate",
    "refine": "workflows.refine",
    "RewardModel": "refinement.reward",
    "load_model": "runs.store",
    "save_model": "runs.saving",
    "record_results": "runs.saving",
    "push": "hub.push",
    "release": "workflows.zoo",
    "export_onnx": "hub.export",
    "demo": "workflows.demo",
}
__all__ = list(_HOMES)


def _register_models() -> None:
    importlib.import_module(f"{__name__}.models.registry")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _register_models()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# The `pinet` command registers the models when it first needs one, so that its help need not load torch.
_PROGRAM = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else Path(sys.argv[0]).name
if _PROGRAM not in ("pinet", "pinet.exe", __name__):
    _register_models()
