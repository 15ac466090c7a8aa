"""The phases of a run, and its learning rates over time."""

import math
from dataclasses import dataclass
from itertools import pairwise

from pinet_timm.methods.recipe import Recipe

WARM_UP, JOINT, LAST_LAYER = "warm-up", "joint", "last layer"


@dataclass(frozen=True)
class Phase:
    """Steps `start` to `stop` in one mode, which decides the parameter groups that learn."""

    mode: str
    start: int
    stop: int
    then_project: bool


def phases(recipe: Recipe, steps: int) -> list[Phase]:
    joint_end = max(1, round(steps * (1 - recipe.last_layer)))
    warm_end = min(round(steps * recipe.warmup), joint_end)
    projections = {joint_end} if recipe.project else set()
    if recipe.project_every:
        every = max(1, round(steps * recipe.project_every))
        projections |= {step for step in range(every, joint_end, every) if step > warm_end}
    return [
        Phase(
            WARM_UP if stop <= warm_end else JOINT if stop <= joint_end else LAST_LAYER,
            start,
            stop,
            stop in projections,
        )
        for start, stop in pairwise(sorted({0, warm_end, joint_end, steps} | projections))
    ]


def rate_factor(recipe: Recipe, mode: str, step: int, steps: int) -> float:
    ramp = max(recipe.ramp_steps, recipe.ramp * steps)
    if recipe.schedule == "cosine":
        return min((step + 1) / ramp, (1 + math.cos(math.pi * step / steps)) / 2)
    if mode != JOINT:
        return 1.0
    # The published schedules count from the end of the warm-up.
    joint_step = step - round(steps * recipe.warmup)
    # The small term keeps rounding from putting off a cut that falls exactly on a step.
    cuts = math.floor((joint_step / steps - recipe.first_cut) / recipe.cut_every + 1e-9) + 1
    return min(1, (joint_step + 1) / ramp) * recipe.cut_factor ** max(0, cuts)
