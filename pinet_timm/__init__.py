"""Any timm backbone as a part-prototype classifier whose explanations stay put under noise.

Importing this package registers `pinet_<name>` for every timm architecture. The functions below load on first use.
"""

import importlib
from typing import Any

from pinet_timm._hook import register_with_timm

__version__ = "0.1.0"

_HOMES = {
    "PinetError": "errors",
    "PrototypeNet": "models.network",
    "load_data": "data.layouts",
    "draw_creatures": "data.creatures",
    "Recipe": "training.recipes",
    "get_recipe": "training.recipes",
    "train": "training.train",
    "start_from_landmarks": "training.train",
    "Objective": "training.objective",
    "evaluate": "evaluation.evaluate",
    "predict": "evaluation.predict",
    "Explanation": "explanation.evidence",
    "explain": "explanation.evidence",
    "explain_all": "explanation.report",
    "atlas": "explanation.atlas",
    "prune": "prototypes.prune",
    "rate": "refinement.rating_page",
    "simulate_ratings": "refinement.simulate",
    "refine": "refinement.refine",
    "RewardModel": "refinement.reward",
    "load_model": "hub.store",
    "save_model": "hub.store",
    "record_results": "hub.store",
    "push": "hub.push",
    "release": "hub.zoo",
    "export_onnx": "hub.export",
    "demo": "tour",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_with_timm()
